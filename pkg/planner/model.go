package planner

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// Model is a summary of an input as the planner reads it, for a search that tries more layouts than Solve has
// time for. It is an estimate: what is found on it has yet to be planned and verified.
//
// A template is a number for the nodes, existing or new, that no pod of the input can tell apart by their labels
// and taints. See model.Template.
type Model struct {
	// Resources names the dimensions of every vector.
	Resources []corev1.ResourceName
	// Groups has an entry for each of the input's groups.
	Groups []GroupConstraints
	// Nodes has the snapshot's nodes by name.
	Nodes        map[string]ExistingNode
	OfferingSets []OfferingSet
	Counters     []Counter
	// ZoneOf has each template's index into Zones, and Balanced the pools in which no zone is to hold over
	// half of the replicas. All are nil if nothing is spread by default.
	Zones    []string
	ZoneOf   []int
	Balanced map[string]bool
}

// GroupConstraints is what a group's pods ask of a node. Their preferences count as requirements.
type GroupConstraints struct {
	Size pack.Vector
	// Rules cap the pods on one node, for host ports and for anti-affinity and spread by hostname.
	Rules []pack.Rule
	// Templates are those whose labels and taints suit the pods.
	Templates bitset.Set
	// OfferingSets has the indexes of the sets from which Solve would buy for the pods.
	OfferingSets []int
	Spreads      []Spread
	// Counted has the indexes of the counters that count the pods.
	Counted []int
	// AffinityDomains has an entry for each affinity or anti-affinity that concerns the pods, over domains larger
	// than a node. The entry has each template's domain.
	AffinityDomains [][]int
	// HasHostAffinity is set if the pods need others on their node, which the model does not describe.
	HasHostAffinity bool
}

// Spread is a topology spread constraint over domains larger than a node.
type Spread struct {
	// Counter is an index into Model.Counters.
	Counter int
	model.Spread
}

// Counter counts the pods that some topology spread constraints select.
type Counter struct {
	// DomainOf has each template's domain, or -1.
	DomainOf []int
	// Existing is the number of the snapshot's pods in each domain.
	Existing []int
}

// ExistingNode is a node of the snapshot.
type ExistingNode struct {
	Template int
	// Room is its allocatable less the requests of its pods, and Counts is how those count under the rules.
	Room   pack.Vector
	Counts pack.Counts
}

// OfferingSet is what one pool can launch with one template and one capacity type.
type OfferingSet struct {
	Template     int
	CapacityType offering.CapacityType
	// Counts is how the DaemonSets' pods count under the rules.
	Counts pack.Counts
	// Offerings are in order of price, and each has more of something than any before it.
	Offerings []PricedRoom
}

// PricedRoom is an offering of an OfferingSet.
type PricedRoom struct {
	Price float64
	// Room is what the DaemonSets leave.
	Room pack.Vector
}

// BuildModel reads an input without planning for it.
func BuildModel(ctx context.Context, in Input) (*Model, error) {
	problem, restrictions, err := read(ctx, in, maxModelSelections)
	if err != nil {
		return nil, err
	}
	problem.FindSpreadDomains(bitset.New(len(problem.Templates)))
	m := &Model{Resources: problem.Dimensions, Nodes: make(map[string]ExistingNode, len(problem.Nodes)), Counters: make([]Counter, len(problem.Counters))}
	for _, node := range problem.Nodes {
		m.Nodes[node.Node.Node.Name] = ExistingNode{Template: node.Template.ID, Room: node.Room, Counts: node.Counts}
	}
	for _, c := range problem.Counters {
		if c.Kind == model.TopologySpread && c.Topology != nil {
			m.Counters[c.ID] = Counter{DomainOf: c.Topology.DomainOf, Existing: c.Existing}
		}
	}
	if spreadsByDefault(in, problem) {
		m.Zones, m.Balanced = numberZones(problem), map[string]bool{}
		for _, t := range problem.Templates {
			m.ZoneOf = append(m.ZoneOf, t.Zone)
		}
		for _, p := range problem.Pools {
			m.Balanced[p.Name()] = p.BalancesZones()
		}
	}
	var sets []*model.OfferingSet
	for _, t := range problem.Templates {
		for i := range t.OfferingSets {
			sets = append(sets, &t.OfferingSets[i])
			m.OfferingSets = append(m.OfferingSets, summarizeOfferings(&t.OfferingSets[i]))
		}
	}
	for _, g := range problem.Groups {
		c := model.NewConstraints(g, attainablePreferences(g), true, restrictions[g.Index].Excluded)
		if restrictions[g.Index].MaxPods == 0 {
			c.Templates = bitset.New(len(problem.Templates))
		}
		m.Groups = append(m.Groups, summarizeConstraints(&c, bestOfferingSets(&c, sets, problem.Dimensions)))
	}
	return m, nil
}

func summarizeOfferings(set *model.OfferingSet) OfferingSet {
	summary := OfferingSet{Template: set.Template.ID, CapacityType: set.CapacityType, Counts: set.Template.Counts}
	for _, o := range set.ByPrice() {
		if !slices.ContainsFunc(summary.Offerings, func(cheaper PricedRoom) bool { return cheaper.Room.Holds(o.Room) }) {
			summary.Offerings = append(summary.Offerings, PricedRoom{Price: o.Price, Room: o.Room})
		}
	}
	return summary
}

func summarizeConstraints(c *model.Constraints, offeringSets []int) GroupConstraints {
	summary := GroupConstraints{
		Size: c.Group.Size, Rules: c.Rules, Templates: c.Templates, OfferingSets: offeringSets, HasHostAffinity: len(c.HostAffinities) > 0,
	}
	for _, t := range c.DomainTerms {
		if t.Counter.Kind == model.TopologySpread {
			summary.Spreads = append(summary.Spreads, Spread{Counter: t.Counter.ID, Spread: t.Spread})
		} else {
			summary.AffinityDomains = append(summary.AffinityDomains, t.Counter.Topology.DomainOf)
		}
	}
	for _, counter := range c.DomainCounters {
		if counter.Kind == model.TopologySpread {
			summary.Counted = append(summary.Counted, counter.ID)
		} else {
			summary.AffinityDomains = append(summary.AffinityDomains, counter.Topology.DomainOf)
		}
	}
	return summary
}

// bestOfferingSets returns the indexes of the sets that hold one of the pods, in the best tier that has any.
func bestOfferingSets(c *model.Constraints, sets []*model.OfferingSet, dims model.Dimensions) (indexes []int) {
	var best model.Tier
	for n, set := range sets {
		if !c.Templates.Has(set.Template.ID) || !set.Holds(c.Group.Size) || set.Template.Counts.Copies(c.Rules) == 0 {
			continue
		}
		switch tier := set.TierFor(c.Group.Size, dims); {
		case len(indexes) == 0 || tier.Compare(best) < 0:
			best, indexes = tier, []int{n}
		case tier == best:
			indexes = append(indexes, n)
		}
	}
	return indexes
}

// attainablePreferences leaves out the preferences for templates that stronger ones, or the pod's requirements, rule out.
func attainablePreferences(g *model.Group) (attainable []model.Preference) {
	templates := g.Screening.Allowed
	for _, p := range slices.Backward(g.Preferences) {
		if p.Term == nil {
			narrowed := templates.And(p.Templates)
			if narrowed.Empty() {
				continue
			}
			templates = narrowed
		}
		attainable = append(attainable, p)
	}
	return attainable
}
