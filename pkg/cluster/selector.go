package cluster

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// PodSelector is the pods that an affinity term or a spread constraint selects.
type PodSelector struct {
	Labels     labels.Selector
	Namespaces []string
	// NamespaceLabels, if set, selects more namespaces.
	NamespaceLabels labels.Selector
}

// AffinitySelector returns the selector of one of the owner's affinity or anti-affinity terms.
func AffinitySelector(owner *corev1.Pod, term *corev1.PodAffinityTerm) PodSelector {
	selector := PodSelector{Labels: Selector(term.LabelSelector), Namespaces: term.Namespaces}
	if term.NamespaceSelector != nil {
		selector.NamespaceLabels = Selector(term.NamespaceSelector)
	} else if len(term.Namespaces) == 0 {
		selector.Namespaces = []string{owner.Namespace}
	}
	return selector
}

// WithoutOwnValue recognises a term that spares the pods which share the owner's value of some label, as
// mismatchLabelKeys makes it do. It returns the term without that exception, and the label. For any other
// term it returns the term itself and "".
func WithoutOwnValue(owner *corev1.Pod, term *corev1.PodAffinityTerm) (*corev1.PodAffinityTerm, string) {
	if term.LabelSelector == nil {
		return term, ""
	}
	for i, e := range term.LabelSelector.MatchExpressions {
		if own, ok := owner.Labels[e.Key]; ok && e.Operator == metav1.LabelSelectorOpNotIn && len(e.Values) == 1 && e.Values[0] == own {
			widened := term.DeepCopy()
			widened.LabelSelector.MatchExpressions = slices.Delete(widened.LabelSelector.MatchExpressions, i, i+1)
			return widened, e.Key
		}
	}
	return term, ""
}

// SpreadSelector returns the selector of one of the owner's spread constraints.
func SpreadSelector(owner *corev1.Pod, constraint *corev1.TopologySpreadConstraint) PodSelector {
	selector := Selector(constraint.LabelSelector)
	for _, key := range constraint.MatchLabelKeys {
		if value, ok := owner.Labels[key]; ok {
			same, _ := labels.SelectorFromValidatedSet(labels.Set{key: value}).Requirements()
			selector = selector.Add(same...)
		}
	}
	return PodSelector{Labels: selector, Namespaces: []string{owner.Namespace}}
}

// Selector takes a broken selector to match nothing; the filters report it.
func Selector(selector *metav1.LabelSelector) labels.Selector {
	if selector != nil && len(selector.MatchExpressions) == 0 && len(selector.MatchLabels) > 0 {
		return labels.SelectorFromValidatedSet(selector.MatchLabels)
	}
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return labels.Nothing()
	}
	return parsed
}

// ID is equal for equal selectors.
func (s PodSelector) ID() string {
	if _, selects := s.Labels.Requirements(); !selects {
		return ""
	}
	id := s.Labels.String() + "|" + strings.Join(s.Namespaces, ",")
	if s.NamespaceLabels != nil {
		id += "|" + s.NamespaceLabels.String()
	}
	return id
}

// Selects reports whether the selector matches the pod.
func (l Listers) Selects(s PodSelector, pod *corev1.Pod) bool {
	if !s.Labels.Matches(labels.Set(pod.Labels)) {
		return false
	}
	if slices.Contains(s.Namespaces, pod.Namespace) {
		return true
	}
	if s.NamespaceLabels == nil {
		return false
	}
	var namespaceLabels labels.Set
	if namespace, err := l.Namespaces.Get(pod.Namespace); err == nil {
		namespaceLabels = namespace.Labels
	}
	return s.NamespaceLabels.Matches(namespaceLabels)
}
