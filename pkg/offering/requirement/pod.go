package requirement

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// Mentioned lists everything that a pod asks of node labels, required or preferred, in any term.
func Mentioned(pod *corev1.Pod) []karpv1.Requirement {
	var mentioned []karpv1.Requirement
	for _, key := range slices.Sorted(maps.Keys(pod.Spec.NodeSelector)) {
		mentioned = append(mentioned, karpv1.Requirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{pod.Spec.NodeSelector[key]}})
	}
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.NodeAffinity == nil {
		return mentioned
	}
	affinity := pod.Spec.Affinity.NodeAffinity
	mentioned = append(mentioned, InSelector(affinity.RequiredDuringSchedulingIgnoredDuringExecution)...)
	for _, preferred := range affinity.PreferredDuringSchedulingIgnoredDuringExecution {
		mentioned = append(mentioned, inTerm(preferred.Preference)...)
	}
	return mentioned
}

// InSelector lists the requirements in all of a selector's terms.
func InSelector(selector *corev1.NodeSelector) []karpv1.Requirement {
	if selector == nil {
		return nil
	}
	var mentioned []karpv1.Requirement
	for _, term := range selector.NodeSelectorTerms {
		mentioned = append(mentioned, inTerm(term)...)
	}
	return mentioned
}

func inTerm(term corev1.NodeSelectorTerm) []karpv1.Requirement {
	var mentioned []karpv1.Requirement
	for _, e := range term.MatchExpressions {
		mentioned = append(mentioned, karpv1.Requirement{Key: e.Key, Operator: e.Operator, Values: e.Values})
	}
	// The only field is the node's name, which tells nodes apart just as the hostname does.
	for _, f := range term.MatchFields {
		mentioned = append(mentioned, karpv1.Requirement{Key: corev1.LabelHostname, Operator: f.Operator, Values: f.Values})
	}
	return mentioned
}

// Keys returns the requirements' keys, sorted, each once.
func Keys(requirements []karpv1.Requirement) []string {
	keys := make([]string, len(requirements))
	for i, r := range requirements {
		keys[i] = r.Key
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}
