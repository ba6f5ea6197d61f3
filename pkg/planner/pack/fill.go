package pack

import "slices"

const (
	// shortlistLength is how many items are taken from one look through all of them.
	shortlistLength = 8
	// weightFloor makes a resource that is thought to be free count as it runs out.
	weightFloor = 0.007
)

// filler is the scratch space for filling one bin.
type filler struct {
	// sizes is the items' sizes end to end.
	sizes []float64
	// left is how many copies of each item are still to pack, and taken how many are in the bin.
	left, taken []int
	lots        []Lot
	room        Vector
	tally       Counts
	candidates  []int
	rates, free []float64
}

type scored struct {
	item  int
	score float64
}

func newFiller(items []Item, dims int) filler {
	f := filler{left: make([]int, len(items)), taken: make([]int, len(items)),
		room: make(Vector, dims), rates: make([]float64, dims), free: make([]float64, dims)}
	for _, item := range items {
		for _, amount := range item.Size {
			f.sizes = append(f.sizes, float64(amount))
		}
	}
	return f
}

// fill loads one bin of the kind with as much value as it can, from the given items. Each resource
// is charged for by how little of it is left, so the choice leans to whatever evens them out.
func (p *packer) fill(k int, items []int, budgets []int64) []Lot {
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
	p.lots, p.tally, p.candidates = p.lots[:0], p.tally[:0], p.candidates[:0]
	for _, i := range items {
		if p.left[i] > 0 && kind.Accepts.Has(i) {
			p.candidates = append(p.candidates, i)
		}
	}
	p.steps += len(items) / 4
	var list [shortlistLength]scored
	for {
		shortlist := p.shortlist(k, list[:0])
		if len(shortlist) == 0 {
			break
		}
		p.takeFrom(shortlist)
	}
	p.upgrade(kind, items)

	lots := make([]Lot, 0, len(p.lots))
	for _, lot := range p.lots {
		if n := p.taken[lot.Item]; n > 0 {
			lots = append(lots, Lot{lot.Item, n})
			p.taken[lot.Item] = 0
		}
	}
	return lots
}

// shortlist drops the candidates that no longer fit, and returns the best of the rest in order.
func (p *packer) shortlist(k int, best []scored) []scored {
	rates, free := p.rates, p.free[:len(p.rates)]
	for r := range rates {
		free[r] = float64(p.room[r])
		rates[r] = (p.weights[k][r] + weightFloor) / max(free[r], 1)
	}
	p.steps += len(p.candidates) + 4
	kept := p.candidates[:0]
candidates:
	for _, i := range p.candidates {
		var cost float64
		for r, amount := range p.sizes[i*len(rates):][:len(rates)] {
			if amount > free[r] {
				continue candidates
			}
			cost += amount * rates[r]
		}
		if p.taken[i] == p.left[i] {
			continue
		}
		for n, share := range p.ruleShares[i] {
			cost += share * p.weights[k][len(rates)+n]
		}
		if len(best) == cap(best) && p.value[i] <= best[len(best)-1].score*cost {
			kept = append(kept, i)
			continue
		}
		if len(p.tally) > 0 && p.tally.Copies(p.Items[i].Rules) == 0 {
			continue
		}
		kept = append(kept, i)
		best = rank(best, scored{i, p.value[i] / cost})
	}
	p.candidates = kept
	return best
}

// rank inserts an entry into a list in order of score, dropping the last if the list is full.
func rank(list []scored, entry scored) []scored {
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

// takeFrom adds items until about a quarter of what is left of some resource has gone. The rates
// are stale by then.
func (p *packer) takeFrom(shortlist []scored) {
	for n, entry := range shortlist {
		item := &p.Items[entry.item]
		copies := p.left[entry.item] - p.taken[entry.item]
		for r, amount := range item.Size {
			if amount > 0 {
				copies = min(copies, int((float64(p.room[r])-0.75*p.free[r])/float64(amount)))
			}
		}
		if copies <= 0 {
			if n > 0 {
				return
			}
			copies = 1
		}
		if len(item.Rules) > 0 {
			copies = min(copies, p.tally.Copies(item.Rules))
		}
		if copies > 0 {
			p.take(entry.item, copies)
		}
	}
}

func (p *packer) take(i, copies int) {
	if p.taken[i] == 0 {
		p.lots = append(p.lots, Lot{Item: i})
	}
	p.taken[i] += copies
	p.room.Add(p.Items[i].Size, -copies)
	p.tally = p.tally.Add(p.Items[i].Rules, copies)
	p.steps += 4
}

// mostUpgraded is how many of the last lots upgrade looks at.
const mostUpgraded = 4

// upgrade uses up the gap that greed leaves, by trading single items for more valuable ones.
func (p *packer) upgrade(kind *Kind, items []int) {
	for at, tried := len(p.lots)-1, 0; at >= 0 && tried < mostUpgraded; at, tried = at-1, tried+1 {
		out := p.lots[at].Item
		if p.taken[out] == 0 {
			continue
		}
		p.room.Add(p.Items[out].Size, 1)
		p.taken[out]--
		p.retally(p.Items[out].Rules)
		in := out
		for _, i := range items {
			if p.value[i] > p.value[in] && p.room.Holds(p.Items[i].Size) && p.taken[i] < p.left[i] &&
				kind.Accepts.Has(i) && p.tally.Copies(p.Items[i].Rules) > 0 {
				in = i
			}
		}
		p.steps += len(items) / 2
		p.take(in, 1)
	}
}

// retally takes one copy's weight off. Its limits stay, which errs on the safe side.
func (p *packer) retally(rules []Rule) {
	for _, rule := range rules {
		at, _ := p.tally.find(rule.ID)
		p.tally[at].Weight -= rule.Weight
	}
}

func (p *packer) load(lots []Lot) Vector {
	load := make(Vector, p.dims)
	for _, lot := range lots {
		load.Add(p.Items[lot.Item].Size, lot.Count)
	}
	return load
}

// joined returns the lots of two bins as those of one.
func joined(a, b []Lot) []Lot {
	lots := slices.Concat(a, b)
	slices.SortFunc(lots, func(x, y Lot) int { return x.Item - y.Item })
	merged := lots[:0]
	for _, lot := range lots {
		if last := len(merged) - 1; last >= 0 && merged[last].Item == lot.Item {
			merged[last].Count += lot.Count
		} else {
			merged = append(merged, lot)
		}
	}
	return merged
}
