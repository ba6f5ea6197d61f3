package simulator

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/nodedeclaredfeatures/features"
	"k8s.io/component-helpers/nodedeclaredfeatures/types"
)

// requiredFeatures names the features that a node must declare to take the pod.
func requiredFeatures(pod *corev1.Pod) (required []string) {
	info := &types.PodInfo{Spec: &pod.Spec}
	for _, feature := range features.AllFeatures {
		if feature.InferForScheduling(info) {
			required = append(required, feature.Name())
		}
	}
	return required
}
