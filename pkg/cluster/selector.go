package cluster

import (
	"iter"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

// PodSelector is the pods that an affinity term or a spread constraint speaks of.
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

// SelectorIndex finds, among many selectors, the few that might match a pod.
type SelectorIndex[T any] struct {
	byLabel map[label][]T
	others  []T
}

type label struct{ key, value string }

// Add files a value under its selector.
func (x *SelectorIndex[T]) Add(selector PodSelector, value T) {
	requirements, selects := selector.Labels.Requirements()
	if !selects {
		return
	}
	var best []label
	shortest := 0
	for _, r := range requirements {
		if op := r.Operator(); op != selection.Equals && op != selection.DoubleEquals && op != selection.In {
			continue
		}
		var wanted []label
		length := 0
		for _, v := range r.Values().List() {
			wanted = append(wanted, label{r.Key(), v})
			length += len(x.byLabel[label{r.Key(), v}])
		}
		if best == nil || length < shortest {
			best, shortest = wanted, length
		}
	}
	if best == nil {
		x.others = append(x.others, value)
	}
	if x.byLabel == nil {
		x.byLabel = map[label][]T{}
	}
	for _, l := range best {
		x.byLabel[l] = append(x.byLabel[l], value)
	}
}

// Candidates yields, once each and in no fixed order, all values whose selectors match the pod, and
// maybe others.
func (x *SelectorIndex[T]) Candidates(pod *corev1.Pod) iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, value := range x.others {
			if !yield(value) {
				return
			}
		}
		if len(x.byLabel) == 0 {
			return
		}
		for k, v := range pod.Labels {
			for _, value := range x.byLabel[label{k, v}] {
				if !yield(value) {
					return
				}
			}
		}
	}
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

// NodeSignature is equal for nodes that agree on these labels and on their taints.
func NodeSignature(node *corev1.Node, keys []string) string {
	var text strings.Builder
	for _, key := range keys {
		if value, ok := node.Labels[key]; ok {
			text.WriteByte('=')
			text.WriteString(value)
		}
		text.WriteByte(0)
	}
	for _, taint := range node.Spec.Taints {
		text.WriteString(taint.Key + "=" + taint.Value + ":" + string(taint.Effect) + ",")
	}
	if node.Spec.Unschedulable {
		text.WriteByte('!')
	}
	return text.String()
}
