package planner

import (
	"cmp"
	"math"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// The first carefulPods of a set that go on hosts each take the best of hostsCompared. The rest go on the fullest.
const carefulPods, hostsCompared = 16, 64

// methodOf returns how the assignment spreads a demand's pods.
func (a *assignment) methodOf(d *demand) method {
	if a.methods == nil || !d.replica {
		return unspread
	}
	m := a.methods[d.component]
	if m == formerOnly && (d.set == nil || d.set.former == OneNode) {
		return hostsOnly
	}
	return m
}

// goalOf is the extent for which the method would buy a node.
func (m method) goalOf(set *replicaSet) Extent {
	switch {
	case set == nil || m >= hostsOnly:
		return OneNode
	case m == formerOnly:
		return set.former
	}
	return SeveralZones
}

// spreadOverHosts chooses among the cell's hosts, from the first that fits, the one that spreads the pod's set best.
// It returns no host if the pod is the set's last and needs a new node to be apart from the others.
func (a *assignment) spreadOverHosts(st *stance, c *cell, first *host) choice {
	set, m := st.set, a.methodOf(st.demand)
	if set == nil || m == unspread || first.pool != nil && !first.pool.spreads {
		return choice{cell: c, host: first}
	}
	count := a.onHosts.sets[set.index]
	last := count.pods == set.pods-1 && count.extent < SeveralZones
	if !last && count.pods-a.replicas.running.sets[set.index].pods >= carefulPods {
		if count.extent == SeveralZones {
			return choice{cell: c, host: first}
		}
		return choice{cell: c, host: first, most: max(set.pods-count.pods-1, 1)}
	}
	zones := a.onHosts.ofSet(set)
	crowding := func(h *host) [2]int {
		on := setOnHost{set.index, h.index}
		return [2]int{zones[h.site.zone], a.replicas.onHost[on] + a.addedToHost[on]}
	}
	best, least, compared := first, crowding(first), 0
	for _, h := range c.hosts[c.full:] {
		if least == [2]int{} || !last && compared == hostsCompared {
			break
		}
		if a.rooms[h.index].Copies(st.size) > 0 && a.tallies[h.index].Copies(st.rules) > 0 && a.accompanied(st, a.tallies[h.index]) {
			compared++
			if own := crowding(h); slices.Compare(own[:], least[:]) < 0 {
				best, least = h, own
			}
		}
	}
	if reached := count.with(best.index, best.site.zone); last && reached < m.goalOf(set) && len(st.near) == 0 {
		sale := a.zonesOnSale(c.sites, st.size)
		if len(sale.zones) > 0 && (reached == OneNode || slices.ContainsFunc(sale.zones, func(zone int) bool { return zone != count.zone })) {
			return choice{cell: c}
		}
	}
	return choice{cell: c, host: best, most: 1}
}

// countOnHost records replicas that the assignment has put on a host.
func (a *assignment) countOnHost(d *demand, h *host, pods int) {
	if a.replicas == nil || !d.replica {
		return
	}
	if a.onHosts.add(d.set, h.pool, h.index, h.site.zone, pods); d.set != nil {
		a.addedToHost[setOnHost{d.set.index, h.index}] += pods
	}
}

// sale is where a pod can be bought for in the best tier that holds it.
type sale struct {
	tier tier
	// pool is the first of the tier's pools that spreads by default. Without one, there are no zones.
	pool  *pool
	zones []int
}

func (s *solver) zonesOnSale(sites bitset.Set, size pack.Vector) (best sale) {
	found := false
	for n := range sites.All() {
		at := s.sites[n]
		for i := range at.shelves {
			if !at.shelves[i].holds(size) {
				continue
			}
			t := at.shelves[i].tierFor(size, s.dims)
			if !found || t.compare(best.tier) < 0 {
				best, found = sale{tier: t}, true
			}
			if t == best.tier && at.pool.spreads && !slices.Contains(best.zones, at.zone) {
				best.pool, best.zones = cmp.Or(best.pool, at.pool), append(best.zones, at.zone)
			}
		}
	}
	return best
}

// zoning cuts an assignment's parcels of replicas into pieces that are each bound to a zone.
type zoning struct {
	*assignment
	// counts has the replicas whose zone is settled. A piece counts as a node of its own.
	counts *replicaCounts
	// markets has what is asked of each pool in each tier, and totals each pool's replicas once all are placed.
	markets map[marketID]*market
	totals  map[*pool]int
	// apart is, by set, how many pieces have been kept apart from the set's other pods without a zone.
	apart []int
}

type marketID struct {
	pool *pool
	tier tier
}

type market struct {
	load pack.Vector
	// ranks has each zone's place, the cheapest and then the emptiest first.
	ranks []int
}

// piece is copies of a parcel with narrower sites, or a further rule.
type piece struct {
	sites  bitset.Set
	rule   []pack.Rule
	copies int
}

// splitByZone binds replicas that need new nodes to zones. It narrows only what their own constraints leave open.
func (a *assignment) splitByZone() {
	z := &zoning{assignment: a, counts: a.onHosts.clone(), markets: map[marketID]*market{}, totals: map[*pool]int{}, apart: make([]int, len(a.replicas.sets))}
	sales := map[*parcel]sale{}
	for _, p := range a.parcels {
		if !p.lead.replica {
			continue
		}
		on := a.zonesOnSale(p.sites, p.size)
		if len(on.zones) == 0 {
			continue
		}
		id := marketID{on.pool, on.tier}
		if z.markets[id] == nil {
			z.markets[id] = &market{load: make(pack.Vector, len(a.dims))}
		}
		if _, known := z.totals[on.pool]; !known {
			z.totals[on.pool] = sum(a.onHosts.ofPool(on.pool))
		}
		z.markets[id].load.Add(p.size, p.copies)
		if z.totals[on.pool] += p.copies; len(on.zones) == 1 {
			z.counts.add(p.lead.set, on.pool, -1, on.zones[0], p.copies)
		}
		if !p.bundled && a.methodOf(p.lead) < hostsOnly {
			sales[p] = on
		}
	}
	if a.stopped() {
		return
	}
	splitting := slices.DeleteFunc(slices.Clone(a.parcels), func(p *parcel) bool { return sales[p].pool == nil })
	pieces := map[*parcel][]piece{}
	for _, p := range splitting {
		pieces[p] = z.split(p, sales[p])
	}
	// The parcels are roughly in order of size, the largest first.
	for _, p := range slices.Backward(splitting) {
		if z.methodOf(p.lead) == quarters && len(sales[p].zones) >= BalancedZones {
			z.fillQuarters(p, sales[p], pieces[p])
		}
	}
	parts := map[*parcel][]*parcel{}
	var parcels []*parcel
	for _, p := range a.parcels {
		if pieces[p] == nil {
			parcels = append(parcels, p)
			continue
		}
		parts[p] = p.cut(pieces[p])
		parcels = append(parcels, parts[p]...)
	}
	a.parcels, a.steps = parcels, stepsInto(a.steps, parts)
}

// cut returns a parcel for each piece that has copies, and one for the copies that are in none.
func (p *parcel) cut(pieces []piece) (parts []*parcel) {
	rest := p.copies
	for _, one := range pieces {
		if one.copies > 0 {
			part := *p
			if part.sites, part.unsplit, part.copies = one.sites, p.sites, one.copies; one.rule != nil {
				part.rules = slices.Clone(p.rules).Add(one.rule, 1)
			}
			parts, rest = append(parts, &part), rest-one.copies
		}
	}
	if p.copies = rest; rest > 0 {
		parts = append(parts, p)
	}
	return parts
}

// stepsInto sends the pods of each step into the pieces of its parcel, in order.
func stepsInto(steps []step, pieces map[*parcel][]*parcel) []step {
	result, filled := make([]step, 0, len(steps)), map[*parcel]int{}
	for _, s := range steps {
		if pieces[s.parcel] == nil {
			result = append(result, s)
			continue
		}
		for _, part := range pieces[s.parcel] {
			if count := min(s.count, part.copies-filled[part]); count > 0 {
				result = append(result, step{demand: s.demand, parcel: part, count: count})
				filled[part], s.count = filled[part]+count, s.count-count
			}
		}
	}
	return result
}

func (z *zoning) split(p *parcel, on sale) []piece {
	m := z.methodOf(p.lead)
	if len(on.zones) == 1 || m.goalOf(p.lead.set) == OneZone {
		return z.splitOverNodes(p, m)
	}
	ranks := z.ranksIn(marketID{on.pool, on.tier})
	slices.SortFunc(on.zones, func(x, y int) int { return ranks[x] - ranks[y] })
	switch set := p.lead.set; m {
	case threeZones:
		return z.deal(p, on, 3, func() bool { return true })
	case twoZones:
		return z.deal(p, on, 2, func() bool { return true })
	case quarters:
		return z.deal(p, on, 3, func() bool { return set != nil && z.counts.sets[set.index].extent < SeveralZones })
	}
	return z.splitOffTwo(p, on)
}

// deal gives each copy in turn to the zone, of the first few, that has the fewest of its set. It uses a
// further zone only to keep the set out of a single one, or the others under their ceiling. There is a piece for each zone on sale.
func (z *zoning) deal(p *parcel, on sale, few int, goOn func() bool) []piece {
	set, loads, ceiling := p.lead.set, z.counts.ofPool(on.pool), math.MaxInt
	if on.pool.balances() {
		ceiling = ZoneCeiling(z.totals[on.pool])
	}
	own := make([]int, len(loads))
	if set != nil {
		own = z.counts.ofSet(set)
	}
	gathers := func(zone int) bool { return set != nil && own[zone] == set.pods-1 }
	pieces := make([]piece, len(on.zones))
	for dealt := 0; dealt < p.copies && goOn(); dealt++ {
		best := 0
		for n, zone := range on.zones {
			other := on.zones[best]
			if cmp.Or(compare.Bools(gathers(zone), gathers(other)), compare.Bools(loads[zone] >= ceiling, loads[other] >= ceiling),
				compare.Bools(n >= few, best >= few), own[zone]-own[other], loads[zone]-loads[other]) < 0 {
				best = n
			}
		}
		z.bind(p, on, pieces, best)
	}
	return pieces
}

// bind adds a copy to the piece for the nth zone on sale.
func (z *zoning) bind(p *parcel, on sale, pieces []piece, n int) {
	if z.counts.add(p.lead.set, on.pool, -1, on.zones[n], 1); pieces[n].copies == 0 {
		pieces[n].sites = p.sites.And(z.replicas.zoneSites[on.zones[n]])
	}
	pieces[n].copies++
}

// fillQuarters binds further copies to the first three zones, the dearest first, until each has its quarter.
func (z *zoning) fillQuarters(p *parcel, on sale, pieces []piece) {
	left, total := p.copies, z.totals[on.pool]
	for _, one := range pieces {
		left -= one.copies
	}
	for n := BalancedZones - 1; n >= 0; n-- {
		for ; left > 0 && 2*z.counts.ofPool(on.pool)[on.zones[n]] < total-ZoneCeiling(total); left-- {
			z.bind(p, on, pieces, n)
		}
	}
}

// splitOffTwo binds the set's first pod to the best zone, unless one has a zone already, and keeps its next out of that zone.
func (z *zoning) splitOffTwo(p *parcel, on sale) (pieces []piece) {
	set := p.lead.set
	if set == nil || z.counts.sets[set.index].extent == SeveralZones || z.apart[set.index] > 0 {
		return nil
	}
	if z.counts.sets[set.index].pods == 0 {
		z.counts.add(set, on.pool, -1, on.zones[0], 1)
		pieces = append(pieces, piece{sites: p.sites.And(z.replicas.zoneSites[on.zones[0]]), copies: 1})
	}
	if len(pieces) < p.copies {
		z.apart[set.index]++
		taken := z.counts.sets[set.index].zone
		pieces = append(pieces, piece{copies: 1, sites: p.sites.Where(func(at int) bool {
			return z.sites[at].zone != taken && slices.Contains(on.zones, z.sites[at].zone)
		})})
	}
	return pieces
}

// splitOverNodes keeps a set that has one zone off a single node. Its pods are put in two classes that never
// share a node. All sets use the same two, so that the packer still sees equal pods of different sets as one item.
func (z *zoning) splitOverNodes(p *parcel, m method) []piece {
	set := p.lead.set
	// A new node is apart from every host.
	if set == nil || z.onHosts.sets[set.index].pods > 0 || z.counts.sets[set.index].extent == SeveralZones {
		return nil
	}
	id := len(z.counters)
	pieces := []piece{{sites: p.sites, rule: []pack.Rule{{ID: id, Weight: 1, Limit: pack.NoLimit}}}, {sites: p.sites, rule: []pack.Rule{{ID: id}}}}
	for range p.copies {
		if m >= quarters && z.apart[set.index] >= len(pieces) {
			break
		}
		pieces[(set.index+z.apart[set.index])%len(pieces)].copies++
		z.apart[set.index]++
	}
	return pieces
}

// ranksIn orders the zones by what half of the market's load would cost there on its best type.
func (z *zoning) ranksIn(id marketID) []int {
	m := z.markets[id]
	if m.ranks != nil {
		return m.ranks
	}
	prices := slices.Repeat([]float64{math.Inf(1)}, len(z.replicas.zones))
	for _, at := range id.pool.sites {
		for i := range at.shelves {
			if sh := &at.shelves[i]; sh.tierFor(m.load, z.dims) == id.tier {
				for _, l := range sh.launches {
					nodes := 1.0
					for r, amount := range m.load {
						nodes = max(nodes, float64(amount)/2/float64(max(l.room[r], 1)))
					}
					prices[at.zone] = min(prices[at.zone], l.Price*nodes)
				}
			}
		}
	}
	order, loads := make([]int, len(prices)), z.counts.ofPool(id.pool)
	for zone := range order {
		order[zone] = zone
	}
	slices.SortFunc(order, func(x, y int) int {
		return cmp.Or(cmp.Compare(prices[x], prices[y]), loads[x]-loads[y], cmp.Compare(z.replicas.zones[x], z.replicas.zones[y]))
	})
	m.ranks = make([]int, len(order))
	for rank, zone := range order {
		m.ranks[zone] = rank
	}
	return m.ranks
}
