package planner

import (
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/assign"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/newnodes"
)

// trimBisections is how many steps the search takes for the share of pods that the limits leave room for.
const trimBisections = 6

// trimToLimits follows up an attempt that left items unpacked, as happens when a limit is too low for all.
//
// First the pods that were left out give up their preferences, which may open other pools to them. Then,
// since a topology spread whose pods got nodes in one zone and not in another would not bind, it finds how
// many pods of such groups can all have nodes, and restricts the groups to those.
func (s *solver) trimToLimits(a attempt) attempt {
	thorough := func() attempt { return s.try(assign.Options{}, newnodes.Options{}) }
	quick := func() attempt { return s.try(assign.Options{}, newnodes.Options{Quick: true}) }
	for round := 0; s.relaxPreferences(a, round >= maxRetries); round++ {
		a = thorough()
	}
	ordered := func(item *assign.Item) bool { return item.Ordered }
	certain, assigned := a.podsBeforeUnpacked(ordered), a.assigned.Placed
	if len(certain) == 0 {
		return a
	}
	allow := func(share float64) {
		for g, count := range certain {
			s.restrictions[g.Index].MaxPods = count + int(share*float64(assigned[g.Index]-count))
		}
	}
	low, high := 0.0, 1.0
	for range trimBisections {
		middle := (low + high) / 2
		if allow(middle); quick().packed.KeepsOrder() {
			low = middle
		} else {
			high = middle
		}
	}
	allow(low)
	if a = thorough(); a.packed.KeepsOrder() {
		return a
	}
	for a = quick(); !a.packed.KeepsOrder(); a = quick() {
		for g, count := range a.podsBeforeUnpacked(ordered) {
			s.restrictions[g.Index].MaxPods = count
		}
	}
	return a
}

// relaxPreferences has the pods that the attempt left unpacked give up their preferences, or with
// wholeGroups all pods of their groups. It reports whether any had a preference left to give up.
func (s *solver) relaxPreferences(a attempt, wholeGroups bool) (relaxed bool) {
	for g, packed := range a.podsBeforeUnpacked(func(*assign.Item) bool { return true }) {
		r := &s.restrictions[g.Index]
		if packed < r.OnDemand && (!wholeGroups || packed == 0) {
			r.OnDemand, relaxed = packed, true
		}
		keep := packed
		// If pods without preferences were left out, those with preferences may have used up the limit.
		if wholeGroups || packed >= r.WithPreferences {
			keep = 0
		}
		if keep < r.WithPreferences && (len(g.Preferences) > 0 || g.CountedByPreference()) {
			r.WithPreferences, relaxed = keep, true
		}
	}
	return relaxed
}

// podsBeforeUnpacked finds the groups that have an unpacked pod in an item that matters. For each it returns
// how many of the group's pods were assigned before the first such pod.
func (a attempt) podsBeforeUnpacked(matters func(*assign.Item) bool) map[*model.Group]int {
	result := map[*model.Group]int{}
	assigned, copiesSeen := make([]int, len(a.assigned.Placed)), map[*assign.Item]int{}
	for _, step := range a.assigned.Steps {
		if _, found := result[step.Group]; found {
			continue
		}
		if unpacked := a.packed.Unpacked[step.Item]; unpacked > 0 && matters(step.Item) {
			if packed := max(step.Item.Copies-unpacked-copiesSeen[step.Item], 0); packed < step.Count {
				result[step.Group] = assigned[step.Group.Index] + packed
			}
			copiesSeen[step.Item] += step.Count
		}
		assigned[step.Group.Index] += step.Count
	}
	return result
}
