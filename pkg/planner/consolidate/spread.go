package consolidate

import (
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// maxWaivedNodes is the most nodes that a pool can be left with for the search to try it without the
// default spread. In a larger pool the spread does not cost its premium.
const maxWaivedNodes = 8

// waiver is how much of the default spread a pool's goal gives up, because keeping it costs more than its premium.
type waiver int

const (
	noWaiver waiver = iota
	// balanceWaived lets a zone take over half of the pool's replicas, and spreadWaived also lets workloads gather.
	balanceWaived
	spreadWaived
)

func (w waiver) premium() float64 {
	if w == spreadWaived {
		return planner.SpreadPremium
	}
	return planner.BalancePremium
}

// location is a node, by its index, and its zone. New nodes are numbered after those of the snapshot.
type location struct{ node, zone int }

// replicaSet is a ReplicaSet or StatefulSet that states no spread, and that moves could gather.
type replicaSet struct {
	owner     planner.Owner
	residents []*resident
	// fixed are the nodes of its pods that cannot move.
	fixed  []location
	extent planner.Extent
}

// poolZones is how the replicas of a pool that balances its zones lie.
type poolZones struct {
	// index is its place among the reading's balanced pools.
	index   int
	loads   []int
	ceiling int
}

// limit is the most replicas that moves may leave in a zone. One that has too many need not shed any.
func (z *poolZones) limit(zone int) int { return max(z.ceiling, z.loads[zone]) }

func extentOf(places []location) (extent planner.Extent) {
	for _, at := range places {
		if at.zone != places[0].zone {
			return planner.SeveralZones
		} else if at.node != places[0].node {
			extent = planner.OneZone
		}
	}
	return extent
}

func (r *reading) zoneOf(site int) int { return r.terrain.ZoneOf[site] }

func (r *reading) locate(n *node) location { return location{n.index, r.zoneOf(n.ground.Template)} }

// readSpread finds the residents that the default spread concerns.
func (r *reading) readSpread() {
	if r.terrain.ZoneOf == nil {
		return
	}
	sets := map[planner.Owner]*replicaSet{}
	for _, one := range r.residents {
		owner, replica := planner.ReplicaOf(one.Pod)
		if one.replica = replica && one.home.pool.NodePool.SpreadsByDefault(); one.replica && !planner.StatesSpread(one.Pod) {
			if sets[owner] == nil {
				sets[owner] = &replicaSet{owner: owner}
			}
			one.set = sets[owner]
		}
	}
	for _, n := range r.nodes {
		r.countReplicas(n, sets)
	}
	for _, p := range r.balanced {
		p.zones.ceiling = planner.ZoneCeiling(p.replicas)
	}
	for _, one := range r.residents {
		// This takes in the set's pods in pools that do not spread, which must not gather the others either.
		if owner, replica := planner.ReplicaOf(one.Pod); replica && sets[owner] != nil {
			one.set, sets[owner].residents = sets[owner], append(sets[owner].residents, one)
		}
	}
	for _, set := range sets {
		places := slices.Clone(set.fixed)
		for _, one := range set.residents {
			places = append(places, r.locate(one.home))
		}
		if set.extent = extentOf(places); extentOf(set.fixed) == set.extent {
			for _, one := range set.residents {
				one.set = nil
			}
		}
	}
}

func (r *reading) countReplicas(n *node, sets map[planner.Owner]*replicaSet) {
	at := r.locate(n)
	if n.pool != nil && n.pool.zones == nil && r.terrain.Balanced[n.pool.NodePool.Name] {
		n.pool.zones = &poolZones{index: len(r.balanced), loads: make([]int, len(r.terrain.Zones))}
		r.balanced = append(r.balanced, n.pool)
	}
	for _, pod := range r.view(n).Pods {
		owner, replica := planner.ReplicaOf(pod)
		if !replica {
			continue
		}
		if n.pool != nil {
			if n.pool.replicas++; n.pool.zones != nil {
				n.pool.zones.loads[at.zone]++
			}
		}
		if set := sets[owner]; set != nil && !n.candidate && !slices.Contains(set.fixed[max(len(set.fixed)-1, 0):], at) {
			set.fixed = append(set.fixed, at)
		}
	}
}

// keepsZones reports whether the default spread lets a resident go to a site.
func (l *layout) keepsZones(r *resident, site int) bool {
	p := r.home.pool
	if !r.replica && r.set == nil || p.waiver == spreadWaived {
		return true
	}
	zone := l.zoneOf(site)
	if zone == l.zoneOf(r.home.ground.Template) {
		return true
	}
	if r.set != nil && r.set.extent == planner.SeveralZones && l.othersAll(r, func(at location) bool { return at.zone == zone },
		func(h *host) bool { return l.zoneOf(h.site) == zone }) {
		p.hindered = true
		return false
	}
	if r.replica && p.zones != nil && p.waiver == noWaiver && l.zoneLoads[p.zones.index][zone] >= p.zones.limit(zone) {
		p.hindered = true
		return false
	}
	return true
}

// keepsNodes reports whether the default spread lets a resident go to a host, of a set that has only one zone.
func (l *layout) keepsNodes(r *resident, h *host) bool {
	if r.set == nil || r.set.extent != planner.OneZone || r.home.pool.waiver == spreadWaived ||
		!l.othersAll(r, func(at location) bool { return !h.isBin() && at.node == h.index }, func(other *host) bool { return other == h }) {
		return true
	}
	r.home.pool.hindered = true
	return false
}

// othersAll reports whether each other pod of the resident's set is, or is to be, in some place. The goal's
// steps are made in any order, and some may never be, so a set has to stay spread whichever of its pods have moved.
func (l *layout) othersAll(r *resident, fixedIn func(location) bool, in func(*host) bool) bool {
	return !slices.ContainsFunc(r.set.fixed, func(at location) bool { return !fixedIn(at) }) &&
		!slices.ContainsFunc(r.set.residents, func(other *resident) bool {
			return other != r && !in(l.home(other)) && (l.at[other.index] == nil || !in(l.at[other.index]))
		})
}

// countCrossing keeps track of the replicas that the layout sends into another zone.
func (l *layout) countCrossing(r *resident, h *host, pods int) {
	z := r.home.pool.zones
	if !r.replica || z == nil {
		return
	}
	loads := l.zoneLoads[z.index]
	loads[l.zoneOf(h.site)] += pods
	loads[l.zoneOf(r.home.ground.Template)] -= pods
}

// overfullZone returns a pool and a zone in which the layout puts too many of its replicas, or nil.
func (l *layout) overfullZone() (*pool, int) {
	for i, p := range l.balanced {
		for zone, load := range l.zoneLoads[i] {
			if load > p.zones.limit(zone) && p.waiver == noWaiver {
				return p, zone
			}
		}
	}
	return nil, 0
}

// overfilling returns a replica that the layout sends into a zone that has too many, or nil.
func (l *layout) overfilling() *resident {
	p, zone := l.overfullZone()
	if p == nil {
		return nil
	}
	return l.residents[slices.IndexFunc(l.residents, func(r *resident) bool {
		return r.replica && r.home.pool == p && l.zoneOf(l.at[r.index].site) == zone && l.zoneOf(r.home.ground.Template) != zone
	})]
}

// tryWaivers searches each small pool of the window again with less of the default spread, and keeps
// the result if the spread has turned out to cost more than its premium.
func (p *pass) tryWaivers(sources, targets []*host) (effort int) {
	var pools []*pool
	for _, h := range sources {
		if h.pool.hindered && !slices.Contains(pools, h.pool) {
			pools = append(pools, h.pool)
		}
	}
	for _, pl := range pools {
		own := slices.DeleteFunc(slices.Clone(sources), func(h *host) bool { return h.pool != pl })
		for w := pl.waiver + 1; w <= spreadWaived; w++ {
			price, nodes := p.priceOf(pl)
			if nodes > maxWaivedNodes || w == balanceWaived && pl.zones == nil {
				continue
			}
			before, was := p.save(), pl.waiver
			pl.waiver = w
			a := newAnnealer(p.layout, own, targets)
			a.anneal(false)
			a.mergeNeighbours()
			p.prune()
			if waived, _ := p.priceOf(pl); waived*(1+w.premium()) >= price-priceNoise {
				p.revert(before)
				pl.waiver = was
			}
			effort += a.effort
		}
	}
	return effort
}

// priceOf is what the pool costs in the layout, with the bins that take its pods.
func (l *layout) priceOf(p *pool) (price float64, nodes int) {
	for _, h := range l.hosts {
		if h.pool == p && !h.gone && !h.goesAsEmpty && !l.view(h.node).Closed {
			price, nodes = price+h.price, nodes+1
		}
	}
	for _, bin := range l.bins {
		if slices.ContainsFunc(bin.pods, func(r *resident) bool { return r.home.pool == p }) {
			price, nodes = price+bin.ware.Price, nodes+1
		}
	}
	return price, nodes
}

// savedLayout is a layout to go back to, however its journal has been used since.
type savedLayout struct {
	at   []*host
	gone []bool
}

func (l *layout) save() savedLayout {
	saved := savedLayout{at: slices.Clone(l.at)}
	for _, h := range l.hosts {
		saved.gone = append(saved.gone, h.gone)
	}
	return saved
}

func (l *layout) revert(saved savedLayout) {
	changed := slices.DeleteFunc(slices.Clone(l.residents), func(r *resident) bool { return l.at[r.index] == saved.at[r.index] })
	for _, r := range changed {
		l.shift(r, nil)
	}
	for i, h := range l.hosts {
		if h.gone != saved.gone[i] {
			l.toggle(h)
		}
	}
	for _, r := range changed {
		l.shift(r, saved.at[r.index])
	}
	l.journal = l.journal[:0]
}

// staysForSpread returns why a node stays, if it would go but for the default spread.
func (p *pass) staysForSpread(a *annealer, h *host) *Blocked {
	if !h.pool.hindered || h.pool.waiver == spreadWaived {
		return nil
	}
	defer func(was waiver) { h.pool.waiver = was }(h.pool.waiver)
	defer a.undo(0)
	h.pool.waiver = spreadWaived
	before := a.cost
	if a.homeless = a.remove(h, a.homeless[:0]); !a.recreate() || !a.mend(0) || a.cost > before {
		return nil
	}
	return because(Spread, "its pods have room only where they would undo the default spread, and the saving is less than its premium").
		comparing(h.price, max(a.cost-before+h.price-h.toll, 0)/newNodeFactor)
}

// spreadLoss is how a move undoes the default spread.
type spreadLoss struct {
	stay *Blocked
	// pool would have to grant the waiver.
	pool   *pool
	waiver waiver
}

// paidFor reports whether the move saves the premium, beyond what the best move that keeps the spread saves.
func (l *spreadLoss) paidFor(move *Move, savingWithSpread float64) bool {
	return move.Saving()-savingWithSpread > l.waiver.premium()*(l.pool.price-move.Saving())+priceNoise
}

// lossOf returns nil unless the move gathers a workload, or puts over half of a pool's replicas in a
// zone, without a waiver of the goal's. Only the pods that the planner has placed are held to the zone's
// limit: the goal meets it as a whole, though not after each step.
func (w *world) lossOf(move *Move, planned []*resident) *spreadLoss {
	to := w.destinations(move)
	for _, at := range move.seats {
		if p := at.home.pool; at.set != nil && p.waiver < spreadWaived && w.extentAfter(at.set, to) < w.extentAfter(at.set, nil) {
			stay := because(Spread, "moving its pods would gather the replicas of %s on one node or in one zone, and saves less than the premium of the default spread", at.set.owner)
			return &spreadLoss{stay.about(at.resident).comparing(move.Price, move.ReplacementPrice), p, spreadWaived}
		}
	}
	before, after := map[*pool][]int{}, map[*pool][]int{}
	for _, at := range move.seats {
		p := at.home.pool
		if !at.replica || p.zones == nil || p.waiver >= balanceWaived || !slices.Contains(planned, at.resident) {
			continue
		}
		if before[p] == nil {
			before[p], after[p] = w.loadsAfter(p, nil), w.loadsAfter(p, to)
		}
		if zone := to[at.index].zone; after[p][zone] > max(before[p][zone], p.zones.ceiling) {
			stay := because(Spread, "moving its pods would put over half of the replicas of NodePool %s in %s, and saves less than the premium of the default spread",
				p.NodePool.Name, w.terrain.Zones[zone])
			return &spreadLoss{stay.comparing(move.Price, move.ReplacementPrice), p, balanceWaived}
		}
	}
	return nil
}

// destinations returns, by the resident's index, where the move sends each pod.
func (w *world) destinations(move *Move) map[int]location {
	to := map[int]location{}
	if w.terrain.ZoneOf == nil {
		return to
	}
	for _, at := range move.seats {
		if at.node != "" {
			to[at.index] = w.locate(w.byName[at.node])
		} else {
			to[at.index] = location{len(w.nodes) + at.purchase, slices.Index(w.terrain.Zones, move.purchases[at.purchase].Offering.Zone)}
		}
	}
	return to
}

// extentAfter is the set's extent after this pass's moves and one more.
func (w *world) extentAfter(set *replicaSet, to map[int]location) planner.Extent {
	places := slices.Clone(set.fixed)
	for _, r := range set.residents {
		at, moves := to[r.index]
		if !moves {
			if at, moves = w.moved[r.index]; !moves {
				at = w.locate(r.home)
			}
		}
		places = append(places, at)
	}
	return extentOf(places)
}

// loadsAfter is the pool's replicas in each zone after this pass's moves and one more.
func (w *world) loadsAfter(p *pool, to map[int]location) []int {
	loads := slices.Clone(p.zones.loads)
	for _, moves := range []map[int]location{w.moved, to} {
		for index, at := range moves {
			if r := w.residents[index]; r.replica && r.home.pool == p {
				loads[w.locate(r.home).zone]--
				loads[at.zone]++
			}
		}
	}
	return loads
}
