package planner

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// unbornName is the name of a node that is being judged before it is planned.
const unbornName = "not-yet-launched"

// site is nodes that agree on their taints and on every label that anything in this plan reads.
// Thousands of launches make a handful of sites, and the filters need judge only those.
type site struct {
	id int
	// zone is an index into the zones of the default spread.
	zone int
	// node stands for all of them.
	node *corev1.Node
	// pool is nil for nodes of the snapshot.
	pool *pool
	// labelSet numbers the pool's own labels, which are in labels.
	labelSet int
	labels   map[string]string
	daemons  []*daemon
	overhead pack.Vector
	// tally is the daemons' part in the rules of a host.
	tally    pack.Counts
	launches []launch
	shelves  []shelf
	hosts    []*host
	// refused are the indices of the demands that these hosts refuse.
	refused []int
	// sways is set if any node here bears on pods elsewhere: it opens a domain of a spread, or has
	// a DaemonSet that is counted in one. Fleet is then given no choice between this site and another.
	sways bool
}

// daemon is a DaemonSet's pod.
type daemon struct {
	pod      *corev1.Pod
	requests cluster.Resources
}

// launch is one way to get a node: an offering, through a pool.
type launch struct {
	site    *site
	machine *machine
	*offering.Offering
	outlet int
	// room is what the DaemonSets leave.
	room pack.Vector
}

// tier orders launches by the user's wishes, which come before price.
type tier struct {
	weight       int
	lastResort   bool
	capacityType offering.CapacityType
}

func (t tier) compare(other tier) int {
	order := []offering.CapacityType{offering.Reserved, offering.Spot, offering.OnDemand}
	return cmp.Or(cmp.Compare(other.weight, t.weight), compare.Bools(t.lastResort, other.lastResort),
		slices.Index(order, t.capacityType)-slices.Index(order, other.capacityType))
}

// shelf is those of a site's launches that are on sale and of one class.
type shelf struct {
	site         *site
	capacityType offering.CapacityType
	shunned      bool
	accelerators []corev1.ResourceName
	launches     []*launch
	// largest are the rooms that no other here exceeds, of the launches that the budgets allow.
	largest []pack.Vector
}

// tierFor says how late in the order the shelf comes for a pod of this size. Shunned launches, and
// accelerators that the pod does not ask for, are a last resort unless they are paid for already.
func (s *shelf) tierFor(size pack.Vector, dims dimensions) tier {
	unwanted := len(s.accelerators) > 0 && !slices.ContainsFunc(s.accelerators, func(name corev1.ResourceName) bool {
		r := slices.Index(dims, name)
		return r >= 0 && size[r] > 0
	})
	return tier{s.site.pool.weight, (s.shunned || unwanted) && s.capacityType != offering.Reserved, s.capacityType}
}

func (s *shelf) holds(size pack.Vector) bool {
	return slices.ContainsFunc(s.largest, func(room pack.Vector) bool { return room.Holds(size) })
}

// openMarket lists what each pool can launch, by site.
func (s *solver) openMarket() {
	catalogs := map[*offering.InstanceType]*catalog{}
	likenesses := numbering{}
	var keys []string
	for _, key := range s.keys {
		keys = append(keys, karpv1.CanonicalLabel(key))
	}
	for _, in := range s.in.Pools {
		var first *offering.InstanceType
		if len(in.InstanceTypes) > 0 {
			first = &in.InstanceTypes[0]
		}
		if c := catalogs[first]; c == nil || len(c.machines) != len(in.InstanceTypes) {
			catalogs[first] = newCatalog(in.InstanceTypes)
		}
		s.pools = append(s.pools, newPool(in, catalogs[first]))
	}
	slices.SortFunc(s.pools, func(a, b *pool) int { return cmp.Or(b.weight-a.weight, cmp.Compare(b.name(), a.name())) })
	for n, p := range s.pools {
		if p.index = n; p.Unusable != "" {
			continue
		}
		for _, resource := range slices.Sorted(maps.Keys(p.NodePool.Spec.Limits)) {
			p.limits = append(p.limits, limit{resource, len(s.budgets)})
			s.budgets = append(s.budgets, p.remaining(resource))
		}
		for n, labels := range s.labelSets(p, func() int { return s.sitesPerLabelSet(p, keys, likenesses) }) {
			s.listLaunches(p, n, labels, keys, likenesses)
		}
	}
	s.countStocks()
	for _, at := range s.sites {
		s.stockShelves(at)
	}
}

