package pack

import "slices"

const (
	// shortlistLength is how many items are taken from one look through all of them.
	shortlistLength = 8
	// weightFloor makes a resource that is thought to be free count as it runs out.
	weightFloor = 0.007
	// unrolledDims is the least length of the vectors that shortlist reads. Shorter ones are padded with zeros.
	unrolledDims = 3
)

// filler is the scratch space for filling one bin.
type filler struct {
	// sizes is the items' sizes end to end.
	sizes []float64
	// left is how many copies of each item are still to pack, and taken how many are in the bin.
	left, taken []int
	contents    []ItemCount
	room        Vector
	counts      Counts
	// accepted are the items that the kind takes, and candidates those of them that may still fit.
	accepted, candidates []int
	// free is room as it was when the shortlist was made, and rates what a unit of each resource was charged then.
	rates, free []float64
}

type scored struct {
	item  int
	score float64
}

func newFiller(items []Item, dims int) filler {
	padded := max(dims, unrolledDims)
	f := filler{sizes: make([]float64, len(items)*padded), left: make([]int, len(items)), taken: make([]int, len(items)),
		room: make(Vector, dims), rates: make([]float64, padded), free: make([]float64, padded)}
	for i, item := range items {
		for r, amount := range item.Size {
			f.sizes[i*padded+r] = float64(amount)
		}
	}
	return f
}

// fill loads one bin of the kind with as much value as it can, from the given items. Each resource
// is charged for by how little of it is left, so the choice leans to whatever evens them out.
func (p *packer) fill(k int, items []int, budgets []int64) []ItemCount {
	kind := &p.Kinds[k]
	if !Affordable(kind.Draws, budgets, 1) {
		return nil
	}
	copy(p.room, kind.Room)
	for _, d := range kind.Draws {
		if d.PerPod > 0 {
			p.room[0] = min(p.room[0], (budgets[d.Budget]-d.PerBin)/d.PerPod)
		}
	}
	p.contents, p.counts, p.candidates = p.contents[:0], p.counts[:0], p.candidates[:0]
	for _, i := range items {
		if p.left[i] > 0 && kind.Accepts.Has(i) {
			p.candidates = append(p.candidates, i)
		}
	}
	p.steps += len(items) / 4
	p.accepted = append(p.accepted[:0], p.candidates...)
	var list [shortlistLength]scored
	for {
		shortlist := p.shortlist(k, list[:0])
		if len(shortlist) == 0 {
			break
		}
		p.takeFrom(shortlist)
	}
	p.upgrade()

	contents := make([]ItemCount, 0, len(p.contents))
	for _, entry := range p.contents {
		if n := p.taken[entry.Item]; n > 0 {
			contents = append(contents, ItemCount{entry.Item, n})
			p.taken[entry.Item] = 0
		}
	}
	return contents
}

// shortlist drops the candidates that no longer fit, and returns the best of the rest in order.
func (p *packer) shortlist(k int, best []scored) []scored {
	rates, free := p.rates, p.free
	for r := range p.dims {
		free[r] = float64(p.room[r])
		rates[r] = (p.weights[k][r] + weightFloor) / max(free[r], 1)
	}
	p.steps += len(p.candidates) + 4
	// Nearly every problem has pods, CPU and memory, and few have more, so the first three are not looped over.
	rate0, rate1, rate2, free0, free1, free2 := rates[0], rates[1], rates[2], free[0], free[1], free[2]
	kept, threshold := p.candidates[:0], 0.0
candidates:
	for _, i := range p.candidates {
		size := p.sizes[i*len(rates):][:len(rates)]
		if size[2] > free2 || size[1] > free1 || size[0] > free0 {
			continue
		}
		cost := size[0]*rate0 + size[1]*rate1 + size[2]*rate2
		for r := unrolledDims; r < len(size); r++ {
			if size[r] > free[r] {
				continue candidates
			}
			cost += size[r] * rates[r]
		}
		if p.value[i] > threshold*cost || threshold == 0 {
			if p.taken[i] == p.left[i] || !p.rulesAllow(i) {
				continue
			}
			for n, share := range p.ruleShares[i] {
				cost += share * p.weights[k][p.dims+n]
			}
			if score := p.value[i] / cost; score > threshold || len(best) < cap(best) {
				if best = insertByScore(best, scored{i, score}); len(best) == cap(best) {
					threshold = best[len(best)-1].score
				}
			}
		}
		kept = append(kept, i)
	}
	p.candidates = kept
	return best
}

