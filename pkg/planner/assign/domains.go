package assign

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// constraints are a group's constraints, with the templates that they allow divided into domains.
type constraints struct {
	model.Constraints
	domains []*domain
	// nodesWithRoom is how many existing nodes had room for a pod before any was assigned.
	nodesWithRoom int
}

// rank is the Rank of the pods' items: by priority, and within one the on-demand part of a spot share first.
func (c *constraints) rank() int64 {
	rank := 2 * int64(c.Group.Priority)
	if c.KeepsOnDemandShare() {
		rank++
	}
	return rank
}

// domain is templates that are in the same topology domain under every term that concerns a group. For
// pods that spread by zone it is a zone, and for pods that no term concerns it is all that they may use.
type domain struct {
	templates bitset.Set
	// example is the ID of one of the templates.
	example int
	// zone is "" if the templates span several.
	zone string
	// nodes are the existing nodes that had room for a pod at the start, the fullest first. The first
	// fullNodes of them are known to have none left.
	nodes     []*model.Node
	fullNodes int
	// canLaunch is set if some offering holds a pod, and tier is then the best tier that does.
	canLaunch bool
	tier      model.Tier
	// cheapestRoom caches the result of assigner.cheapestRoom.
	cheapestRoom pack.Vector
	// item collects the pods that need a new node here.
	item *Item
}

func (a *assigner) newConstraints(g *model.Group, preferences []model.Preference, respectsOthers bool) *constraints {
	c := &constraints{Constraints: model.NewConstraints(g, preferences, respectsOthers, a.restrictions[g.Index].Excluded)}
	var topologies []*model.Topology
	for _, t := range c.DomainTerms {
		topologies = append(topologies, t.Counter.Topology)
	}
	for _, counter := range c.DomainCounters {
		if !slices.Contains(topologies, counter.Topology) {
			topologies = append(topologies, counter.Topology)
		}
	}
	known := map[string]*domain{}
	var key []byte
	for id := range c.Templates.All() {
		template := a.problem.Templates[id]
		if template.Pool != nil && template.Counts.Copies(c.Rules) == 0 {
			continue // A DaemonSet's pod is in the way.
		}
		key = key[:0]
		for _, topology := range topologies {
			key = binary.AppendVarint(key, int64(topology.DomainOf[id]))
		}
		// A DaemonSet's pod may meet an affinity by hostname, so the templates that have one stand apart.
		for _, t := range c.HostAffinities {
			key = append(key, byte(min(template.Counts.Count(t.Counter.ID), 1)))
		}
		d := known[string(key)]
		if d == nil {
			d = &domain{templates: bitset.New(len(a.problem.Templates)), example: id, zone: template.ZoneName}
			known[string(key)], c.domains = d, append(c.domains, d)
		}
		d.add(template, g.Size, a.problem.Dimensions)
	}
	for _, d := range c.domains {
		slices.SortFunc(d.nodes, func(x, y *model.Node) int { return x.Index - y.Index })
		c.nodesWithRoom += len(d.nodes)
	}
	return c
}

// add adds a template, with those of its nodes and offerings that hold a pod of this size.
func (d *domain) add(template *model.Template, size pack.Vector, dims model.Dimensions) {
	d.templates.Add(template.ID)
	if d.zone != template.ZoneName {
		d.zone = ""
	}
	for _, node := range template.Nodes {
		if !node.Closed && node.Room.Copies(size) > 0 {
			d.nodes = append(d.nodes, node)
		}
	}
	for i := range template.OfferingSets {
		set := &template.OfferingSets[i]
		if tier := set.TierFor(size, dims); (!d.canLaunch || tier.Compare(d.tier) < 0) && set.Holds(size) {
			d.canLaunch, d.tier = true, tier
		}
	}
}

// compareDomains puts first the better domain for the next pod: the one into which more groups could then
// follow it, the better tier, the one that evens out topology spreads, and last by the pods in its zone.
func (a *assigner) compareDomains(c *constraints, x, y *domain) int {
	byZone := a.podsInZone[x.zone] - a.podsInZone[y.zone]
	if a.options.GatherZones {
		byZone = -byZone
	}
	return cmp.Or(a.followersAdmitted(c, y)-a.followersAdmitted(c, x), x.tier.Compare(y.tier), a.spreadCount(c, x)-a.spreadCount(c, y), byZone)
}

// followersAdmitted counts the groups whose pod affinity would be met in the domain once the pod is there.
func (a *assigner) followersAdmitted(c *constraints, d *domain) (groups int) {
	for _, counter := range c.DomainCounters {
		if n := counter.Topology.DomainOf[d.example]; counter.Kind == model.Affinity && n >= 0 && a.result.DomainCounts.Selected(counter, n) == 0 {
			groups += counter.Followers[n]
		}
	}
	return groups
}

// spreadCount sums the pods in the domain over the topology spreads that select the pod.
func (a *assigner) spreadCount(c *constraints, d *domain) (pods int) {
	for _, counter := range c.DomainCounters {
		if n := counter.Topology.DomainOf[d.example]; counter.Kind == model.TopologySpread && n >= 0 {
			pods += a.result.DomainCounts.Selected(counter, n)
		}
	}
	return pods
}
