package slot

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/storage/volume"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// ObserveVolumeClaim takes note of a change to a volume claim. Either version may be nil.
//
// A scheduler that has chosen a node for a pod writes it on the pod's unbound claims, waits for the volumes, and then binds the
// pod without another look. Before Kubernetes 1.35 the pod itself shows nothing of that, so the claim counts as its nomination.
func (s *PendingPods) ObserveVolumeClaim(old, claim *corev1.PersistentVolumeClaim) {
	if old == nil || claim == nil {
		return
	}
	before, selected := old.Annotations[volume.AnnSelectedNode], claim.Annotations[volume.AnnSelectedNode]
	if before == selected {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var pods []*corev1.Pod
	for _, p := range s.pods {
		if mounts(p.pod, claim) {
			pods = append(pods, p.pod)
		}
	}
	switch {
	case len(pods) != 1:
		// Nothing shows for which of several pods the node was chosen.
	case pods[0].Status.NominatedNodeName != "" || s.Serves(pods[0].Spec.SchedulerName):
	case selected == "":
		// The volume could not be made there, and the scheduler chooses again.
		s.nominations.end(pods[0].UID)
	default:
		s.nominations.add(pods[0], selected)
	}
}

func mounts(pod *corev1.Pod, claim *corev1.PersistentVolumeClaim) bool {
	return pod.Namespace == claim.Namespace &&
		slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return cluster.VolumeClaimName(pod, &v) == claim.Name })
}
