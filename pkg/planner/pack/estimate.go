package pack

import (
	"cmp"
	"encoding/binary"
	"maps"
	"math"
	"slices"
)

const (
	// maxPricedRules is how many of the tightest rules are priced like resources.
	maxPricedRules = 3
	minWeight      = 1e-4
)

// estimator holds what the weights are found from. Its vectors have the priced rules as further resources, of
// which each kind has 1.
type estimator struct {
	*packer
	width int
	// demands has the size of each item, perRoom one over the room of each kind, and rates what a unit of each
	// resource costs in each kind at the present weights. Each is its vectors end to end.
	demands, perRoom, rates []float64
}

// shape is items that would choose the same kinds at any weights.
type shape struct {
	// demand is the sum over their copies, and bulk its share of all resources.
	demand []float64
	bulk   float64
	// kinds are those that hold the first of them.
	kinds []int
}

// estimateValues gives each item a first value. It approximates the dual of the linear relaxation, in which
// items may be cut at will. Each kind's price is split among its resources by weights, and an item's value is
// the least that it would pay for its share of any kind. In each round the items go to the kinds that are
// cheapest for them, and a kind's weights move towards the resources that its items use the most.
func (p *packer) estimateValues(all []ItemCount) {
	e := newEstimator(p, p.tightestRules(all))
	shapes := sample(e.shapesOf(all), p.maxShapes)
	loads, costs := make([]float64, len(e.rates)), make([]float64, len(p.Kinds))
	for round := range p.estimateRounds {
		progress := float64(round) / float64(p.estimateRounds)
		clear(loads)
		for _, s := range shapes {
			e.addLoads(s, 4+int(4*progress), costs, loads)
		}
		for k := range p.Kinds {
			e.adjustWeights(k, e.row(loads, k), p.estimateRate*(1-progress)*(1-progress)+0.05)
		}
	}
	p.shares = make([][]float32, len(p.Kinds))
	for k := range p.shares {
		p.shares[k] = slices.Repeat([]float32{math.MaxFloat32}, len(p.Items))
	}
	p.ruleShares = make([][]float64, len(p.Items))
	for _, entry := range all {
		i, demand := entry.Item, e.row(e.demands, entry.Item)
		if shares := demand[p.dims:]; slices.ContainsFunc(shares, func(share float64) bool { return share > 0 }) {
			p.ruleShares[i] = shares
		}
		p.value[i] = math.Inf(1)
		for k := range p.Kinds {
			if p.holds(k, i) {
				cost := dot(demand, e.row(e.rates, k))
				p.shares[k][i], p.value[i] = float32(cost), min(p.value[i], cost)
			}
		}
	}
}

func newEstimator(p *packer, rules []Rule) *estimator {
	width := p.dims + len(rules)
	e := &estimator{p, width, make([]float64, len(p.Items)*width), slices.Repeat([]float64{1}, len(p.Kinds)*width), make([]float64, len(p.Kinds)*width)}
	for i, item := range p.Items {
		demand := e.row(e.demands, i)
		for r, amount := range item.Size {
			demand[r] = float64(amount)
		}
		for _, rule := range item.Rules {
			if n := slices.IndexFunc(rules, func(tight Rule) bool { return tight.ID == rule.ID }); n >= 0 {
				demand[p.dims+n] = rule.share()
			}
		}
	}
	weights := slices.Repeat([]float64{1 / float64(width)}, len(p.Kinds)*width)
	p.weights = make([][]float64, len(p.Kinds))
	for k, kind := range p.Kinds {
		for r, room := range kind.Room {
			e.row(e.perRoom, k)[r] = 1 / float64(max(room, 1))
		}
		p.weights[k] = e.row(weights, k)
		e.setRates(k)
	}
	return e
}

func (e *estimator) row(vectors []float64, n int) []float64 { return vectors[n*e.width:][:e.width] }

func (e *estimator) setRates(k int) {
	rates, perRoom := e.row(e.rates, k), e.row(e.perRoom, k)
	for r, weight := range e.weights[k] {
		rates[r] = weight * perRoom[r] * e.Kinds[k].Price
	}
}

// holds reports whether an empty bin of kind k takes a copy of item i.
func (p *packer) holds(k, i int) bool {
	return p.Kinds[k].Accepts.Has(i) && p.Kinds[k].Room.Holds(p.Items[i].Size)
}

func dot(a, b []float64) (sum float64) {
	for r, x := range a {
		sum += x * b[r]
	}
	return sum
}

