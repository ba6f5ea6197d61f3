package workload

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// rolloutStepTime is how long after a replica has become available its rollout is given to delete the next pod, and the
// PodDisruptionBudget's status to show that. A rollout that is paused or stuck deletes nothing and does not say so,
// which is why this is a fixed time.
const rolloutStepTime = 10 * time.Second

// yieldToRollout leaves the last replica that a workload can spare to its rollout. A rollout and a drain both wait for a
// replica to turn Ready. The rollout then deletes a pod without asking the PodDisruptionBudget, so if the drain evicted
// one at the same moment, one more would be down than either allows. A node that the cloud is taking cannot wait, nor
// can replicas that have to go at once.
func (v *View) yieldToRollout(pod *corev1.Pod, drain Drain) error {
	id := v.Of(pod)
	canWait := v.brakeApplies(pod, drain) && drain.ReclaimedAt.IsZero() && v.recordedAtOnce(id, drain.Motive) == 0
	if !canWait || !v.serves(pod) || !v.rolloutMayStep(id) {
		return nil
	}
	r := v.replicas(id)
	if spare := v.Limit(pod, drain.Motive).AtOnce - (r.desired - r.ready); spare > 1 {
		return nil
	}
	return blocked(pod, CauseUnavailable, false, fmt.Sprintf("%s is being rolled out, and cannot spare a pod besides the one that its rollout replaces next", id))
}

// rolloutMayStep reports whether a workload is being rolled out, and the rollout may delete a pod at any moment.
func (v *View) rolloutMayStep(id ID) bool {
	return memoize(&v.rollouts, id, func() bool {
		pods := slices.DeleteFunc(slices.Clone(v.replicas(id).pods), Finished)
		return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
			return pod.DeletionTimestamp == nil && v.Now.Before(mayCauseRolloutStepUntil(pod, v.controller(ControllerID(pod))))
		}) && v.isRollingOut(pods)
	})
}

// mayCauseRolloutStepUntil is until when a replica may make its rollout delete another pod. One that is starting may have
// turned Ready without our having seen it yet. The controller is nil if it cannot be read.
func mayCauseRolloutStepUntil(pod *corev1.Pod, c *Controller) time.Time {
	switch {
	case !cluster.PodReady(pod):
		return pod.CreationTimestamp.Add(SuccessorTimeout)
	case c == nil:
		return readinessChanged(pod).Add(rolloutStepTime)
	default:
		return readinessChanged(pod).Add(c.minReady + rolloutStepTime)
	}
}

// isRollingOut reports whether a workload's unfinished pods are of several ReplicaSets, or of a StatefulSet that has a newer
// revision for some. Terminating pods count, since the last step of a rollout is like any other.
func (v *View) isRollingOut(pods []*corev1.Pod) bool {
	id := ControllerID(pods[0])
	if c := v.controller(id); c != nil && id.kind() == KindStatefulSet {
		return slices.ContainsFunc(pods, c.mayHaveChanged)
	}
	return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return ControllerID(pod) != id })
}
