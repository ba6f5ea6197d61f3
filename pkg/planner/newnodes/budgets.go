package newnodes

import (
	"maps"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/assign"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
)

// maxReorderings is how often items that were left out are moved to the front.
const maxReorderings = 3

// packWithinBudgets is packInRounds that, if items are left out, tries the ways to make the budgets go further. It also
// returns the options that did best.
func packWithinBudgets(problem *model.Problem, assigned *assign.Result, options Options, rounds [][]*assign.Item) (*Result, Options) {
	result := packInRounds(problem, assigned, options, rounds)
	if len(result.Unpacked) == 0 || len(problem.Budgets) == 0 {
		return result, options
	}
	if result.dealt {
		// The first parts may have spent more of a budget than they needed to.
		options.undivided = true
		result = packInRounds(problem, assigned, options, rounds)
	}
	if len(result.Unpacked) > 0 && slices.ContainsFunc(result.Nodes, (*Node).isSizedForSpotChoice) {
		// Small nodes leave Fleet more types to choose from, and lose more of a limit to DaemonSets and the kubelet.
		narrow := options
		narrow.flexibility = model.MinValuesOnly
		if other := packInRounds(problem, assigned, narrow, rounds); slices.Compare(other.podsLeftOut(rounds), result.podsLeftOut(rounds)) < 0 {
			result, options = other, narrow
		}
	}
	return packConfinedFirst(result, options, rounds), options
}

func (n *Node) isSizedForSpotChoice() bool {
	return n.Flexibility == model.FullFlexibility && n.Tier.CapacityType == offering.Spot
}

// podsLeftOut counts the unpacked pods of each round.
func (r *Result) podsLeftOut(rounds [][]*assign.Item) []int64 {
	pods := make([]int64, len(rounds))
	for i, items := range rounds {
		for _, item := range items {
			pods[i] += int64(r.Unpacked[item]) * item.Size[0]
		}
	}
	return pods
}

// packConfinedFirst improves on a result in which items that could have gone elsewhere used up a budget that others
// need. It packs those that were left out before the rest of their round, and takes the outcome only if no item loses by it.
func packConfinedFirst(result *Result, options Options, rounds [][]*assign.Item) *Result {
	confined := map[*assign.Item]bool{}
	for tried, last := 0, result; tried < maxReorderings && len(last.Unpacked) > 0; tried++ {
		before := len(confined)
		for item := range last.Unpacked {
			confined[item] = true
		}
		if len(confined) == before || !anyHasOtherChoice(result.problem, result.assigned.Items, confined) {
			break
		}
		var reordered [][]*assign.Item
		for _, items := range rounds {
			reordered = append(reordered,
				slices.DeleteFunc(slices.Clone(items), func(item *assign.Item) bool { return !confined[item] }),
				slices.DeleteFunc(slices.Clone(items), func(item *assign.Item) bool { return confined[item] }))
		}
		if last = packInRounds(result.problem, result.assigned, options, reordered); last.packsMoreThan(result) {
			result = last
		}
	}
	return result
}

// anyHasOtherChoice reports whether an item that is not confined may use a template that none of the confined ones may.
func anyHasOtherChoice(problem *model.Problem, items []*assign.Item, confined map[*assign.Item]bool) bool {
	contested := bitset.New(len(problem.Templates))
	for item := range confined {
		contested = contested.Or(item.Templates)
	}
	return slices.ContainsFunc(items, func(item *assign.Item) bool { return !contested.Covers(item.Templates) })
}

// packsMoreThan reports whether the result has more copies than the other of some item, and fewer of none.
func (r *Result) packsMoreThan(other *Result) bool {
	for item, copies := range r.Unpacked {
		if copies > other.Unpacked[item] {
			return false
		}
	}
	return !maps.Equal(r.Unpacked, other.Unpacked)
}
