package planner

import (
	"cmp"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

const (
	// mostOffered is as many instance types as one Fleet request should carry.
	mostOffered = 60
	// A fallback costs at most this many times the planned price, unless variety calls for it.
	// If all are sold out, planning again does better than paying more.
	onDemandFallbackFactor = 1.25
	spotFallbackFactor     = 2
)

// offer is what Fleet may choose from for one bin.
type offer struct {
	// launches has the cheapest of each type, the planned one first.
	launches []*launch
	zones    []string
	// all is every launch of those types in those zones.
	all []*launch
}

// chooseZones picks each bin's zone among those of equal price: the one that spreads its replicas
// best, and then the one with the fewest new nodes. The bins that have no choice come first.
func (p *purchase) chooseZones() {
	nodesIn := map[string]int{}
	equals := make([][]*launch, len(p.bins))
	p.order = make([]int, len(p.bins))
	for n, b := range p.bins {
		equals[n], p.order[n] = p.equals(b, p.menu(b)), n
	}
	slices.SortStableFunc(p.order, func(a, b int) int { return compare.Bools(len(equals[a]) > 1, len(equals[b]) > 1) })
	var counts *replicaCounts
	if p.replicas != nil {
		counts = p.onHosts.clone()
	}
	for _, n := range p.order {
		b := p.bins[n]
		b.launch = slices.MinFunc(equals[n], func(x, y *launch) int {
			fx, fy := p.fitOf(b, x.site.zone, counts), p.fitOf(b, y.site.zone, counts)
			return cmp.Or(compare.Bools(x.site.sways, y.site.sways), fx.together-fy.together, fx.load-fy.load, nodesIn[x.Zone]-nodesIn[y.Zone])
		})
		if nodesIn[b.launch.Zone]++; counts != nil {
			p.countBin(counts, n, b.launch.site.zone)
		}
	}
}

// offers picks each bin's fallbacks.
func (p *purchase) offers() []offer {
	// From here on the guard keeps the spread, and it leaves Fleet more zones than the split did.
	for _, parcel := range p.parcels {
		if parcel.unsplit != nil {
			parcel.sites, parcel.unsplit = parcel.unsplit, nil
		}
	}
	offers, guard := make([]offer, len(p.bins)), p.newZoneGuard()
	for _, n := range p.order {
		offers[n] = p.offerFor(p.bins[n], guard)
	}
	return offers
}

// menu returns, cheapest first, the launches of the bin's pool and capacity type that its pods may use.
func (p *purchase) menu(b *bin) []*launch {
	load, sites := b.load(), bitset.New(len(p.sites))
	usable := b.sites()
	for _, at := range b.launch.site.pool.sites {
		if usable.Has(at.id) && at.sibling(b.launch.site) {
			sites.Add(at.id)
		}
	}
	var shelves []*shelf
	id := sites.AppendKey(nil)
	for at := range sites.All() {
		for i := range p.sites[at].shelves {
			sh := &p.sites[at].shelves[i]
			if t := sh.tierFor(load, p.dims); t.capacityType == b.tier.capacityType && t.compare(b.tier) <= 0 {
				shelves, id = append(shelves, sh), append(id, byte(i))
			}
		}
		id = append(id, 0xff)
	}
	if p.menus[string(id)] == nil {
		var launches []*launch
		for _, sh := range shelves {
			launches = append(launches, sh.sorted()...)
		}
		if len(shelves) > 1 {
			slices.SortFunc(launches, compareLaunches)
		}
		p.menus[string(id)] = launches
	}
	return p.menus[string(id)]
}

// equals returns the bin's launch and its twins in other zones.
func (p *purchase) equals(b *bin, menu []*launch) []*launch {
	equals := []*launch{b.launch}
	if p.rationed(b.launch) {
		return equals
	}
	at, _ := slices.BinarySearchFunc(menu, b.launch.Price, func(l *launch, price float64) int { return cmp.Compare(l.Price, price) })
	for ; at < len(menu) && menu[at].Price == b.launch.Price; at++ {
		if l := menu[at]; l != b.launch && l.machine == b.launch.machine && l.room.Holds(b.capacity) && !p.rationed(l) {
			equals = append(equals, l)
		}
	}
	return equals
}

// rationed launches draw on a stock, so Fleet gets one only if the plan has counted it.
func (s *solver) rationed(l *launch) bool { return l.Stock != nil || s.scarce(l.Addresses) }

// offerFor keeps to the zones that the guard allows, unless the variety cannot be had in those.
func (p *purchase) offerFor(b *bin, guard *zoneGuard) offer {
	verdicts := map[int]bool{b.launch.site.zone: true}
	o, excess, varied := p.offerIn(b, func(zone int) bool {
		if _, known := verdicts[zone]; !known {
			verdicts[zone] = guard.allows(b, zone)
		}
		return verdicts[zone]
	})
	if !varied && guard != nil {
		if wide, wideExcess, wideVaried := p.offerIn(b, func(int) bool { return true }); wideVaried || len(wide.launches) > len(o.launches) {
			o, excess = wide, wideExcess
		}
	}
	for n, limit := range b.launch.site.pool.limits {
		p.left[limit.budget] -= excess[n]
	}
	for _, zone := range o.zones[1:] {
		guard.add(b, o.all[slices.IndexFunc(o.all, func(l *launch) bool { return l.Zone == zone })].site.zone)
	}
	return o
}

// offerIn returns the bin's offer within some zones, by how much it may exceed the planned launch
// under each of the pool's limits, and whether it has all the varieties.
func (p *purchase) offerIn(b *bin, allowed func(zone int) bool) (o offer, excess []int64, varied bool) {
	planned, load := b.launch, b.load()
	o = offer{launches: []*launch{planned}, zones: []string{planned.Zone}, all: []*launch{planned}}
	excess = make([]int64, len(planned.site.pool.limits))
	if planned.CapacityType == offering.Reserved {
		return o, excess, true
	}
	ceiling := planned.Price * onDemandFallbackFactor
	if planned.CapacityType == offering.Spot {
		ceiling = planned.Price * spotFallbackFactor
	}
	wanted := newWants(minValuesAndSpotTypes.varieties(planned.site.pool, planned.CapacityType))
	wanted.note(planned)
	check := p.newCrossCheck(b, load)
	for _, l := range p.menu(b) {
		if l.Price > ceiling && wanted.met() {
			break
		}
		if l == planned || !l.room.Holds(load) || l.Stock != nil || l.Zone != planned.Zone && p.rationed(l) ||
			l.site != planned.site && (l.site.sways || planned.site.sways) || !allowed(l.site.zone) {
			continue
		}
		newType := !slices.ContainsFunc(o.launches, func(x *launch) bool { return x.machine == l.machine })
		newZone := !slices.Contains(o.zones, l.Zone)
		welcome := l.Price <= ceiling && (!newType || len(o.launches)+wanted.short() < mostOffered)
		if !welcome && !wanted.by(l) || (newType || newZone) && !check.allows(o, l) || newType && !p.withinLimits(l, planned, excess) {
			continue
		}
		if newType {
			o.launches = append(o.launches, l)
		}
		if newZone {
			o.zones = append(o.zones, l.Zone)
		}
		o.all = append(o.all, l)
		wanted.note(l)
	}
	return o, excess, wanted.met()
}

// withinLimits reports whether the pool could afford Fleet picking l, and if so raises the excess to it.
func (p *purchase) withinLimits(l, planned *launch, excess []int64) bool {
	limits := planned.site.pool.limits
	if slices.ContainsFunc(limits, func(x limit) bool { return l.charge(x.resource)-planned.charge(x.resource) > p.left[x.budget] }) {
		return false
	}
	for n, x := range limits {
		excess[n] = max(excess[n], l.charge(x.resource)-planned.charge(x.resource))
	}
	return true
}

// crossCheck guards against Fleet pairing a type with a zone in which the pods cannot use it.
type crossCheck struct {
	// bad is the zones in which each type is on offer and of no use.
	bad map[*machine][]string
}

func (p *purchase) newCrossCheck(b *bin, load pack.Vector) crossCheck {
	sites := b.sites()
	id := string(sites.AppendKey([]byte(b.launch.site.pool.name() + "/" + string(b.launch.CapacityType) + "/")))
	uneven := false
	for _, at := range b.launch.site.pool.sites {
		uneven = uneven || sites.Has(at.id) && !slices.Equal(at.overhead, b.launch.site.overhead)
	}
	if check, known := p.crossChecks[id]; known && !uneven {
		return check
	}
	check := crossCheck{bad: map[*machine][]string{}}
	for _, at := range b.launch.site.pool.sites {
		if !at.sibling(b.launch.site) || sites.Has(at.id) && !uneven {
			continue
		}
		for i := range at.launches {
			if l := &at.launches[i]; l.CapacityType == b.launch.CapacityType && (!sites.Has(at.id) || !l.room.Holds(load)) {
				check.bad[l.machine] = append(check.bad[l.machine], l.Zone)
			}
		}
	}
	p.crossChecks[id] = check
	return check
}

func (c crossCheck) allows(o offer, l *launch) bool {
	if slices.ContainsFunc(c.bad[l.machine], func(zone string) bool { return zone == l.Zone || slices.Contains(o.zones, zone) }) {
		return false
	}
	return slices.Contains(o.zones, l.Zone) ||
		!slices.ContainsFunc(o.launches, func(x *launch) bool { return slices.Contains(c.bad[x.machine], l.Zone) })
}

// wants tracks how far an offer is from its varieties.
type wants struct {
	varieties []variety
	seen      [][]string
}

func newWants(varieties []variety) wants {
	return wants{varieties, make([][]string, len(varieties))}
}

func (w wants) lacks(n int, l *launch) (string, bool) {
	value, ok := l.label(w.varieties[n].key)
	return value, ok && len(w.seen[n]) < w.varieties[n].values && !slices.Contains(w.seen[n], value)
}

func (w wants) by(l *launch) bool {
	for n := range w.varieties {
		if _, lacking := w.lacks(n, l); lacking {
			return true
		}
	}
	return false
}

func (w wants) note(l *launch) {
	for n := range w.varieties {
		if value, lacking := w.lacks(n, l); lacking {
			w.seen[n] = append(w.seen[n], value)
		}
	}
}

func (w wants) short() (values int) {
	for n, v := range w.varieties {
		values += v.values - len(w.seen[n])
	}
	return values
}

func (w wants) met() bool { return w.short() == 0 }
