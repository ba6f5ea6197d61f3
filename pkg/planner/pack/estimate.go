package pack

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

const (
	estimateRounds = 36
	// maxSampledItems bounds the items from which the weights are found. Beyond it, a sample stands for them.
	maxSampledItems = 160
	// maxPricedRules is how many of the tightest rules are priced like resources.
	maxPricedRules = 3
	minWeight      = 1e-4
)

// estimateValues gives each item a first value. It approximates the dual of the linear relaxation, in which
// items may be cut at will. Each kind's price is split among its resources by weights, and an item's value is
// the least that it would pay for its share of any kind. In each round the items go to the kinds that are
// cheapest for them, and a kind's weights move towards the resources that its items use the most.
func (p *packer) estimateValues(all []ItemCount) {
	rules := p.tightestRules(all)
	dims := p.dims + len(rules)
	p.weights = make([][]float64, len(p.Kinds))
	for k := range p.weights {
		p.weights[k] = slices.Repeat([]float64{1 / float64(dims)}, dims)
	}
	sample := p.sample(all)
	usages := make([][]usage, len(sample))
	for s, entry := range sample {
		usages[s] = p.usages(entry.Item, rules, nil)
	}
	loads := make([]float64, len(p.Kinds)*dims)
	for round := range estimateRounds {
		progress := float64(round) / estimateRounds
		clear(loads)
		for s, entry := range sample {
			p.addLoads(usages[s], float64(entry.Count), 4+int(4*progress), loads)
		}
		for k, weights := range p.weights {
			adjustWeights(weights, loads[k*dims:][:dims], 1.5*(1-progress)*(1-progress)+0.05)
		}
	}
	p.shares = make([][]float32, len(p.Kinds))
	for k := range p.shares {
		p.shares[k] = slices.Repeat([]float32{math.MaxFloat32}, len(p.Items))
	}
	p.ruleShares = make([][]float64, len(p.Items))
	var scratch []usage
	for _, entry := range all {
		scratch = p.usages(entry.Item, rules, scratch)
		if shares := scratch[0].shares[p.dims:]; slices.ContainsFunc(shares, func(share float64) bool { return share > 0 }) {
			p.ruleShares[entry.Item] = slices.Clone(shares)
		}
		p.value[entry.Item] = p.priceUsages(scratch)
		for _, u := range scratch {
			p.shares[u.kind][entry.Item] = float32(u.cost)
		}
	}
}

// usage is the share of each of a kind's resources that one copy of an item takes, and what that costs.
type usage struct {
	kind   int
	shares []float64
	cost   float64
}

// usages returns the usage of item i in each kind that holds it. The rules count as further resources.
func (p *packer) usages(i int, rules []Rule, reuse []usage) []usage {
	item, dims := &p.Items[i], p.dims+len(rules)
	usages, store := reuse[:0], make([]float64, 0, len(p.Kinds)*dims)
	for k := range p.Kinds {
		kind := &p.Kinds[k]
		if !kind.Accepts.Has(i) || !kind.Room.Holds(item.Size) {
			continue
		}
		start := len(store)
		for r, amount := range item.Size {
			store = append(store, float64(amount)/float64(max(kind.Room[r], 1)))
		}
		for _, tight := range rules {
			share := 0.0
			for _, rule := range item.Rules {
				if rule.ID == tight.ID && rule.Limit != NoLimit && !rule.waived() {
					share = float64(rule.Weight) / float64(max(rule.Limit, 1))
				}
			}
			store = append(store, share)
		}
		usages = append(usages, usage{kind: k, shares: store[start:len(store):len(store)]})
	}
	return usages
}

// priceUsages sets the cost of each usage at the present weights, and returns the lowest.
func (p *packer) priceUsages(usages []usage) float64 {
	lowest := math.Inf(1)
	for i := range usages {
		u := &usages[i]
		var share float64
		for r, weight := range p.weights[u.kind] {
			share += weight * u.shares[r]
		}
		if u.cost = share * p.Kinds[u.kind].Price; u.cost < lowest {
			lowest = u.cost
		}
	}
	return lowest
}

// addLoads divides an item's copies among the kinds, and adds what they use to the kinds' loads. A higher
// sharpness sends more of them to the cheapest kind. It overwrites the usages' costs.
func (p *packer) addLoads(usages []usage, copies float64, sharpness int, loads []float64) {
	lowest, total := p.priceUsages(usages), 0.0
	for i := range usages {
		// The floor keeps the powers clear of underflow.
		preference := max(lowest/usages[i].cost, 0.1)
		for range sharpness {
			preference *= preference
		}
		usages[i].cost = preference
		total += preference
	}
	for i := range usages {
		u := &usages[i]
		part := copies * u.cost / total
		for r, share := range u.shares {
			loads[u.kind*len(u.shares)+r] += part * share
		}
	}
}

// adjustWeights shifts one kind's weights towards its most loaded resources, by a multiplicative update.
func adjustWeights(weights, loads []float64, rate float64) {
	highest := slices.Max(loads)
	if highest == 0 {
		return
	}
	var total float64
	for r := range weights {
		weights[r] *= math.Exp(rate * (loads[r]/highest - 1))
		total += weights[r]
	}
	for r := range weights {
		weights[r] = max(weights[r]/total, minWeight)
	}
}

// sample returns about maxSampledItems of the items, with counts that keep their total size.
func (p *packer) sample(all []ItemCount) []ItemCount {
	if len(all) <= maxSampledItems {
		return all
	}
	// An item's bulk is its share of all resources. Bulky items are all kept, and the rest are taken at even intervals.
	totals := make([]float64, p.dims)
	for _, entry := range all {
		for r, amount := range p.Items[entry.Item].Size {
			totals[r] += float64(amount) * float64(entry.Count)
		}
	}
	bulks, whole := make([]float64, len(all)), 0.0
	for s, entry := range all {
		for r, amount := range p.Items[entry.Item].Size {
			bulks[s] += float64(amount) * float64(entry.Count) / max(totals[r], 1)
		}
		whole += bulks[s]
	}
	var sample []ItemCount
	stride := whole / maxSampledItems
	carried := stride / 2
	for s, entry := range all {
		if bulks[s] >= stride {
			sample = append(sample, entry)
		} else if carried += bulks[s]; carried >= stride {
			carried -= stride
			sample = append(sample, ItemCount{entry.Item, int(math.Round(float64(entry.Count) * stride / bulks[s]))})
		}
	}
	return sample
}

// tightestRules returns the rules that, alone, call for the most bins.
func (p *packer) tightestRules(all []ItemCount) []Rule {
	bins := map[int]float64{}
	for _, entry := range all {
		for _, rule := range p.Items[entry.Item].Rules {
			if rule.Limit != NoLimit && !rule.waived() {
				bins[rule.ID] += float64(entry.Count*rule.Weight) / float64(max(rule.Limit, 1))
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
