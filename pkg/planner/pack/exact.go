package pack

import (
	"math"
	"slices"
)

// exact finds the cheapest packing of a small problem, by dynamic programming over the subsets of
// the items. It gives up on a large one, or if the answer overdraws a budget.
func (p *packer) exact(all []ItemCount) (packing, bool) {
	// A subset's number has a digit for each item: how many copies it holds.
	places := make([]int, len(all))
	subsets, splits := 1, 1
	for n, entry := range all {
		places[n] = subsets
		if subsets *= entry.Count + 1; subsets > p.maxSubsets {
			return packing{}, false
		}
		if splits *= (entry.Count + 1) * (entry.Count + 2) / 2; splits > p.maxSplits {
			return packing{}, false
		}
	}
	contentsOf := func(subset int, contents []ItemCount) []ItemCount {
		for n, entry := range all {
			if count := subset / places[n] % (entry.Count + 1); count > 0 {
				contents = append(contents, ItemCount{entry.Item, count})
			}
		}
		return contents
	}

	// For each subset, alone is the price of one bin that holds it and rankOf its position in byPrice. cost is the
	// price of its best packing, and firstBin the subset that goes in one bin of that.
	rankOf, alone := make([]int, subsets), make([]float64, subsets)
	cost, firstBin := make([]float64, subsets), make([]int, subsets)
	limits, digits := make([]int, len(all)), make([]int, len(all))
	var contents []ItemCount
	for subset := 1; subset < subsets; subset++ {
		alone[subset], cost[subset] = math.Inf(1), math.Inf(1)
		if contents = contentsOf(subset, contents[:0]); p.keepsRules(contents) {
			// No kind holds the subset that is too cheap to hold it with one copy fewer.
			from := 0
			for n, entry := range all {
				if subset/places[n]%(entry.Count+1) > 0 {
					from = max(from, rankOf[subset-places[n]])
				}
			}
			if rankOf[subset] = p.firstHolding(contents, from); rankOf[subset] < len(p.byPrice) {
				alone[subset] = p.price(p.byPrice[rankOf[subset]])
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
		contents := contentsOf(firstBin[rest], nil)
		b := batch{Bin: Bin{Kind: p.byPrice[rankOf[firstBin[rest]]], Contents: contents}, load: p.load(contents), times: 1}
		if !Affordable(p.Kinds[b.Kind].Draws, budgets, b.load[0]) {
			return packing{}, false
		}
		Charge(p.Kinds[b.Kind].Draws, budgets, b.load[0], 1)
		result.batches = append(result.batches, b)
	}
	return result, true
}

// firstHolding returns the position in byPrice, from the given one on, of the first kind that holds the contents.
// If none does, it returns the number of kinds.
func (p *packer) firstHolding(contents []ItemCount, from int) int {
	load := p.room
	clear(load)
	for _, entry := range contents {
		load.Add(p.Items[entry.Item].Size, entry.Count)
	}
	for ; from < len(p.byPrice); from++ {
		if kind := &p.Kinds[p.byPrice[from]]; kind.Room.Holds(load) && accepts(kind, contents) && Affordable(kind.Draws, p.Budgets, load[0]) {
			break
		}
	}
	return from
}

// increment adds one to a number whose digits each have their own highest value.
func increment(digits []int, highest func(int) int) {
	n := 0
	for ; digits[n] == highest(n); n++ {
		digits[n] = 0
	}
	digits[n]++
}
