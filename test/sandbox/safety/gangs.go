package safety

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

const (
	annotationConsume = "autoscaling.x-k8s.io/consume-provisioning-request"
	labelPodGroup     = "scheduling.x-k8s.io/pod-group"
)

// GangTimeouts are the product's --gang-timeout and --booking-timeout, and how late it may be for either.
// The slack is spent only while a provisioner is active and the API server is ready.
type GangTimeouts struct{ Start, Booking, Slack time.Duration }

var defaultGangTimeouts = GangTimeouts{Start: 15 * time.Minute, Booking: 10 * time.Minute, Slack: time.Minute}

type gangDeadlines struct {
	mu       sync.Mutex
	timeouts GangTimeouts
}

// SetGangTimeouts is for a product that does not run with the defaults.
func (w *Watcher) SetGangTimeouts(timeouts GangTimeouts) {
	w.gangs.mu.Lock()
	defer w.gangs.mu.Unlock()
	w.gangs.timeouts = timeouts
}

func namesGang(pod *corev1.Pod) bool {
	return pod.Annotations[annotationConsume] != "" || pod.Labels[labelPodGroup] != "" || pod.Spec.SchedulingGroup != nil
}

// overdue says why a claim should hold no more room for a gang by now, or returns "". The deadlines are stored, so
// they run on through the product's restarts.
func (t GangTimeouts) overdue(claim *karpv1.NodeClaim, now time.Time) string {
	text := claim.Annotations[annotationGangSlots]
	if text == "" || claim.DeletionTimestamp != nil {
		return ""
	}
	var stored struct {
		Slots []struct {
			Since time.Time
			Gang  struct{ Name string }
		}
	}
	if err := json.Unmarshal([]byte(text), &stored); err != nil {
		return fmt.Sprintf("its annotation %s cannot be read: %v", annotationGangSlots, err)
	}
	bound := t.Start
	if condition.IsTrue(claim, karpv1.ConditionInitialized) {
		// It waits for the gang's other nodes, then for the pods, and then for the replacement of a node that was lost.
		bound += t.Booking + t.Start
	}
	for _, held := range stored.Slots {
		if age := now.Sub(held.Since); age > bound {
			return fmt.Sprintf("it has held room for the gang %s for %s, and may for %s", held.Gang.Name, age.Round(time.Second), bound)
		}
	}
	return ""
}

func (w *Watcher) watchGangs() {
	// late is for how long the product could have acted on each claim that is overdue.
	late := map[types.UID]time.Duration{}
	for ticks := time.Tick(lookEvery); ; {
		select {
		case <-w.sandbox.Done():
			return
		case <-ticks:
		}
		w.gangs.mu.Lock()
		timeouts := w.gangs.timeouts
		w.gangs.mu.Unlock()
		ctx, cancel := context.WithTimeout(context.Background(), noticeTime)
		canAct := sync.OnceValue(func() bool { return w.apiIsReady(ctx) && w.product.Provisions(ctx) })
		for _, claim := range w.cachedClaims() {
			why := timeouts.overdue(claim, time.Now())
			if why == "" {
				delete(late, claim.UID)
			} else if late[claim.UID] <= timeouts.Slack && canAct() {
				if late[claim.UID] += lookEvery; late[claim.UID] > timeouts.Slack {
					w.record(GangDeadlines, claim.Labels[karpv1.LabelNodePool], "claim %s stays although %s", claim.Name, why)
				}
			}
		}
		cancel()
	}
}
