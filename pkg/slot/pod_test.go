package slot

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// entry returns a copy of what is recorded for a pending pod.
func (r *fixture) entry(pod *corev1.Pod) pendingPod {
	r.mu.Lock()
	defer r.mu.Unlock()
	return *r.pods.byUID[pod.UID]
}

func TestEveryTransitionOfAPendingPod(t *testing.T) {
	runFixture(t, func(r *fixture) {
		pods, _ := r.addPods("dns", 1, withPriority(systemCritical))
		pod := pods[0]
		for _, step := range []struct {
			name string
			do   func()
			want podState
		}{
			{"it is observed", func() {}, stateNeedsNode},
			{"it asks to preempt", func() { r.AskToPreempt(pod) }, statePreempting},
			{"it finds no victims", func() { r.Rejected(pod, Rejection{NoRoom: true}) }, stateNeedsNode},
			{"a node is chosen", func() { r.Placed(pod, Route{}, "a") }, stateAssumed},
			{"its binding fails", func() { r.Unassume(pod, "a") }, stateNeedsNode},
			{"it finds victims", func() { r.fail(pod, true) }, stateNominated},
			{"it asks again", func() { r.AskToPreempt(pod) }, statePreempting},
			{"its victims are still there", func() { r.Rejected(pod, Rejection{NoRoom: true}) }, stateNominated},
			{"it is assumed", func() { r.Assume(pod, "a") }, stateAssumed},
			{"that binding fails", func() { r.Unassume(pod, "a") }, stateNominated},
			{"its nomination ends", func() { r.pass(slotWait + time.Second) }, stateNeedsNode},
			{"it is assumed again", func() { r.Assume(pod, "b") }, stateAssumed},
			{"it shows a nomination meanwhile", func() {
				r.setNode("b")
				r.Observe(newPod("dns", 0, withPriority(systemCritical), nominatedFor("b")))
			}, stateAssumed},
		} {
			step.do()
			if got := r.entry(pod).state; got != step.want {
				r.Fatalf("after %s: the state is %d, want %d", step.name, got, step.want)
			}
		}
	})
}
