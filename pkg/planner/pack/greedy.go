package pack

import (
	"math"
	"slices"
)

// candidate is the latest fill of a kind. Its yield, in value per dollar, only falls as items run out, so an
// old yield is an upper bound, and a kind is filled again only if that bound could win.
type candidate struct {
	kind     int
	contents []ItemCount
	yield    float64
}

// greedy keeps buying the bin that yields the most value per dollar. It spends the budgets.
func (p *packer) greedy(wanted []ItemCount, kinds []int, budgets []int64) packing {
	items := make([]int, len(wanted))
	for n, entry := range wanted {
		items[n], p.left[entry.Item] = entry.Item, entry.Count
	}
	candidates := make([]candidate, 0, len(kinds))
	for _, k := range kinds {
		candidates = append(candidates, candidate{kind: k, yield: p.highestYield(k, items)})
	}
	var result packing
	for len(items) > 0 && (p.Stopped == nil || !p.Stopped()) {
		best := p.bestCandidate(candidates, items, budgets)
		if best == nil {
			break
		}
		result.batches = append(result.batches, p.buy(best, budgets))
		items = slices.DeleteFunc(items, func(i int) bool { return p.left[i] == 0 })
	}
	for _, i := range items {
		result.leftOut += int64(p.left[i]) * p.Items[i].Size[0]
		p.left[i] = 0
	}
	result.batches = p.mergeTail(result.batches, budgets)
	for _, b := range result.batches {
		result.cost += p.price(b.Kind) * float64(b.times)
	}
	return result
}

// highestYield is what the kind would yield if it could be filled completely with its best item.
func (p *packer) highestYield(k int, items []int) (yield float64) {
	for _, i := range items {
		if share := float64(p.shares[k][i]); p.value[i] > yield*share {
			yield = p.value[i] / share
		}
	}
	p.steps += len(items) / 4
	return yield
}

// bestCandidate returns a valid fill whose yield is within the tolerance of the best, or nil if no kind takes any item.
func (p *packer) bestCandidate(candidates []candidate, items []int, budgets []int64) *candidate {
	var best *candidate
	var remaining float64
	for _, i := range items {
		remaining += p.value[i] * float64(p.left[i])
	}
	for {
		var next *candidate
		for n := range candidates {
			if c := &candidates[n]; c != best && c.yield > 0 && (next == nil || c.yield > next.yield) {
				next = c
			}
		}
		p.steps += len(candidates) / 4
		if next == nil || best != nil && best.yield >= next.yield*(1-p.yieldTolerance) {
			return best
		}
		if !p.stillValid(next, budgets) {
			if highest := min(remaining/p.price(next.kind), p.highestYield(next.kind, items)); highest < next.yield*(1-p.yieldTolerance) {
				next.yield = highest
				continue
			}
			next.contents = p.fill(next.kind, items, budgets)
			next.yield = p.valueOf(next.contents) / p.price(next.kind)
		}
		if next.yield > 0 && (best == nil || next.yield > best.yield) {
			best = next
		}
	}
}

// stillValid reports whether a candidate can still be bought as it is.
func (p *packer) stillValid(c *candidate, budgets []int64) bool {
	var pods int64
	for _, entry := range c.contents {
		if entry.Count > p.left[entry.Item] {
			return false
		}
		pods += p.Items[entry.Item].Size[0] * int64(entry.Count)
	}
	return pods > 0 && Affordable(p.Kinds[c.kind].Draws, budgets, pods)
}

// buy takes the candidate, in the cheapest kind that holds it, as often as items and budgets allow.
func (p *packer) buy(c *candidate, budgets []int64) batch {
	b := batch{Bin: Bin{Kind: c.kind, Contents: c.contents}, load: p.load(c.contents), times: math.MaxInt32}
	if smaller := p.cheapest(b.Contents, b.load, budgets, p.Kinds[c.kind].Price); smaller >= 0 {
		b.Kind = smaller
	}
	for _, entry := range b.Contents {
		b.times = min(b.times, p.left[entry.Item]/entry.Count)
	}
	draws := p.Kinds[b.Kind].Draws
	for _, d := range draws {
		if each := d.PerBin + d.PerPod*b.load[0]; each > 0 {
			b.times = int(min(int64(b.times), budgets[d.Budget]/each))
		}
	}
	Charge(draws, budgets, b.load[0], b.times)
	for _, entry := range b.Contents {
		p.left[entry.Item] -= entry.Count * b.times
	}
	return b
}

// tailLength is how many of the last batches mergeTail pairs up.
const tailLength = 6

// mergeTail joins the last bins where one bin holds two for less. The greedy pass ends with nearly empty ones.
func (p *packer) mergeTail(batches []batch, budgets []int64) []batch {
	for a := len(batches) - 1; a > 0 && a >= len(batches)-tailLength; a-- {
		for b := a - 1; b >= 0 && b >= len(batches)-tailLength; b-- {
			merged, ok := p.merge(&batches[a], &batches[b], budgets)
			if !ok {
				continue
			}
			batches[a].times--
			batches[b].times--
			batches = append(slices.DeleteFunc(batches, func(x batch) bool { return x.times == 0 }), merged)
			a = len(batches)
			break
		}
	}
	return batches
}

// merge returns one bin that holds a bin of each batch for less, if there is one, and then charges it in their place.
func (p *packer) merge(a, b *batch, budgets []int64) (batch, bool) {
	load := p.room
	copy(load, a.load)
	load.Add(b.load, 1)
	Charge(p.Kinds[a.Kind].Draws, budgets, a.load[0], -1)
	Charge(p.Kinds[b.Kind].Draws, budgets, b.load[0], -1)
	under := p.Kinds[a.Kind].Price + p.price(b.Kind)
	if p.cheapest(a.Contents, load, budgets, under) >= 0 {
		contents := joined(a.Contents, b.Contents)
		if k := p.cheapest(contents, load, budgets, under); k >= 0 && p.keepsRules(contents) {
			Charge(p.Kinds[k].Draws, budgets, load[0], 1)
			return batch{Bin: Bin{Kind: k, Contents: contents}, load: slices.Clone(load), times: 1}, true
		}
	}
	Charge(p.Kinds[a.Kind].Draws, budgets, a.load[0], 1)
	Charge(p.Kinds[b.Kind].Draws, budgets, b.load[0], 1)
	return batch{}, false
}

func (p *packer) keepsRules(contents []ItemCount) bool {
	p.counts = p.counts[:0]
	for _, entry := range contents {
		p.counts = p.counts.Add(p.Items[entry.Item].Rules, entry.Count)
	}
	return p.counts.Kept()
}
