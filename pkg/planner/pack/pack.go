package pack

import (
	"cmp"
	"math"
	"slices"
)

const (
	maxRounds = 60
	// closeEnough ends the search this near to the least that any packing could cost.
	closeEnough = 1.004
	// binPenalty, as a share of the cheapest price, makes fewer bins win at equal cost.
	binPenalty = 1e-6
)

// packer holds a problem and the scratch space to solve it.
type packer struct {
	Problem
	effort
	dims int
	// byPrice is the kinds' indexes, cheapest first.
	byPrice []int
	penalty float64
	// value is what a copy of each item is thought to cost in a good packing.
	value []float64
	// weights is, for each kind, the share of its price that each resource accounts for.
	weights [][]float64
	// shares is, for each kind, what a copy of each item takes of its price at those weights.
	shares [][]float32
	// ruleShares is, for each item under a priced rule, the share of each such rule that a copy takes.
	ruleShares [][]float64
	steps      int
	filler
}

// batch is a bin bought a number of times.
type batch struct {
	Bin
	load  Vector
	times int
}

// packing is an answer to the problem or to a part of it.
type packing struct {
	batches []batch
	cost    float64
	// leftOut is the number of pods that the budgets left out.
	leftOut int64
}

func (a packing) beats(b packing) bool {
	if a.leftOut != b.leftOut {
		return a.leftOut < b.leftOut
	}
	return a.cost < b.cost*(1-1e-12)
}

// Pack returns the bins to buy. It leaves an item out only if no kind holds it within the budgets.
func Pack(problem Problem) []Bin {
	best := solve(problem)
	if best.leftOut > 0 {
		best = packWithinBudgets(problem, best)
	}
	var bins []Bin
	for _, b := range best.batches {
		for range b.times {
			bins = append(bins, b.Bin)
		}
	}
	return bins
}

func solve(problem Problem) packing {
	p := newPacker(problem)
	all := p.packable()
	if len(all) == 0 {
		return packing{}
	}
	if best, ok := p.exact(all); ok {
		return best
	}
	return p.search(all)
}

func newPacker(problem Problem) *packer {
	p := &packer{Problem: problem, effort: thorough, value: make([]float64, len(problem.Items))}
	if problem.Brief {
		p.effort = brief
	}
	if len(p.Kinds) == 0 {
		return p
	}
	p.dims = len(p.Kinds[0].Room)
	for k := range p.Kinds {
		p.byPrice = append(p.byPrice, k)
	}
	slices.SortStableFunc(p.byPrice, func(a, b int) int { return cmp.Compare(p.Kinds[a].Price, p.Kinds[b].Price) })
	p.penalty = binPenalty * p.Kinds[p.byPrice[0]].Price
	p.filler = newFiller(p.Items, p.dims)
	return p
}

// packable returns the items of which some kind holds a copy within the budgets.
func (p *packer) packable() []ItemCount {
	var contents []ItemCount
	for i, item := range p.Items {
		one := []ItemCount{{i, 1}}
		if item.Count > 0 && Counts(nil).Copies(item.Rules) > 0 && p.cheapest(one, item.Size, p.Budgets, math.Inf(1)) >= 0 {
			contents = append(contents, ItemCount{i, item.Count})
		}
	}
	return contents
}

// cheapest returns the cheapest kind under the given price that holds the contents, or -1.
func (p *packer) cheapest(contents []ItemCount, load Vector, budgets []int64, under float64) int {
	for n, k := range p.byPrice {
		kind := &p.Kinds[k]
		if kind.Price >= under {
			p.steps += n
			return -1
		}
		if kind.Room.Holds(load) && accepts(kind, contents) && Affordable(kind.Draws, budgets, load[0]) {
			p.steps += n
			return k
		}
	}
	return -1
}

func accepts(kind *Kind, contents []ItemCount) bool {
	for _, entry := range contents {
		if !kind.Accepts.Has(entry.Item) {
			return false
		}
	}
	return true
}

func (p *packer) price(kind int) float64 { return p.Kinds[kind].Price + p.penalty }

func (p *packer) valueOf(contents []ItemCount) float64 {
	var total float64
	for _, entry := range contents {
		total += p.value[entry.Item] * float64(entry.Count)
	}
	return total
}

// search improves on a first greedy packing until it is close enough or the steps run out.
func (p *packer) search(all []ItemCount) packing {
	p.estimateValues(all)
	estimated, goodEnough := slices.Clone(p.value), p.valueOf(all)*closeEnough
	p.steps = 0
	best := p.greedy(all, p.byPrice, slices.Clone(p.Budgets))
	if p.Quick {
		return best
	}
	allowed := p.allowedSteps(all, best)
	best = p.iterate(all, best, goodEnough, allowed*5/6)
	copy(p.value, estimated)
	if p.Brief {
		allowed = min(allowed, p.steps) // Repacking finds little, and should not outlast a search that ended early.
	}
	return p.repack(best, goodEnough, p.steps+allowed/6)
}

// iterate packs greedily again and again, each time moving the items' values towards what they
// really cost, and returns the best packing.
func (p *packer) iterate(wanted []ItemCount, first packing, goodEnough float64, allowed int) packing {
	best, latest, lastGain := first, first, 0
	for round := 1; round <= maxRounds && best.cost > goodEnough && p.steps < allowed; round++ {
		if p.hasStalled(round-1-lastGain, best.cost, goodEnough) {
			break
		}
		p.adjustValues(latest, p.firstMove*math.Pow(float64(round), -p.decay))
		if latest = p.greedy(wanted, p.byPrice, slices.Clone(p.Budgets)); latest.beats(best) {
			if latest.leftOut < best.leftOut || latest.cost < best.cost*(1-minGain) {
				lastGain = round
			}
			best = latest
		}
	}
	return best
}

// adjustValues moves each item's value part of the way to its share of the bins that it went in.
func (p *packer) adjustValues(latest packing, part float64) {
	paid, copies := make([]float64, len(p.Items)), make([]float64, len(p.Items))
	for _, b := range latest.batches {
		markup := p.price(b.Kind) / p.valueOf(b.Contents)
		for _, entry := range b.Contents {
			n := float64(entry.Count * b.times)
			paid[entry.Item] += n * markup
			copies[entry.Item] += n
		}
	}
	for i := range p.value {
		if copies[i] > 0 {
			p.value[i] *= 1 + part*(paid[i]/copies[i]-1)
		}
	}
}
