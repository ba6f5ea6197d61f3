package nodeless

import (
	"slices"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// SelectedOrdinals knows the ordinals that pods' affinity terms and spread constraints name, such as that
// of a leader which others follow. The zero value knows none. It is safe for concurrent use.
type SelectedOrdinals struct {
	// version counts the changes to the set of selectors.
	version atomic.Int64

	mu sync.RWMutex
	// selectors has, for each ordinal, the selectors that name it, by their ID.
	selectors map[ordinal]map[string]*ordinalSelector
	byOwner   map[types.UID][]ordinalUse
}

// ordinal is a value of one of the ordinalLabels. Without a value it is the label's presence.
type ordinal struct{ label, value string }

// ordinalSelector is a selector without its requirements on ordinals, and how many terms have it.
type ordinalSelector struct {
	cluster.PodSelector
	uses int
}

type ordinalUse struct {
	ordinal
	selectorID string
}

// Version changes whenever a pod's key may have.
func (s *SelectedOrdinals) Version() int64 { return s.version.Load() }

// AddTerms takes note of a pod's terms. They never change, so a second call for the pod does nothing.
func (s *SelectedOrdinals) AddTerms(pod *corev1.Pod) {
	selectors := selectorsOnOrdinals(pod)
	if len(selectors) == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byOwner == nil {
		s.byOwner, s.selectors = map[types.UID][]ordinalUse{}, map[ordinal]map[string]*ordinalSelector{}
	}
	if pod.UID != "" && s.byOwner[pod.UID] != nil {
		return
	}
	for _, selector := range selectors {
		rest, named := splitOrdinals(selector)
		id := rest.ID()
		for _, o := range named {
			if s.selectors[o] == nil {
				s.selectors[o] = map[string]*ordinalSelector{}
			}
			if s.selectors[o][id] == nil {
				s.selectors[o][id] = &ordinalSelector{PodSelector: rest}
				s.version.Add(1)
			}
			s.selectors[o][id].uses++
			s.byOwner[pod.UID] = append(s.byOwner[pod.UID], ordinalUse{o, id})
		}
	}
}

// RemoveTerms forgets the terms of a pod that is gone.
func (s *SelectedOrdinals) RemoveTerms(pod types.UID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, use := range s.byOwner[pod] {
		byID := s.selectors[use.ordinal]
		if byID[use.selectorID].uses--; byID[use.selectorID].uses == 0 {
			delete(byID, use.selectorID)
			s.version.Add(1)
		}
		if len(byID) == 0 {
			delete(s.selectors, use.ordinal)
		}
	}
	delete(s.byOwner, pod)
}

// writeSelected writes those of the pod's ordinals on which it depends whether some term selects it.
func (s *SelectedOrdinals) writeSelected(e *encoder, pod *corev1.Pod) {
	if s.Version() == 0 {
		return
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, label := range ordinalLabels {
		value, has := pod.Labels[label]
		switch {
		case !has:
		case s.mayMatch(ordinal{label, value}, pod):
			e.text(label, value)
		case s.mayMatch(ordinal{label: label}, pod):
			e.text(label, "")
		}
	}
}

func (s *SelectedOrdinals) mayMatch(o ordinal, pod *corev1.Pod) bool {
	for _, selector := range s.selectors[o] {
		if (selector.NamespaceLabels != nil || slices.Contains(selector.Namespaces, pod.Namespace)) && selector.Labels.Matches(labels.Set(pod.Labels)) {
			return true
		}
	}
	return false
}

func isOrdinal(label string) bool { return slices.Contains(ordinalLabels, label) }

// selectorsOnOrdinals parses only the selectors that read an ordinal, since it is called for every pod.
func selectorsOnOrdinals(pod *corev1.Pod) (selectors []cluster.PodSelector) {
	for i := range pod.Spec.TopologySpreadConstraints {
		if c := &pod.Spec.TopologySpreadConstraints[i]; readsOrdinal(c.LabelSelector) || slices.ContainsFunc(c.MatchLabelKeys, isOrdinal) {
			selectors = append(selectors, cluster.SpreadSelector(pod, c))
		}
	}
	if pod.Spec.Affinity == nil {
		return selectors
	}
	add := func(term *corev1.PodAffinityTerm) {
		if readsOrdinal(term.LabelSelector) {
			selectors = append(selectors, cluster.AffinitySelector(pod, term))
		}
	}
	for _, a := range []*corev1.PodAffinity{pod.Spec.Affinity.PodAffinity, (*corev1.PodAffinity)(pod.Spec.Affinity.PodAntiAffinity)} {
		if a == nil {
			continue
		}
		for i := range a.RequiredDuringSchedulingIgnoredDuringExecution {
			add(&a.RequiredDuringSchedulingIgnoredDuringExecution[i])
		}
		for i := range a.PreferredDuringSchedulingIgnoredDuringExecution {
			add(&a.PreferredDuringSchedulingIgnoredDuringExecution[i].PodAffinityTerm)
		}
	}
	return selectors
}

func readsOrdinal(selector *metav1.LabelSelector) bool {
	return selector != nil && slices.ContainsFunc(ordinalLabels, func(label string) bool {
		_, matched := selector.MatchLabels[label]
		return matched || slices.ContainsFunc(selector.MatchExpressions, func(r metav1.LabelSelectorRequirement) bool { return r.Key == label })
	})
}

// splitOrdinals returns the selector without its requirements on ordinals, and the ordinals that those name.
func splitOrdinals(selector cluster.PodSelector) (rest cluster.PodSelector, named []ordinal) {
	requirements, _ := selector.Labels.Requirements()
	var kept []labels.Requirement
	for _, r := range requirements {
		if !isOrdinal(r.Key()) {
			kept = append(kept, r)
			continue
		}
		values := r.ValuesUnsorted()
		if len(values) == 0 {
			values = []string{""}
		}
		for _, value := range values {
			named = append(named, ordinal{r.Key(), value})
		}
	}
	selector.Labels = labels.NewSelector().Add(kept...)
	return selector, named
}
