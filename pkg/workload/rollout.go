package workload

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// rolloutStepTime is how long after a replica has become available its rollout is given to delete the next pod, and the
// PodDisruptionBudget's status to show that. A rollout that is paused or stuck deletes nothing and does not say so,
// which is why this is a fixed time.
const rolloutStepTime = 10 * time.Second

// yieldToRollout leaves a rollout those of the replicas that its workload can spare which it may delete at any moment. A
// rollout and a drain both wait for a replica to turn Ready. The rollout then deletes a pod without asking the
// PodDisruptionBudget, so if the drain evicted one at the same moment, one more would be down than either allows. A node
// that the cloud is taking cannot wait, nor can replicas that have to go at once.
//
// going is how many other Ready replicas are evicted along with the pod.
func (v *View) yieldToRollout(pod *corev1.Pod, drain Drain, going int) error {
	id := v.Of(pod)
	canWait := v.brakeApplies(pod, drain) && drain.ReclaimedAt.IsZero() && v.recordedAtOnce(id, drain.Motive) == 0
	if !canWait || !v.serves(pod) {
		return nil
	}
	if deletions := v.rolloutDeletions(id); deletions == 0 || going+deletions < v.spareReplicas(pod, drain.Motive) {
		return nil
	}
	return blocked(pod, CauseUnavailable, false, fmt.Sprintf("%s is being rolled out, and cannot spare a pod besides those that its rollout replaces next", id))
}

// spareReplicas is how many of the Ready replicas of the pod's workload may go. It counts the pods, since the number of
// evictions that a PodDisruptionBudget allows lags behind them.
func (v *View) spareReplicas(pod *corev1.Pod, motive Motive) int {
	r := v.replicas(v.Of(pod))
	unavailable, pdbs := r.desired-r.ready, covering(pod, v.Source.PDBs(pod))
	if len(pdbs) == 0 {
		return v.Limit(pod, motive).AtOnce - unavailable
	}
	status := pdbs[0].Status
	if needed := pdbs[0].Spec.MinAvailable; needed != nil && needed.Type == intstr.Int {
		// For a number, ExpectedPods includes the extra pods of a rollout. Pods of other workloads are not counted on.
		return r.ready - int(status.DesiredHealthy)
	}
	return int(status.ExpectedPods-status.DesiredHealthy) - unavailable
}

// rolloutDeletions is how many pods a workload's rollout may delete at any moment: one for each replica that has just
// become available. If none has, it is one while a replica is starting, which may have turned Ready without our seeing it.
func (v *View) rolloutDeletions(id ID) int {
	return memoize(&v.rollouts, id, func() int {
		pods := slices.DeleteFunc(slices.Clone(v.replicas(id).pods), Finished)
		var available, starting int
		for _, pod := range pods {
			switch {
			case pod.DeletionTimestamp != nil || !v.Now.Before(rolloutStepDeadline(pod, v.controller(ControllerID(pod)))):
			case cluster.PodReady(pod):
				available++
			default:
				starting = 1
			}
		}
		if available+starting == 0 || !v.isRollingOut(pods) {
			return 0
		}
		return max(available, starting)
	})
}

// rolloutStepDeadline is until when a replica may make its rollout delete another pod. The controller is nil if it cannot be read.
func rolloutStepDeadline(pod *corev1.Pod, c *Controller) time.Time {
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
