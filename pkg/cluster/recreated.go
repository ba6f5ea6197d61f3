package cluster

import corev1 "k8s.io/api/core/v1"

// Recreated returns a bound pod as its controller would create it again, before it has a node. It
// returns a pod that has no node as it is.
func Recreated(pod *corev1.Pod) *corev1.Pod {
	if pod.Spec.NodeName == "" {
		return pod
	}
	successor := *pod
	successor.Spec.NodeName, successor.Status, successor.DeletionTimestamp = "", corev1.PodStatus{}, nil
	return &successor
}
