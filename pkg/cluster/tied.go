package cluster

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// TiedTo reports whether a pod that may run on the node can run on no other, by name: it is a
// DaemonSet's or the kubelet's, or its selector or required affinity names this node alone.
func TiedTo(pod *corev1.Pod, node *corev1.Node) bool {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && (owner.Kind == "DaemonSet" || owner.Kind == "Node") {
		return true
	}
	hostname := node.Labels[corev1.LabelHostname]
	if selected, selects := pod.Spec.NodeSelector[corev1.LabelHostname]; selects && selected == hostname {
		return true
	}
	affinity := pod.Spec.Affinity
	if affinity == nil || affinity.NodeAffinity == nil || affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return false
	}
	// The terms are alternatives, so each of them must name the node.
	return !slices.ContainsFunc(affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool {
		return !allowsOnly(term.MatchFields, metav1.ObjectNameField, node.Name) && !allowsOnly(term.MatchExpressions, corev1.LabelHostname, hostname)
	})
}

func allowsOnly(requirements []corev1.NodeSelectorRequirement, key, value string) bool {
	return slices.ContainsFunc(requirements, func(r corev1.NodeSelectorRequirement) bool {
		return r.Key == key && r.Operator == corev1.NodeSelectorOpIn && slices.Equal(r.Values, []string{value})
	})
}
