package pack

import (
	"math"
	"slices"
)

const (
	// maxSplits and maxSubsets bound the problems that are solved exactly: about a dozen distinct
	// items, or a thousand equal ones.
	maxSplits  = 600_000
	maxSubsets = 4_096
)

// exact finds the cheapest packing of a small problem, by dynamic programming over the subsets of
// the items. It gives up on a large one, or if the answer overdraws a budget.
func (p *packer) exact(all []ItemCount) (packing, bool) {
	// A subset's number has a digit for each item: how many copies it holds.
	places := make([]int, len(all))
	subsets, splits := 1, 1
	for n, entry := range all {
		places[n] = subsets
		if subsets *= entry.Count + 1; subsets > maxSubsets {
			return packing{}, false
		}
		if splits *= (entry.Count + 1) * (entry.Count + 2) / 2; splits > maxSplits {
			return packing{}, false
		}
	}
	contentsOf := func(subset int) []ItemCount {
		var contents []ItemCount
		for n, entry := range all {
			if count := subset / places[n] % (entry.Count + 1); count > 0 {
				contents = append(contents, ItemCount{entry.Item, count})
			}
		}
		return contents
	}

	// For each subset, alone is the price of one bin that holds it and kindOf is that bin's kind. cost is the
	// price of its best packing, and firstBin the subset that goes in one bin of that.
	kindOf, alone := make([]int, subsets), make([]float64, subsets)
	cost, firstBin := make([]float64, subsets), make([]int, subsets)
	limits, digits := make([]int, len(all)), make([]int, len(all))
	for subset := 1; subset < subsets; subset++ {
		alone[subset], cost[subset] = math.Inf(1), math.Inf(1)
		if contents := contentsOf(subset); p.keepsRules(contents) {
			if kindOf[subset] = p.cheapest(contents, p.load(contents), p.Budgets, math.Inf(1)); kindOf[subset] >= 0 {
				alone[subset] = p.price(kindOf[subset])
			}
		}
		increment(limits, func(n int) int { return all[n].Count })
		clear(digits)
		for part := 0; part != subset; {
			n := 0
			for ; digits[n] == limits[n]; n++ {
				part -= digits[n] * places[n]
				digits[n] = 0
			}
			digits[n]++
			part += places[n]
			if total := alone[part] + cost[subset-part]; total < cost[subset] {
				cost[subset], firstBin[subset] = total, part
			}
		}
	}

	result, budgets := packing{cost: cost[subsets-1]}, slices.Clone(p.Budgets)
	for rest := subsets - 1; rest > 0; rest -= firstBin[rest] {
		contents := contentsOf(firstBin[rest])
		b := batch{Bin: Bin{Kind: kindOf[firstBin[rest]], Contents: contents}, load: p.load(contents), times: 1}
		if !Affordable(p.Kinds[b.Kind].Draws, budgets, b.load[0]) {
			return packing{}, false
		}
		Charge(p.Kinds[b.Kind].Draws, budgets, b.load[0], 1)
		result.batches = append(result.batches, b)
	}
	return result, true
}

// increment adds one to a number whose digits each have their own highest value.
func increment(digits []int, highest func(int) int) {
	n := 0
	for ; digits[n] == highest(n); n++ {
		digits[n] = 0
	}
	digits[n]++
}
