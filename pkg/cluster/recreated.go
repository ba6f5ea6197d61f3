package cluster

import corev1 "k8s.io/api/core/v1"

// Recreated returns a bound pod as its controller would create it again, before it has a node. It
// returns a pod that has no node as it is. The claims of the successor's generic ephemeral volumes
// do not exist yet: Listers.EphemeralClaim makes them up.
func Recreated(pod *corev1.Pod) *corev1.Pod {
	if pod.Spec.NodeName == "" {
		return pod
	}
	successor := *pod
	successor.Spec.NodeName, successor.Status, successor.DeletionTimestamp = "", corev1.PodStatus{}, nil
	successor.Spec.Volumes = withFreshEphemerals(pod.Spec.Volumes)
	return &successor
}