// rulesAllow reports whether the rules let a copy of the item join the bin.
func (p *packer) rulesAllow(i int) bool {
	return len(p.counts) == 0 || len(p.Items[i].Rules) == 0 || p.counts.Copies(p.Items[i].Rules) > 0
}

// insertByScore inserts an entry into a list in order of score, dropping the last if the list is full.
func insertByScore(list []scored, entry scored) []scored {
	if len(list) < cap(list) {
		list = append(list, entry)
	}
	at := len(list) - 1
	for ; at > 0 && list[at-1].score < entry.score; at-- {
		list[at] = list[at-1]
	}
	list[at] = entry
	return list
}

// takeFrom adds items until some resource is down to its roomKept. The rates are stale by then.
func (p *packer) takeFrom(shortlist []scored) {
	for n, next := range shortlist {
		item := &p.Items[next.item]
		copies := p.left[next.item] - p.taken[next.item]
		for r, amount := range item.Size {
			if amount > 0 {
				copies = min(copies, int((float64(p.room[r])-p.roomKept*p.free[r])/float64(amount)))
			}
		}
		if copies <= 0 {
			if n > 0 {
				return
			}
			copies = 1
		}
		if len(item.Rules) > 0 {
			copies = min(copies, p.counts.Copies(item.Rules))
		}
		if copies > 0 {
			p.take(next.item, copies)
		}
	}
}

func (p *packer) take(i, copies int) {
	if p.taken[i] == 0 {
		p.contents = append(p.contents, ItemCount{Item: i})
	}
	p.taken[i] += copies
	p.room.Add(p.Items[i].Size, -copies)
	p.counts = p.counts.Add(p.Items[i].Rules, copies)
	p.steps += 4
}

// maxUpgrades is how many of the items that were taken last upgrade tries to replace.
const maxUpgrades = 4

// upgrade uses up the room that the greedy fill leaves, by replacing single copies with more valuable ones.
func (p *packer) upgrade() {
	for at, tried := len(p.contents)-1, 0; at >= 0 && tried < maxUpgrades; at, tried = at-1, tried+1 {
		out := p.contents[at].Item
		if p.taken[out] == 0 {
			continue
		}
		p.room.Add(p.Items[out].Size, 1)
		p.taken[out]--
		p.removeWeights(p.Items[out].Rules)
		in, value := out, p.value[out]
		for _, i := range p.accepted {
			if p.value[i] > value && p.room.Holds(p.Items[i].Size) && p.taken[i] < p.left[i] && p.rulesAllow(i) {
				in, value = i, p.value[i]
			}
		}
		p.steps += len(p.accepted) / 2
		p.take(in, 1)
	}
}

// removeWeights takes one copy's weights off the bin's counts. Its limits stay, which errs on the safe side.
func (p *packer) removeWeights(rules []Rule) {
	for _, rule := range rules {
		at, _ := p.counts.find(rule.ID)
		p.counts[at].Weight -= rule.Weight
	}
}

func (p *packer) load(contents []ItemCount) Vector {
	load := make(Vector, p.dims)
	for _, entry := range contents {
		load.Add(p.Items[entry.Item].Size, entry.Count)
	}
	return load
}

// joined returns the contents of two bins as those of one.
func joined(a, b []ItemCount) []ItemCount {
	contents := slices.Concat(a, b)
	slices.SortFunc(contents, func(x, y ItemCount) int { return x.Item - y.Item })
	merged := contents[:0]
	for _, entry := range contents {
		if last := len(merged) - 1; last >= 0 && merged[last].Item == entry.Item {
			merged[last].Count += entry.Count
		} else {
			merged = append(merged, entry)
		}
	}
	return merged
}