// shapesOf sums the items by shape.
func (e *estimator) shapesOf(all []ItemCount) (shapes []*shape) {
	perTotal := make([]float64, e.width)
	for _, entry := range all {
		for r, amount := range e.row(e.demands, entry.Item) {
			perTotal[r] += amount * float64(entry.Count)
		}
	}
	for r, total := range perTotal {
		perTotal[r] = 1 / max(total, 1)
	}
	known := map[string]*shape{}
	var key []byte
	var kinds []int
	for _, entry := range all {
		demand := e.row(e.demands, entry.Item)
		bulk := dot(demand, perTotal)
		key, kinds = key[:0], kinds[:0]
		for r, amount := range demand {
			key = append(key, byte(math.Ceil(amount*perTotal[r]/bulk*e.shapeSteps)))
		}
		refusals := 0
		for k := range e.Kinds {
			if e.holds(k, entry.Item) {
				kinds = append(kinds, k)
			} else if !e.Kinds[k].Accepts.Has(entry.Item) {
				refusals = 31*refusals + k + 1
			}
		}
		// Being too large for a few small kinds more or less makes little difference.
		key = binary.AppendVarint(append(key, byte(3*(len(e.Kinds)-len(kinds))/len(e.Kinds))), int64(refusals))
		s := known[string(key)]
		if s == nil {
			s = &shape{demand: make([]float64, e.width), kinds: slices.Clone(kinds)}
			known[string(key)], shapes = s, append(shapes, s)
		}
		for r, amount := range demand {
			s.demand[r] += amount * float64(entry.Count)
		}
		s.bulk += bulk * float64(entry.Count)
	}
	return shapes
}

// sample returns about maxShapes of the shapes, enlarged to keep their total bulk. Bulky ones are all kept, and
// the rest are taken at even intervals.
func sample(shapes []*shape, maxShapes int) (kept []*shape) {
	if len(shapes) <= maxShapes {
		return shapes
	}
	var stride float64
	for _, s := range shapes {
		stride += s.bulk / float64(maxShapes)
	}
	carried := stride / 2
	for _, s := range shapes {
		if s.bulk >= stride {
			kept = append(kept, s)
		} else if carried += s.bulk; carried >= stride {
			carried -= stride
			for r := range s.demand {
				s.demand[r] *= stride / s.bulk
			}
			kept = append(kept, s)
		}
	}
	return kept
}

// addLoads divides a shape among the kinds, and adds each part to its kind's load. A higher sharpness sends more
// of it to the cheapest kind. It overwrites scratch.
func (e *estimator) addLoads(s *shape, sharpness int, scratch, loads []float64) {
	parts, lowest, total := scratch[:len(s.kinds)], math.Inf(1), 0.0
	for n, k := range s.kinds {
		if parts[n] = dot(s.demand, e.row(e.rates, k)); parts[n] < lowest {
			lowest = parts[n]
		}
	}
	for n, cost := range parts {
		// The floor keeps the powers clear of underflow.
		preference := lowest / cost
		if !(preference > 0.1) {
			preference = 0.1
		}
		for range sharpness {
			preference *= preference
		}
		parts[n] = preference
		total += preference
	}
	perTotal := 1 / total
	for n, k := range s.kinds {
		part, load := parts[n]*perTotal, e.row(loads, k)
		for r, amount := range s.demand {
			load[r] += part * amount
		}
	}
}

// adjustWeights shifts one kind's weights towards its most loaded resources, by a multiplicative update.
func (e *estimator) adjustWeights(k int, load []float64, rate float64) {
	var highest, total float64
	for r, perRoom := range e.row(e.perRoom, k) {
		if load[r] *= perRoom; load[r] > highest {
			highest = load[r]
		}
	}
	if highest == 0 {
		return
	}
	weights := e.weights[k]
	for r := range weights {
		// This is near enough to a division by e to the power of x.
		x := rate * (1 - load[r]/highest)
		weights[r] /= 1 + x*(1+x*(0.5+x/5))
		total += weights[r]
	}
	for r := range weights {
		weights[r] = max(weights[r]/total, minWeight)
	}
	e.setRates(k)
}

// tightestRules returns the rules that, alone, call for the most bins.
func (p *packer) tightestRules(all []ItemCount) []Rule {
	bins := map[int]float64{}
	for _, entry := range all {
		for _, rule := range p.Items[entry.Item].Rules {
			if share := rule.share(); share > 0 {
				bins[rule.ID] += float64(entry.Count) * share
			}
		}
	}
	ids := slices.SortedFunc(maps.Keys(bins), func(a, b int) int { return cmp.Or(cmp.Compare(bins[b], bins[a]), a-b) })
	var rules []Rule
	for _, id := range ids[:min(len(ids), maxPricedRules)] {
		rules = append(rules, Rule{ID: id})
	}
	return rules
}
