package slot

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/storage/volume"
)

// ObserveVolumeClaim takes note of a change to a volume claim. Either version may be nil.
//
// A scheduler that has chosen a node for a pod writes it on the pod's unbound claims, waits for the volumes, and then binds the
// pod without another look. Before Kubernetes 1.35 the pod itself shows nothing of that, so the claim counts as its nomination.
func (all *Nominations) ObserveVolumeClaim(old, claim *corev1.PersistentVolumeClaim) {
	if old == nil || claim == nil {
		return
	}
	before, selected := old.Annotations[volume.AnnSelectedNode], claim.Annotations[volume.AnnSelectedNode]
	if before == selected {
		return
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	switch pod := all.pending.onlyUserOf(claim); {
	case pod == nil:
		// Nothing shows for which of several pods the node was chosen.
	case pod.Status.NominatedNodeName != "" || all.scheduler.Serves(pod.Spec.SchedulerName):
	case selected == "":
		// The volume could not be made there, and the scheduler chooses again.
		all.end(pod.UID)
	default:
		all.add(pod, selected)
	}
}
