package cluster

import (
	"iter"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/selection"
)

// SelectorIndex finds, among many selectors, the few that might match a pod.
type SelectorIndex[T any] struct {
	byLabel map[label][]T
	others  []T
}

type label struct{ key, value string }

// Add stores a value under its selector.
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
