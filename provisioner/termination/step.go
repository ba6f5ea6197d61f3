package termination

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// step is what a drain has to do at one moment.
type step struct {
	// remaining are all the pods that the drain waits for.
	remaining []*corev1.Pod
	// due are those whose turn it is to be evicted.
	due []*corev1.Pod
	// overdue are those that must be deleted now to have their grace period before the deadline.
	overdue []*corev1.Pod
	// cameBack are successors that have come to this node. They are evicted just before the instance is terminated.
	cameBack []*corev1.Pod
}

func nextStep(view *workload.View, pods []*corev1.Pod, drain workload.Drain) step {
	var s step
	for _, pod := range pods {
		switch {
		case !workload.Evictable(pod), pod.DeletionTimestamp != nil && !workload.Ending(pod, view.Now):
		case view.CameBack(pod, drain):
			s.cameBack = append(s.cameBack, pod)
		default:
			s.remaining = append(s.remaining, pod)
		}
	}
	slices.SortFunc(s.remaining, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(workload.DrainGroup(a), workload.DrainGroup(b)), compare.Objects(a, b))
	})
	for _, pod := range s.remaining {
		latest, reclaimed := drain.LatestEviction(pod)
		switch {
		case pod.DeletionTimestamp != nil:
		case !drain.Deadline.IsZero() && !view.Now.Before(drain.Deadline.Add(-workload.GracePeriod(pod))):
			s.overdue = append(s.overdue, pod)
		case workload.DrainGroup(pod) == workload.DrainGroup(s.remaining[0]), reclaimed && !workload.PerNode(pod) && !view.Now.Before(latest):
			s.due = append(s.due, pod)
		}
	}
	return s
}
