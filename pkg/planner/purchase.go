package planner

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// purchase packs an assignment's parcels into new nodes, tier by tier.
type purchase struct {
	*assignment
	bins []*bin
	// left is what remains of the solver's budgets.
	left []int64
	// unpacked is the copies of each parcel that are in no bin.
	unpacked map[*parcel]int
	hasty    bool
	// overflow counts the pods that a limit or a stock has sent to a lesser tier than their best.
	overflow map[*demand]int
	// order lists the bins in the order in which their zones were chosen.
	order []int
}

// item is parcels that the packer cannot tell apart.
type item struct {
	*parcel
	parcels []*parcel
	count   int
}

func (a *assignment) purchase(hasty bool) *purchase {
	p := a.purchaseInWaves([][]*parcel{a.parcels}, hasty)
	if len(p.unpacked) > 0 {
		// There is not enough to go round, so the higher priorities buy first.
		byPriority := map[int64][]*parcel{}
		for _, parcel := range a.parcels {
			byPriority[-parcel.rank] = append(byPriority[-parcel.rank], parcel)
		}
		var waves [][]*parcel
		for _, key := range slices.Sorted(maps.Keys(byPriority)) {
			waves = append(waves, byPriority[key])
		}
		if len(waves) > 1 {
			p = a.purchaseByPriority(waves, hasty)
		}
	}
	p.absorb()
	return p
}

// purchaseByPriority packs together as many of the leading waves as can be had whole, since pods
// packed together use a limit better, and the rest one after another.
func (a *assignment) purchaseByPriority(waves [][]*parcel, hasty bool) *purchase {
	whole, short := 0, len(waves)
	for whole+1 < short {
		middle := (whole + short) / 2
		if len(a.purchaseInWaves([][]*parcel{slices.Concat(waves[:middle]...)}, true).unpacked) == 0 {
			whole = middle
		} else {
			short = middle
		}
	}
	return a.purchaseInWaves(append([][]*parcel{slices.Concat(waves[:whole]...)}, waves[whole:]...), hasty)
}

func (a *assignment) purchaseInWaves(waves [][]*parcel, hasty bool) *purchase {
	p := &purchase{assignment: a, left: slices.Clone(a.budgets), unpacked: map[*parcel]int{}, overflow: map[*demand]int{}, hasty: hasty}
	last := minValuesOnly
	if a.in.RelaxMinValues {
		last = noVariety
	}
	for _, wave := range waves {
		for _, parcel := range wave {
			p.unpacked[parcel] = parcel.copies
		}
		for _, t := range p.tiers(wave) {
			for am := minValuesAndSpotTypes; am <= last; am++ {
				if p.stopped() || !p.packTier(wave, t, am) {
					break
				}
			}
		}
		p.topUp(wave, p.bins)
	}
	return p
}

// tiers lists, best first, those that the parcels might use.
func (p *purchase) tiers(parcels []*parcel) []tier {
	var tiers []tier
	if len(parcels) == 0 {
		return nil
	}
	for _, at := range p.sites {
		for i := range at.shelves {
			for _, lastResort := range []bool{false, true} {
				if t := (tier{at.pool.weight, lastResort, at.shelves[i].capacityType}); !slices.Contains(tiers, t) {
					tiers = append(tiers, t)
				}
			}
		}
	}
	slices.SortFunc(tiers, tier.compare)
	return tiers
}

// packTier buys what the tier offers for the parcels, and reports whether some that it could hold are left.
func (p *purchase) packTier(parcels []*parcel, t tier, am ambition) bool {
	if t.lastResort || t.capacityType == offering.Reserved {
		return p.packShelves(parcels, t, am, func(*shelf) bool { return true })
	}
	// Nodes bought for their accelerators come first, since they have room to spare for other pods.
	accelerated := p.packShelves(parcels, t, am, func(sh *shelf) bool { return len(sh.accelerators) > 0 })
	return p.packShelves(parcels, t, am, func(sh *shelf) bool { return len(sh.accelerators) == 0 }) || accelerated
}

func (p *purchase) packShelves(parcels []*parcel, t tier, am ambition, include func(*shelf) bool) bool {
	var items []*item
	var aisles []aisle
	for _, at := range p.sites {
		for n := range at.shelves {
			sh := &at.shelves[n]
			if at.pool.weight != t.weight || sh.capacityType != t.capacityType || !include(sh) {
				continue
			}
			if items == nil {
				items = p.itemsOf(parcels)
			}
			accepts := bitset.New(len(items))
			for i, it := range items {
				if it.sites.Has(at.id) && sh.tierFor(it.size, p.dims) == t && sh.holds(it.size) {
					accepts.Add(i)
				}
			}
			if !accepts.Empty() {
				aisles = append(aisles, aisle{sh, accepts})
			}
		}
	}
	if len(aisles) == 0 {
		return false
	}
	// Room that is paid for comes before a lesser tier's.
	if p.topUp(parcels, p.bins) {
		return p.packShelves(parcels, t, am, include)
	}
	markets, parts := separate(aisles, len(items)), 1
	if p.methods != nil {
		// Binding replicas to zones has cut one problem into several, which are to take no longer.
		parts = min(len(markets), BalancedZones)
	}
	for _, market := range markets {
		p.packMarket(market, items, t, am, parts)
	}
	return len(p.unpacked) > 0
}

