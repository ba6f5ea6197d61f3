package gangs

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	coscheduling "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/scheduling/v1alpha1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// recountPeriod is how often the finished members are counted while a gang has too few others.
const recountPeriod = time.Minute

// finishedMembers are the members of a PodGroup that have succeeded. No informer has them.
type finishedMembers struct {
	count     int
	countedAt time.Time
}

// countFinished asks the API server about a gang that has long had too few members. If the others have succeeded, the pod
// that is retried or comes last would wait for ever. Only those of a pending member's controller count, since the
// rest may be of an earlier job. kube-scheduler would not bind such a member of a gang that it places itself.
func (c *Controller) countFinished(ctx context.Context, s *subject, now time.Time) error {
	if len(s.members.Pending) == 0 || c.isPlacedByScheduler(s) || now.Sub(s.grewAt) < arrivalTime || now.Sub(s.finished.countedAt) < recountPeriod {
		return nil
	}
	s.finished.countedAt = now
	controllers := sets.New[types.UID]()
	for _, pod := range s.members.Pending {
		if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
			controllers.Insert(owner.UID)
		}
	}
	options := metav1.ListOptions{FieldSelector: "status.phase=" + string(corev1.PodSucceeded)}
	if s.id.Kind == cluster.GangOfCoscheduling {
		options.LabelSelector = coscheduling.LabelPodGroup + "=" + s.id.Name
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	list, err := c.config.Kube.Kube.CoreV1().Pods(s.id.Namespace).List(ctx, options)
	if err != nil {
		return fmt.Errorf("listing the members that have succeeded: %w", err)
	}
	s.finished.count = 0
	for i := range list.Items {
		pod := &list.Items[i]
		if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && controllers.Has(owner.UID) && pod.Status.Phase == corev1.PodSucceeded && cluster.GangOf(pod) == s.id {
			s.finished.count++
		}
	}
	return nil
}

// discountFinished lowers the gang's minimum to the members that it has, if those that have succeeded make up the rest.
func (s *subject) discountFinished() {
	if live := s.members.Placed() + len(s.members.Pending); live > 0 && live < s.gang.Min && live+s.finished.count >= s.gang.Min {
		s.gang.Min = live
	}
}
