package planner

import (
	"cmp"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// assignment settles everything that depends on order, pod by pod as the scheduler would: which
// pods go on nodes of the snapshot, and in which domains the rest need room. What it leaves for the
// packer, the parcels, may be packed in any order.
type assignment struct {
	*solver
	ledger
	rooms   []pack.Vector
	tallies []pack.Counts
	steps   []step
	parcels []*parcel
	bundles map[*counter]*bundleRing
	// placed and stances are by demand.
	placed  []int
	stances []*stance
	// zoneLoad breaks ties between zones: evenly, or with gather towards the busiest.
	zoneLoad map[string]int
	gather   bool
	// methods has the default spread's method for each component, or is nil for none.
	methods []method
	// extraSteps lengthens the packer's search.
	extraSteps int
	// onHosts counts the replicas on hosts, running or assigned, and addedToHost the assigned.
	onHosts     *replicaCounts
	addedToHost map[setOnHost]int
}

// step sends some pods to a host, or into a parcel.
type step struct {
	demand *demand
	host   *host
	parcel *parcel
	count  int
}

// parcel is pods that need room on a new node. Each copy is one pod, or one bundle of pods that
// must share a node.
type parcel struct {
	// lead is the demand of its first pod, and followers has those of a bundle's others.
	lead      *demand
	followers []*demand
	size      pack.Vector
	rules     pack.Counts
	sites     bitset.Set
	copies    int
	rank      int64
	// unsplit, if set, is the sites that it had before the default spread bound it to a zone.
	unsplit bitset.Set
	// bundled is set if a copy may be several pods, and ordered if later steps may rely on it.
	bundled, ordered bool
}

func (s *solver) assign(gather bool, methods []method) *assignment {
	a := &assignment{solver: s, ledger: newLedger(s.counters), gather: gather, methods: methods, zoneLoad: map[string]int{},
		bundles: map[*counter]*bundleRing{}, placed: make([]int, len(s.demands)), stances: make([]*stance, len(s.demands))}
	if s.replicas != nil {
		a.onHosts, a.addedToHost = s.replicas.running.clone(), map[setOnHost]int{}
	}
	for _, h := range s.hosts {
		a.rooms, a.tallies = append(a.rooms, slices.Clone(h.room)), append(a.tallies, slices.Clone(h.tally))
	}
	for _, d := range s.demands {
		if s.stopped() {
			return a
		}
		a.stances[d.index] = s.newStance(d, d.preferences, true)
	}
	waiting := slices.Clone(s.demands)
	slices.SortStableFunc(waiting, a.compareDemands)
	// A pod that is stuck may be freed by another's placing, so preferences give way only once nothing moves.
	for len(waiting) > 0 {
		before := len(a.steps)
		waiting = slices.DeleteFunc(waiting, a.place)
		if len(a.steps) > before {
			continue
		}
		relaxed := false
		for _, d := range waiting {
			if a.relax(d) {
				relaxed = true
				a.place(d)
			}
		}
		if !relaxed {
			break
		}
	}
	if slices.ContainsFunc(methods, func(m method) bool { return m < hostsOnly }) {
		a.splitByZone()
	}
	return a
}

// compareDemands puts first the pods that others must fit around: those without a say in the
// counters that select them, those with few places to go, and the large.
func (a *assignment) compareDemands(x, y *demand) int {
	sx, sy := a.stances[x.index], a.stances[y.index]
	if order := cmp.Or(cmp.Compare(y.priority, x.priority),
		compare.Bools(len(sx.wide)+len(sx.near) > 0, len(sy.wide)+len(sy.near) > 0), len(sx.cells)-len(sy.cells), sx.reach-sy.reach); order != 0 {
		return order
	}
	return slices.Compare(y.size[1:], x.size[1:])
}

// place places what it can of a demand, and reports whether that is all.
func (a *assignment) place(d *demand) bool {
	for a.placed[d.index] < d.allowance && !a.stopped() {
		st, upTo := a.stances[d.index], d.allowance
		switch placed := a.placed[d.index]; {
		case placed < d.choosy:
			upTo = min(upTo, d.choosy)
		case placed < d.floor && slices.ContainsFunc(st.held, isFloor):
			if upTo = min(upTo, d.floor); len(st.held) > 1 || st.considerate {
				st = a.newStance(d, st.held[len(st.held)-1:], false)
			}
		case len(st.held) > 0 || st.considerate:
			st = a.newStance(d, nil, false)
		}
		a.stances[d.index] = st
		choice, ok := a.choose(st)
		if !ok {
			return false
		}
		a.commit(st, choice, upTo-a.placed[d.index])
	}
	return true
}

// choice is where the next pod goes: a host, a bundle, or else a new parcel in the cell.
type choice struct {
	cell   *cell
	host   *host
	bundle *parcel
	// most, if set, is how many pods may go there before the next choice.
	most int
}

func (a *assignment) choose(st *stance) (choice, bool) {
	var buffer [8]*cell
	open := buffer[:0]
	for _, c := range st.cells {
		if a.obstacle(st, c) == nil {
			open = append(open, c)
		}
	}
	slices.SortStableFunc(open, func(x, y *cell) int {
		load := a.zoneLoad[x.zone] - a.zoneLoad[y.zone]
		if a.gather {
			load = -load
		}
		return cmp.Or(a.compareCells(st, x, y), load)
	})
	for _, c := range open {
		if h := a.hostIn(st, c); h != nil {
			return a.spreadOverHosts(st, c, h), true
		}
	}
	for _, c := range open {
		if c.onSale && a.accompanied(st, a.sites[c.sample].tally) {
			return choice{cell: c}, true
		}
	}
	for _, c := range open {
		if bundle := a.bundleIn(st, c); bundle != nil {
			return choice{cell: c, bundle: bundle}, true
		}
	}
	return choice{}, false
}

func (a *assignment) hostIn(st *stance, c *cell) *host {
	for n := c.full; n < len(c.hosts); n++ {
		h := c.hosts[n]
		if a.rooms[h.index].Copies(st.size) > 0 && a.tallies[h.index].Copies(st.rules) > 0 {
			if a.accompanied(st, a.tallies[h.index]) {
				return h
			}
		} else if n == c.full {
			c.full++
		}
	}
	return nil
}

// accompanied reports whether a node with this tally meets the pod's affinities on a host.
func (a *assignment) accompanied(st *stance, tally pack.Counts) bool {
	return !slices.ContainsFunc(st.near, func(t *term) bool { return tally.Count(t.counter.id) == 0 && !a.founds(st, t) })
}

func (a *assignment) commit(st *stance, to choice, most int) {
	ordered := len(st.wide)+len(st.watched)+len(st.near)+len(st.anchors) > 0
	next := step{demand: st.demand, host: to.host, count: most}
	if ordered {
		next.count = 1
	} else if to.most > 0 {
		next.count = min(most, to.most)
	}
	switch {
	case to.host != nil:
		i := to.host.index
		next.count = min(next.count, a.rooms[i].Copies(st.size), a.tallies[i].Copies(st.rules))
		a.rooms[i].Add(st.size, -next.count)
		a.tallies[i] = a.tallies[i].Add(st.rules, next.count)
		a.countOnHost(st.demand, to.host, next.count)
	case to.bundle != nil:
		next.parcel = to.bundle
		a.join(to.bundle, st, to.cell)
	case len(st.anchors) > 0:
		next.parcel = a.newParcel(st, to.cell, ordered)
		a.startBundle(next.parcel, st)
	default:
		if to.cell.parcel == nil {
			to.cell.parcel = a.newParcel(st, to.cell, ordered)
		}
		next.parcel = to.cell.parcel
		next.parcel.copies += next.count
	}
	a.record(st, to.cell, next.count)
	if to.cell.zone != "" {
		a.zoneLoad[to.cell.zone] += next.count
	}
	a.placed[st.index] += next.count
	a.steps = append(a.steps, next)
}

func (a *assignment) newParcel(st *stance, c *cell, ordered bool) *parcel {
	p := &parcel{lead: st.demand, size: st.size, rules: st.rules, sites: c.sites, rank: st.rank(), ordered: ordered}
	a.parcels = append(a.parcels, p)
	return p
}

// relax gives up the weakest preference that is in the way, or failing that the weakest, and last
// of all the regard for other pods' preferences. It reports whether there was anything to give up.
func (a *assignment) relax(d *demand) bool {
	st := a.stances[d.index]
	switch {
	case a.placed[d.index] >= d.allowance || a.stopped():
		return false
	case len(st.held) == 0 && st.considerate && slices.ContainsFunc(d.counted, func(c *counter) bool { return c.soft }):
		a.stances[d.index] = a.newStance(d, nil, false)
		return true
	case len(st.held) == 0:
		return false
	}
	for n := range st.held {
		without := a.newStance(d, slices.Delete(slices.Clone(st.held), n, n+1), true)
		if _, ok := a.choose(without); ok {
			a.stances[d.index] = without
			return true
		}
	}
	a.stances[d.index] = a.newStance(d, st.held[1:], true)
	return true
}
