package planner

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// Model is an input as the planner reads it, for a search that tries more layouts than Solve has
// time for. It is an estimate: what is found on it has yet to be planned and verified.
//
// A site is a number for the nodes, real or on sale, that no pod of the input can tell apart.
type Model struct {
	// Resources names the dimensions of every vector.
	Resources []corev1.ResourceName
	// Groups has an entry for each of the input's groups.
	Groups       []GroupConstraints
	Nodes        map[string]ExistingNode
	OfferingSets []OfferingSet
	Counters     []Counter
	// ZoneOf has each site's index into Zones, and Balanced the pools in which no zone is to hold over
	// half of the replicas. All are nil if nothing is spread by default.
	Zones    []string
	ZoneOf   []int
	Balanced map[string]bool
}

// GroupConstraints is what a group's pods ask of a node. Their preferences count as requirements.
type GroupConstraints struct {
	Size      pack.Vector
	Rules     []pack.Rule
	Templates bitset.Set
	// OfferingSets are those at which Solve would buy for the pods.
	OfferingSets []int
	Spreads      []Spread
	// Counted are the counters that count the pods.
	Counted []int
	// AffinityDomains each give every site's domain under an affinity or anti-affinity that concerns the pods.
	AffinityDomains [][]int
	// HasHostAffinity is set if the pods need others on their node, which the terrain does not describe.
	HasHostAffinity bool
}

// Spread is a topology spread constraint over domains larger than a node.
type Spread struct {
	Counter int
	// Self is 1 if the counter counts the constraint's own pods.
	Self                int
	MaxSkew, MinDomains int
	// Domains are those over which the minimum is taken.
	Domains []int
}

// Counter counts the pods that some spread constraints select.
type Counter struct {
	// DomainOf has each site's domain, or -1.
	DomainOf []int
	// Existing is the snapshot's pods in each domain.
	Existing []int
}

// ExistingNode is a node of the snapshot.
type ExistingNode struct {
	Template int
	Room     pack.Vector
	Counts   pack.Counts
}

// OfferingSet is what one pool sells on one site under one capacity type.
type OfferingSet struct {
	Template     int
	CapacityType offering.CapacityType
	// Counts is the DaemonSets' part in the rules of a node.
	Counts pack.Counts
	// Offerings are in order of price, and each has more of something than any before it.
	Offerings []PricedRoom
}

// PricedRoom is an instance type at a stall.
type PricedRoom struct {
	Price float64
	// Room is what the DaemonSets leave.
	Room pack.Vector
}

// BuildModel reads an input without planning for it.
func BuildModel(ctx context.Context, in Input) (*Model, error) {
	s, err := newSolver(ctx, in, mostSurveyedTies)
	if err != nil {
		return nil, err
	}
	s.findDomains(bitset.New(len(s.sites)))
	t := &Model{Resources: s.dims, Nodes: make(map[string]ExistingNode, len(s.hosts)), Counters: make([]Counter, len(s.counters))}
	for _, h := range s.hosts {
		t.Nodes[h.Node.Node.Name] = ExistingNode{Template: h.site.id, Room: h.room, Counts: h.tally}
	}
	for _, c := range s.counters {
		if c.kind == spread && c.layout != nil {
			t.Counters[c.id] = Counter{DomainOf: c.layout.domainOf, Existing: c.residents}
		}
	}
	if s.spreadsByDefault() {
		t.Zones, t.Balanced = s.numberZones(), map[string]bool{}
		for _, at := range s.sites {
			t.ZoneOf = append(t.ZoneOf, at.zone)
		}
		for _, p := range s.pools {
			t.Balanced[p.name()] = p.balances()
		}
	}
	var shelves []*shelf
	for _, at := range s.sites {
		for i := range at.shelves {
			shelves = append(shelves, &at.shelves[i])
			t.OfferingSets = append(t.OfferingSets, at.shelves[i].stall())
		}
	}
	for _, d := range s.demands {
		t.Groups = append(t.Groups, s.needsOf(d, shelves))
	}
	return t, nil
}

func (s *shelf) stall() OfferingSet {
	stall := OfferingSet{Template: s.site.id, CapacityType: s.capacityType, Counts: s.site.tally}
	for _, l := range s.sorted() {
		if !slices.ContainsFunc(stall.Offerings, func(w PricedRoom) bool { return w.Room.Holds(l.room) }) {
			stall.Offerings = append(stall.Offerings, PricedRoom{Price: l.Price, Room: l.room})
		}
	}
	return stall
}

func (s *solver) needsOf(d *demand, shelves []*shelf) GroupConstraints {
	st, sites := s.takeStance(d, s.attainable(d), true)
	if d.allowance == 0 {
		sites = bitset.New(len(s.sites))
	}
	needs := GroupConstraints{Size: d.size, Rules: st.rules, Templates: sites, HasHostAffinity: len(st.near) > 0}
	for _, t := range st.wide {
		if t.counter.kind == spread {
			needs.Spreads = append(needs.Spreads, Spread{Counter: t.counter.id, Self: t.self, MaxSkew: t.maxSkew, MinDomains: t.minDomains, Domains: t.domains})
		} else {
			needs.AffinityDomains = append(needs.AffinityDomains, t.counter.layout.domainOf)
		}
	}
	for _, c := range st.watched {
		if c.kind == spread {
			needs.Counted = append(needs.Counted, c.id)
		} else {
			needs.AffinityDomains = append(needs.AffinityDomains, c.layout.domainOf)
		}
	}
	var best tier
	for n, sh := range shelves {
		if !sites.Has(sh.site.id) || !sh.holds(d.size) || sh.site.tally.Copies(st.rules) == 0 {
			continue
		}
		switch t := sh.tierFor(d.size, s.dims); {
		case len(needs.OfferingSets) == 0 || t.compare(best) < 0:
			best, needs.OfferingSets = t, []int{n}
		case t == best:
			needs.OfferingSets = append(needs.OfferingSets, n)
		}
	}
	return needs
}

// attainable leaves out the preferences for sites that stronger ones, or the pod's requirements, rule out.
func (s *solver) attainable(d *demand) []preference {
	var held []preference
	sites := d.screening.allowed
	for _, p := range slices.Backward(d.preferences) {
		if p.term == nil {
			if sites.And(p.sites).Empty() {
				continue
			}
			sites = sites.And(p.sites)
		}
		held = append(held, p)
	}
	return held
}