func (p *purchase) itemsOf(parcels []*parcel) []*item {
	var items []*item
	known := map[string]*item{}
	var id []byte
	for _, parcel := range parcels {
		if p.unpacked[parcel] == 0 {
			continue
		}
		id = parcel.sites.AppendKey(id[:0])
		for _, amount := range parcel.size {
			id = binary.AppendVarint(id, amount)
		}
		for _, rule := range parcel.rules {
			id = binary.AppendVarint(binary.AppendVarint(binary.AppendVarint(id, int64(rule.ID)), int64(rule.Weight)), int64(rule.Limit))
		}
		it := known[string(id)]
		if it == nil {
			it = &item{parcel: parcel}
			known[string(id)], items = it, append(items, it)
		}
		it.parcels, it.count = append(it.parcels, parcel), it.count+p.unpacked[parcel]
	}
	return items
}

// separate splits the aisles into sets that share no item, since small problems pack faster.
func separate(aisles []aisle, items int) [][]aisle {
	parent := make([]int, len(aisles))
	root := func(n int) int {
		for parent[n] != n {
			parent[n] = parent[parent[n]]
			n = parent[n]
		}
		return n
	}
	firstAisle := slices.Repeat([]int{-1}, items)
	for n, in := range aisles {
		parent[n] = n
		for i := range in.accepts.All() {
			if firstAisle[i] < 0 {
				firstAisle[i] = n
			}
			a, b := root(n), root(firstAisle[i])
			parent[max(a, b)] = min(a, b)
		}
	}
	markets := make([][]aisle, len(aisles))
	for n, in := range aisles {
		markets[root(n)] = append(markets[root(n)], in)
	}
	return slices.DeleteFunc(markets, func(market []aisle) bool { return market == nil })
}

func (p *purchase) packMarket(aisles []aisle, all []*item, t tier, am ambition, parts int) {
	var items []*item
	var origins []int
	for i, it := range all {
		if slices.ContainsFunc(aisles, func(in aisle) bool { return in.accepts.Has(i) }) {
			items, origins = append(items, it), append(origins, i)
		}
	}
	for n, in := range aisles {
		aisles[n].accepts = bitset.New(len(items))
		for i, origin := range origins {
			if in.accepts.Has(origin) {
				aisles[n].accepts.Add(i)
			}
		}
	}
	kinds := p.kindsFor(aisles, items, am, p.left)
	problem := pack.Problem{Budgets: p.left, Hasty: p.hasty, Parts: parts, ExtraSteps: p.extraSteps, Stopped: p.stopped}
	for _, it := range items {
		problem.Items = append(problem.Items, pack.Item{Size: it.size, Count: it.count, Rules: it.rules})
	}
	for _, k := range kinds {
		problem.Kinds = append(problem.Kinds, k.Kind)
	}
	seats := make([][]seat, len(items))
	first := len(p.bins)
	for _, packed := range pack.Pack(problem) {
		k := kinds[packed.Kind]
		b := &bin{launch: k.launch, tier: t, ambition: am, room: slices.Clone(k.Room), draws: k.Draws, capacity: k.Room}
		for _, lot := range packed.Lots {
			seats[lot.Item] = append(seats[lot.Item], seat{bin: b, count: lot.Count})
		}
		p.bins = append(p.bins, b)
	}
	for i, it := range items {
		if p.replicas != nil && len(p.budgets) > 0 && p.zonesOnSale(it.sites, it.size).tier != t {
			for _, s := range seats[i] {
				p.overflow[it.lead] += s.count
			}
		}
		p.deal(it, seats[i])
	}
	for _, b := range p.bins[first:] {
		pack.Charge(b.draws, p.left, 0, 1)
	}
}

// seat is room for copies of an item in a bin.
type seat struct {
	bin   *bin
	count int
	// turn is when, from 0 to 1, the seat is dealt to.
	turn float64
}

// deal hands an item's seats to its parcels like cards, so that each is spread over all the bins.
func (p *purchase) deal(it *item, seats []seat) {
	if len(it.parcels) == 1 {
		for _, s := range seats {
			p.put(s.bin, it.parcel, s.count)
		}
		return
	}
	var singles []seat
	for _, s := range seats {
		for n := range s.count {
			singles = append(singles, seat{bin: s.bin, turn: (float64(n) + 0.5) / float64(s.count)})
		}
	}
	slices.SortStableFunc(singles, func(a, b seat) int { return cmp.Compare(a.turn, b.turn) })
	for _, parcel := range it.parcels {
		n := min(p.unpacked[parcel], len(singles))
		for _, s := range singles[:n] {
			p.put(s.bin, parcel, 1)
		}
		singles = singles[n:]
	}
}
