package cluster

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Owner identifies a controller. It has the namespace, because a pod anywhere can name any UID as its owner's.
type Owner struct {
	Namespace string
	UID       types.UID
}

// OwnerOf returns the pod's controller if that is of the kind, and else the zero value.
func OwnerOf(pod *corev1.Pod, kind string) Owner {
	if ref := metav1.GetControllerOfNoCopy(pod); ref != nil && ref.Kind == kind {
		return Owner{pod.Namespace, ref.UID}
	}
	return Owner{}
}

// PodReady reports whether the pod's Ready condition is true.
func PodReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// RequiredAffinity returns the pod's required affinity and anti-affinity terms.
func RequiredAffinity(pod *corev1.Pod) (near, apart []corev1.PodAffinityTerm) {
	if affinity := pod.Spec.Affinity; affinity != nil {
		if affinity.PodAffinity != nil {
			near = affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
		}
		if affinity.PodAntiAffinity != nil {
			apart = affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
		}
	}
	return near, apart
}
