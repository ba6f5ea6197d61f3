package simulator

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
)

// sharedRequests is a pod whose requests are those of another, which has summed them already. Summing is most of
// what it costs to put a group's first pod on a node, and groups of one size are verified one after another.
type sharedRequests struct {
	fwk.PodInfo
	resources fwk.PodResource
}

func (s sharedRequests) CalculateResource() fwk.PodResource { return s.resources }

// withRequestsOf returns the pod's record, with the sum of the other's if the two request the same. The other may be nil.
func withRequestsOf(other, info fwk.PodInfo) fwk.PodInfo {
	if other == nil || !requestsOnlyByContainers(other.GetPod()) || !requestsOnlyByContainers(info.GetPod()) ||
		!slices.EqualFunc(other.GetPod().Spec.Containers, info.GetPod().Spec.Containers, func(a, b corev1.Container) bool {
			return maps.Equal(a.Resources.Requests, b.Resources.Requests)
		}) {
		return info
	}
	return sharedRequests{info, other.CalculateResource()}
}

func requestsOnlyByContainers(pod *corev1.Pod) bool {
	spec := &pod.Spec
	return spec.NodeName == "" && spec.Resources == nil &&
		len(spec.InitContainers)+len(spec.Overhead)+len(spec.ResourceClaims)+len(pod.Status.ContainerStatuses) == 0
}
