package pack

import (
	"math/rand/v2"
	"slices"
)

const (
	// A repack takes apart two to maxRepacked batches.
	maxRepacked = 6
	// failuresPerBatch, times the number of batches, is how many repacks in a row may fail.
	failuresPerBatch = 40
)

// repack takes a few bins apart, favouring wasteful ones, and packs their items again with slightly
// different values. It keeps what is cheaper.
func (p *packer) repack(best packing, goodEnough float64, allowed int) packing {
	random := rand.New(rand.NewPCG(1, 2)) // The same problem must get the same answer.
	budgets := slices.Clone(p.Budgets)
	for _, b := range best.batches {
		Charge(p.Kinds[b.Kind].Draws, budgets, b.load[0], b.times)
	}
	estimated := slices.Clone(p.value)
	for failures := 0; p.steps < allowed && best.cost > goodEnough && failures < failuresPerBatch*len(best.batches); failures++ {
		chosen := p.chooseBatches(best.batches, random)
		times := best.batches[chosen[0]].times
		for _, n := range chosen {
			times = min(times, best.batches[n].times)
		}
		if len(budgets) > 0 {
			times = 1
		}
		var contents []ItemCount
		var before packing
		trial := slices.Clone(budgets)
		for _, n := range chosen {
			b := &best.batches[n]
			contents = joined(contents, b.Contents)
			before.cost += p.price(b.Kind)
			Charge(p.Kinds[b.Kind].Draws, trial, b.load[0], -1)
		}
		noise := 0.2 * random.Float64()
		for _, entry := range contents {
			p.value[entry.Item] *= 1 + noise*(random.Float64()-0.5)
		}
		after := p.greedy(contents, p.someKindsUnder(before.cost, random), trial)
		for _, entry := range contents {
			p.value[entry.Item] = estimated[entry.Item]
		}
		if !after.beats(before) {
			continue
		}
		for _, n := range chosen {
			best.batches[n].times -= times
		}
		best.batches = slices.DeleteFunc(best.batches, func(b batch) bool { return b.times == 0 })
		for _, b := range after.batches {
			b.times *= times
			best.batches = append(best.batches, b)
		}
		best.cost += (after.cost - before.cost) * float64(times)
		budgets, failures = trial, 0
	}
	return best
}

// chooseBatches picks distinct batches, each the most wasteful of a few drawn at random.
func (p *packer) chooseBatches(batches []batch, random *rand.Rand) []int {
	var chosen []int
	for n := range 2 + random.IntN(maxRepacked-1) {
		draws := 1
		if n%2 == 0 {
			draws = 4
		}
		pick, highest := -1, 0.0
		for range draws {
			i := random.IntN(len(batches))
			waste := 1 - p.valueOf(batches[i].Contents)/p.price(batches[i].Kind)
			if p.steps += len(batches[i].Contents); pick < 0 || waste > highest {
				pick, highest = i, waste
			}
		}
		if !slices.Contains(chosen, pick) {
			chosen = append(chosen, pick)
		}
	}
	return chosen
}

// someKindsUnder returns most of the kinds under a price. Leaving some out makes the greedy pass try others.
func (p *packer) someKindsUnder(under float64, random *rand.Rand) []int {
	kinds := make([]int, 0, len(p.byPrice))
	for _, k := range p.byPrice {
		if p.Kinds[k].Price < under && random.IntN(4) > 0 {
			kinds = append(kinds, k)
		}
	}
	return kinds
}
