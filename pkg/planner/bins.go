package planner

import (
	"cmp"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// bin is a node to buy.
type bin struct {
	launch   *launch
	tier     tier
	ambition ambition
	// room is what is left of capacity.
	capacity, room pack.Vector
	draws          []pack.Draw
	lots           []lot
	tally          pack.Counts
}

// lot is copies of a parcel.
type lot struct {
	parcel *parcel
	count  int
}

func (b *bin) load() pack.Vector {
	load := slices.Clone(b.capacity)
	load.Add(b.room, -1)
	return load
}

// sites returns those on which all of the bin's pods may run.
func (b *bin) sites() bitset.Set {
	sites := b.lots[0].parcel.sites
	for _, l := range b.lots[1:] {
		if !l.parcel.sites.Covers(sites) {
			sites = sites.And(l.parcel.sites)
		}
	}
	return sites
}

// welcomes reports whether the parcel can use the bin's launch. If the bin was sized for variety,
// the parcel must not narrow its choices either.
func (b *bin) welcomes(p *parcel) bool {
	return p.sites.Has(b.launch.site.id) && (len(b.ambition.varieties(b.launch.site.pool, b.tier.capacityType)) == 0 ||
		len(b.lots) == 0 || p.sites.Covers(b.sites()))
}

// spare is how many more copies of the parcel the bin takes.
func (p *purchase) spare(b *bin, parcel *parcel) int {
	copies := b.room.Copies(parcel.size)
	if copies == 0 || !b.welcomes(parcel) {
		return 0
	}
	for _, d := range b.draws {
		if d.PerPod > 0 {
			copies = min(copies, int(p.left[d.Budget]/(d.PerPod*parcel.size[0])))
		}
	}
	return min(copies, b.tally.Copies(parcel.rules))
}

// put moves unpacked copies of a parcel into a bin or, for a negative count, back out.
func (p *purchase) put(b *bin, parcel *parcel, count int) {
	at := len(b.lots) - 1
	for at >= 0 && b.lots[at].parcel != parcel {
		at--
	}
	if at < 0 {
		at, b.lots = len(b.lots), append(b.lots, lot{parcel: parcel})
	}
	b.room.Add(parcel.size, -count)
	if b.lots[at].count += count; b.lots[at].count == 0 {
		b.lots = slices.Delete(b.lots, at, at+1)
	}
	if count > 0 {
		b.tally = b.tally.Add(parcel.rules, count)
	} else if len(parcel.rules) > 0 {
		b.tally = b.tally[:0]
		for _, l := range b.lots {
			b.tally = b.tally.Add(l.parcel.rules, l.count)
		}
	}
	for _, d := range b.draws {
		p.left[d.Budget] -= d.PerPod * parcel.size[0] * int64(count)
	}
	if p.unpacked[parcel] -= count; p.unpacked[parcel] == 0 {
		delete(p.unpacked, parcel)
	}
}

// topUp puts unpacked parcels in the bins' spare room, and reports whether any went in.
func (p *purchase) topUp(parcels []*parcel, bins []*bin) (some bool) {
	for _, parcel := range parcels {
		for n, left := 0, p.unpacked[parcel]; left > 0 && n < len(bins); n++ {
			if copies := min(left, p.spare(bins[n], parcel)); copies > 0 {
				p.put(bins[n], parcel, copies)
				left, some = left-copies, true
			}
		}
	}
	return some
}

// absorb drops each bin whose pods all fit in the spare room of the others. The packer sees one
// tier at a time, so it misses these.
func (p *purchase) absorb() {
	if !slices.ContainsFunc(p.bins, func(b *bin) bool { return b.tier != p.bins[0].tier }) {
		return
	}
	bins := slices.Clone(p.bins)
	slices.SortStableFunc(bins, func(a, b *bin) int { return cmp.Compare(a.launch.Price, b.launch.Price) })
	for _, b := range bins {
		if p.empty(b) {
			pack.Charge(b.draws, p.left, 0, -1)
			p.bins = slices.DeleteFunc(p.bins, func(other *bin) bool { return other == b })
		}
	}
}

func (p *purchase) empty(from *bin) bool {
	type transfer struct {
		lot
		to *bin
	}
	var made []transfer
	for _, l := range slices.Clone(from.lots) {
		for _, to := range p.bins {
			// Only towards a lesser tier: every node keeps the pods that it was bought for.
			if l.count == 0 || to.tier.compare(from.tier) <= 0 {
				continue
			}
			if copies := min(l.count, p.spare(to, l.parcel)); copies > 0 {
				p.move(l.parcel, from, to, copies)
				made, l.count = append(made, transfer{lot{l.parcel, copies}, to}), l.count-copies
			}
		}
		if l.count > 0 {
			for _, t := range made {
				p.move(t.parcel, t.to, from, t.count)
			}
			return false
		}
	}
	return true
}

func (p *purchase) move(parcel *parcel, from, to *bin, copies int) {
	p.put(from, parcel, -copies)
	p.put(to, parcel, copies)
}

func (p *purchase) cost() (cost float64) {
	for _, b := range p.bins {
		cost += b.launch.Price
	}
	return cost
}
