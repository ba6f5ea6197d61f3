package workload

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// rolloutStepTime is how long after a replica has turned Ready its rollout is given to delete the next pod, and the
// PodDisruptionBudget's status to show that. A rollout that is paused or stuck deletes nothing and does not say so,
// which is why this is a fixed time.
const rolloutStepTime = 10 * time.Second

// yieldToRollout holds an eviction back while the pod's rollout may be deleting another replica. A rollout and a drain both
// wait for a replica to turn Ready. The rollout then deletes a pod without asking the PodDisruptionBudget, so if the drain
// evicted one at the same moment, one more would be down than either allows. A node that the cloud is taking cannot wait.
func (v *View) yieldToRollout(pod *corev1.Pod, drain Drain) error {
	if !v.brakeApplies(pod, drain) || !v.serves(pod) || !drain.ReclaimedAt.IsZero() {
		return nil
	}
	id := v.Of(pod)
	if r := v.replicas(id); v.Now.Sub(r.lastTurnedReady) >= rolloutStepTime || !v.isRollingOut(r.pods) {
		return nil
	}
	return blocked(pod, CauseUnavailable, false, fmt.Sprintf("%s is being rolled out, and may be replacing another pod just now", id))
}

// isRollingOut reports whether a workload's pods are of several ReplicaSets, or of a StatefulSet that has a newer revision for
// some. Terminating pods count, since the last step of a rollout is like any other.
func (v *View) isRollingOut(pods []*corev1.Pod) bool {
	pods = slices.DeleteFunc(slices.Clone(pods), Finished)
	id := ControllerID(pods[0])
	if c := v.controller(id); c != nil && id.kind() == KindStatefulSet {
		return slices.ContainsFunc(pods, c.mayHaveChanged)
	}
	return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return ControllerID(pod) != id })
}
