package consolidate

import (
	"math"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

const (
	// mostTogether is how many nodes one move may replace.
	mostTogether = 4
	// margin is the part of a node's processors and memory that the goal keeps from unsteered pods.
	margin = 0.04
	// newNodeFactor makes a new node count for more than its price: it is paid for twice while it boots, and may be sold out.
	newNodeFactor = 1.03
)

// layout is a place for every resident. Each change is journalled, so that any can be taken back.
type layout struct {
	*reading
	// hosts has an entry for each node, and at for each resident. A resident is nowhere only during a change.
	hosts, at []*host
	bins      []*host
	// counts is by counter and domain. arrivals is the moved pods, by spread and domain.
	counts, arrivals [][]int
	// zoneLoads is the replicas by balanced pool and zone. One that is nowhere counts where it comes from.
	zoneLoads [][]int
	// cost is what the layout adds to the present prices, tolls included.
	cost    float64
	journal []change
}

// host is a node of the snapshot or, if it has a stall, a bin: a new node that grows with its load.
type host struct {
	*node
	site int
	// room is for a node, and load for a bin.
	room, load pack.Vector
	tally      pack.Counts
	pods       []*resident
	gone       bool

	stall int
	ware  *planner.PricedRoom
	// crew is the nodes that go in one move with a bin. A node is in one while it has pods in bins.
	crew   *crew
	binned int
}

type crew struct{ members int }

// change is a resident's move from a host, or else a host's going or coming back.
type change struct {
	resident *resident
	host     *host
}

func newLayout(r *reading) *layout {
	l := &layout{reading: r, at: make([]*host, len(r.residents)), arrivals: make([][]int, r.spreads)}
	for _, p := range r.balanced {
		l.zoneLoads = append(l.zoneLoads, slices.Clone(p.zones.loads))
	}
	for _, c := range r.terrain.Counters {
		l.counts = append(l.counts, slices.Clone(c.Existing))
	}
	for _, g := range r.groups {
		for i, s := range g.Spreads {
			l.arrivals[g.firstSpread+i] = make([]int, len(l.counts[s.Counter]))
		}
	}
	for _, n := range r.nodes {
		l.hosts = append(l.hosts, &host{node: n, site: n.ground.Template, room: slices.Clone(n.ground.Room), tally: slices.Clone(n.ground.Counts)})
	}
	for _, one := range r.residents {
		l.enter(one, l.home(one))
	}
	return l
}

func (h *host) isBin() bool { return h.node == nil }

func (l *layout) home(r *resident) *host { return l.hosts[r.home.index] }

// newBin returns a bin that joins the layout with its first pod.
func (l *layout) newBin(stall int, c *crew) *host {
	if c == nil {
		c = &crew{}
	}
	at := &l.terrain.OfferingSets[stall]
	return &host{site: at.Template, stall: stall, crew: c, load: make(pack.Vector, len(l.terrain.Resources)), tally: slices.Clone(at.Counts)}
}

// put moves a resident to a host, or with nil to nowhere. It checks nothing.
func (l *layout) put(r *resident, to *host) {
	l.journal = append(l.journal, change{r, l.at[r.index]})
	l.shift(r, to)
}

func (l *layout) shift(r *resident, to *host) {
	if from := l.at[r.index]; from != nil {
		l.leave(r, from)
	}
	if to != nil {
		l.enter(r, to)
	}
}

func (l *layout) enter(r *resident, h *host) {
	l.at[r.index], h.pods = h, append(h.pods, r)
	h.tally = h.tally.Add(r.group.Rules, 1)
	l.account(r, h, 1)
}

func (l *layout) leave(r *resident, h *host) {
	i, last := slices.Index(h.pods, r), len(h.pods)-1
	h.pods[i] = h.pods[last]
	l.at[r.index], h.pods = nil, h.pods[:last]
	if len(r.group.Rules) > 0 {
		if h.isBin() {
			h.tally = append(h.tally[:0], l.terrain.OfferingSets[h.stall].Counts...)
		} else {
			h.tally = append(h.tally[:0], h.ground.Counts...)
		}
		for _, other := range h.pods {
			h.tally = h.tally.Add(other.group.Rules, 1)
		}
	}
	l.account(r, h, -1)
}

func (l *layout) account(r *resident, h *host, pods int) {
	g := r.group
	for _, c := range g.Counted {
		if domain := l.terrain.Counters[c].DomainOf[h.site]; domain >= 0 {
			l.counts[c][domain] += pods
		}
	}
	if h.node != r.home {
		l.countCrossing(r, h, pods)
		for i, s := range g.Spreads {
			l.arrivals[g.firstSpread+i][l.terrain.Counters[s.Counter].DomainOf[h.site]] += pods
		}
	}
	if !h.isBin() {
		h.room.Add(g.Size, -pods)
		return
	}
	switch home := l.home(r); {
	case home.binned == 0:
		home.binned, home.crew = 1, h.crew
		h.crew.members++
	case home.binned+pods == 0:
		home.binned, home.crew = 0, nil
		h.crew.members--
	default:
		home.binned += pods
	}
	h.load.Add(g.Size, pods)
	l.reprice(h)
}

func (l *layout) reprice(bin *host) {
	if bin.ware == nil {
		l.bins = append(l.bins, bin)
	} else {
		l.cost -= bin.ware.Price * newNodeFactor
	}
	if len(bin.pods) == 0 {
		i := slices.Index(l.bins, bin)
		l.bins, bin.ware = slices.Delete(l.bins, i, i+1), nil
		return
	}
	bin.ware = l.wareFor(bin.stall, bin.load, nil)
	l.cost += bin.ware.Price * newNodeFactor
}

// wareFor returns the stall's cheapest ware that holds the load and the extra, or nil.
func (l *layout) wareFor(stall int, load, extra pack.Vector) *planner.PricedRoom {
	wares := l.terrain.OfferingSets[stall].Offerings
	for i := range wares {
		if holdsBoth(wares[i].Room, load, extra) {
			return &wares[i]
		}
	}
	return nil
}

func holdsBoth(room, size, extra pack.Vector) bool {
	for d, amount := range size {
		if extra != nil {
			amount += extra[d]
		}
		if amount > 0 && amount > room[d] {
			return false
		}
	}
	return true
}

// remove takes a node out, and returns homeless with the pods that were on it.
func (l *layout) remove(h *host, homeless []*resident) []*resident {
	for len(h.pods) > 0 {
		r := h.pods[len(h.pods)-1]
		l.put(r, nil)
		homeless = append(homeless, r)
	}
	l.journal = append(l.journal, change{host: h})
	l.toggle(h)
	return homeless
}

// restore brings a node back, with its own pods.
func (l *layout) restore(h *host) {
	l.journal = append(l.journal, change{host: h})
	l.toggle(h)
	for _, r := range h.residents {
		l.put(r, h)
	}
}

func (l *layout) toggle(h *host) {
	if h.gone = !h.gone; h.gone {
		l.cost -= h.price - h.toll
	} else {
		l.cost += h.price - h.toll
	}
}

// undo takes back all changes since the journal had this length.
func (l *layout) undo(length int) {
	for _, c := range slices.Backward(l.journal[length:]) {
		if c.resident == nil {
			l.toggle(c.host)
		} else {
			l.shift(c.resident, c.host)
		}
	}
	l.journal = l.journal[:length]
}

// fits reports whether a resident that is nowhere could be bound to a node.
func (l *layout) fits(r *resident, h *host) bool {
	return !h.gone && holdsBoth(h.room, r.group.Size, nil) && l.suits(r, h.site) && h.tally.Copies(r.group.Rules) > 0
}

// welcomes is fits for the goal, which asks more.
func (l *layout) welcomes(r *resident, h *host) bool {
	return h.welcoming && l.fits(r, h) && (!r.group.unsteered || h.room[l.cpu]-r.group.Size[l.cpu] >= h.spare[l.cpu] &&
		h.room[l.memory]-r.group.Size[l.memory] >= h.spare[l.memory]) && l.keepsZones(r, h.site) && l.keepsNodes(r, h)
}

// grown returns what a bin would have to be to take a resident too, or nil if it cannot.
func (l *layout) grown(r *resident, bin *host) *planner.PricedRoom {
	own := l.home(r).crew
	if own != bin.crew && (own != nil || bin.crew.members >= mostTogether) || !slices.Contains(r.group.OfferingSets, bin.stall) ||
		!l.sells(bin.stall, r) || bin.tally.Copies(r.group.Rules) == 0 || !l.keepsNodes(r, bin) {
		return nil
	}
	return l.wareFor(bin.stall, bin.load, r.group.Size)
}

// sells reports whether one of a resident's stalls is of use to it now.
func (l *layout) sells(stall int, r *resident) bool {
	site := l.terrain.OfferingSets[stall].Template
	return !r.home.unreplaceable && !l.spotToSpotBars(stall, r) && l.suits(r, site) && l.keepsZones(r, site)
}

func (l *layout) spotToSpotBars(stall int, r *resident) bool {
	return r.home.spot && !l.SpotToSpot && l.terrain.OfferingSets[stall].CapacityType == offering.Spot
}

// suits judges a site by all but its room. Under an affinity of any kind, a pod keeps to its domain.
func (l *layout) suits(r *resident, site int) bool {
	g := r.group
	if !g.Templates.Has(site) || g.HasHostAffinity {
		return false
	}
	for _, domainOf := range g.AffinityDomains {
		if domainOf[site] != domainOf[r.home.ground.Template] {
			return false
		}
	}
	for i := range g.Spreads {
		s := &g.Spreads[i]
		if domain := l.terrain.Counters[s.Counter].DomainOf[site]; domain < 0 || l.counts[s.Counter][domain]+s.Self > l.ceiling(s) {
			return false
		}
	}
	return true
}

// ceiling is the most pods that a domain may have once it has taken one.
func (l *layout) ceiling(s *planner.Spread) int {
	if len(s.Domains) == 0 || len(s.Domains) < s.MinDomains {
		return s.MaxSkew
	}
	least := math.MaxInt
	for _, domain := range s.Domains {
		least = min(least, l.counts[s.Counter][domain])
	}
	return least + s.MaxSkew
}

// misplaced returns a moved pod of the group that later changes have left in too full a domain, or nil.
func (l *layout) misplaced(g *group) *resident {
	for i := range g.Spreads {
		s := &g.Spreads[i]
		ceiling, domainOf := l.ceiling(s), l.terrain.Counters[s.Counter].DomainOf
		for domain, arrived := range l.arrivals[g.firstSpread+i] {
			if arrived == 0 || l.counts[s.Counter][domain] <= ceiling {
				continue
			}
			for _, r := range g.residents {
				if h := l.at[r.index]; h != nil && h.node != r.home && domainOf[h.site] == domain {
					return r
				}
			}
		}
	}
	return nil
}