func (s *solver) listLaunches(p *pool, labelSet int, labels map[string]string, keys []string, likenesses numbering) {
	// Outlets that the pool forbids have a likeness of -1.
	outlets := make([]int, len(p.catalog.outlets))
	for n, outlet := range p.catalog.outlets {
		if outlets[n] = -1; p.allowsOutlet(p.cloud, outlet) {
			outlets[n] = likenesses.of(projection(keys, lookup(outlet)))
		}
	}
	sites := map[[2]int]*site{}
	for i := range p.catalog.machines {
		m := &p.catalog.machines[i]
		if !p.allowsMachine(p.cloud, m) || m.room == nil && s.stopped() {
			continue
		}
		m.digest(s.dims, keys, likenesses)
		var last launch
		for j, outlet := range m.outlets {
			if outlets[outlet] < 0 {
				continue
			}
			l := launch{site: last.site, machine: m, Offering: &m.Offerings[j], outlet: outlet, room: last.room}
			if last.site == nil || outlets[outlet] != outlets[last.outlet] {
				id := [2]int{m.likeness, outlets[outlet]}
				if sites[id] == nil {
					sites[id] = s.newSite(p, labelSet, labels, &l)
				}
				l.site = sites[id]
			}
			if last.site == nil || !slices.Equal(l.site.overhead, last.site.overhead) {
				l.room = slices.Clone(m.room)
				l.room.Add(l.site.overhead, -1)
			}
			l.site.launches = append(l.site.launches, l)
			last = l
		}
	}
}

// sitesPerLabelSet is the most sites that listLaunches makes in one call.
func (s *solver) sitesPerLabelSet(p *pool, keys []string, likenesses numbering) int {
	machines, outlets := map[int]bool{}, map[string]bool{}
	for _, outlet := range p.catalog.outlets {
		if p.allowsOutlet(p.cloud, outlet) {
			outlets[projection(keys, lookup(outlet))] = true
		}
	}
	for i := range p.catalog.machines {
		if m := &p.catalog.machines[i]; p.allowsMachine(p.cloud, m) && !s.stopped() {
			m.digest(s.dims, keys, likenesses)
			machines[m.likeness] = true
		}
	}
	return max(len(machines)*len(outlets), 1)
}

func (s *solver) newSite(p *pool, labelSet int, labels map[string]string, l *launch) *site {
	at := &site{id: len(s.sites), pool: p, labelSet: labelSet, labels: labels, overhead: make(pack.Vector, len(s.dims)),
		node: ExpectedNode(unbornName, labels, p.NodePool.Spec.Template.Spec.Taints, l.machine.InstanceType, *l.Offering)}
	for _, d := range s.daemons {
		if cluster.RunsOn(d.pod, at.node) {
			at.daemons = append(at.daemons, d)
			at.overhead.Add(s.dims.size(d.requests), 1)
		}
	}
	s.sites, p.sites = append(s.sites, at), append(p.sites, at)
	return at
}

func (s *solver) stockShelves(at *site) {
	for i := range at.launches {
		l := &at.launches[i]
		if l.Unavailable != "" || slices.Min(l.room) < 0 || l.Stock != nil && l.Stock.Left <= 0 {
			continue
		}
		n := slices.IndexFunc(at.shelves, func(sh shelf) bool {
			return sh.capacityType == l.CapacityType && sh.shunned == l.shunned() && slices.Equal(sh.accelerators, l.machine.accelerators)
		})
		if n < 0 {
			n = len(at.shelves)
			at.shelves = append(at.shelves, shelf{site: at, capacityType: l.CapacityType, shunned: l.shunned(), accelerators: l.machine.accelerators})
		}
		sh := &at.shelves[n]
		sh.launches = append(sh.launches, l)
		if !sh.holds(l.room) && pack.Affordable(s.draws(l), s.budgets, 1) {
			sh.largest = append(slices.DeleteFunc(sh.largest, l.room.Holds), l.room)
		}
	}
}

// shunned launches are metal, or in a subnet so full that pods which the scheduler adds later
// would get no address.
func (l *launch) shunned() bool {
	const enoughAddresses = 64
	return l.machine.metal || l.Addresses != nil && int64(l.Addresses.Left) < min(l.room[0], enoughAddresses)
}

func (l *launch) label(key string) (string, bool) {
	if value, ok := l.site.pool.catalog.outlets[l.outlet][key]; ok {
		return value, true
	}
	if value, ok := l.machine.label(key); ok {
		return value, true
	}
	value, ok := l.site.labels[key]
	return value, ok
}

// sibling reports whether one NodeClaim could be launched as either site.
func (at *site) sibling(other *site) bool {
	return at.pool == other.pool && at.labelSet == other.labelSet
}

func compareLaunches(a, b *launch) int {
	if a.Price != b.Price {
		return cmp.Compare(a.Price, b.Price)
	}
	if a.machine != b.machine {
		return cmp.Compare(a.machine.Name, b.machine.Name)
	}
	return cmp.Or(cmp.Compare(a.Zone, b.Zone), a.site.id-b.site.id, a.outlet-b.outlet)
}
