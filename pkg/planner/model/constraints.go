package model

import (
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// Constraints is what a group's pods ask of a node when some of their preferences count as required.
//
// Terms by hostname become Rules, which the packer can keep by itself. Terms over larger domains, such as
// zones, depend on the order in which pods are placed, and are checked against DomainCounts.
type Constraints struct {
	Group *Group
	// Preferences are those that count as required.
	Preferences []Preference
	// RespectsOthers is set if the preferred anti-affinities and spreads of other pods count as required too.
	RespectsOthers bool

	// Templates are those whose labels and taints suit the pods.
	Templates bitset.Set
	// Rules cap the pods on one node, for host ports and for anti-affinity and spread by hostname.
	Rules []pack.Rule
	// DomainTerms are the group's terms over domains larger than a node, and DomainCounters the counters
	// over such domains that select its pods.
	DomainTerms    []*Term
	DomainCounters []*Counter
	// HostAffinities are the group's pod affinities by hostname, and HostAffinityCounters the counters of
	// such affinities that select its pods.
	HostAffinities       []*Term
	HostAffinityCounters []*Counter
}

// NewConstraints returns the group's constraints with the given preferences. The excluded templates, which
// may be nil, are left out.
func NewConstraints(g *Group, preferences []Preference, respectsOthers bool, excluded bitset.Set) Constraints {
	c := Constraints{Group: g, Preferences: preferences, RespectsOthers: respectsOthers, Templates: g.Screening.Allowed}
	if excluded != nil {
		c.Templates = c.Templates.Where(func(id int) bool { return !excluded.Has(id) })
	}
	for _, p := range preferences {
		if p.Term == nil {
			c.Templates = c.Templates.And(p.Templates)
		}
	}
	var rules pack.Counts
	for _, t := range g.Terms {
		switch counter := t.Counter; {
		case counter.Preferred && !slices.ContainsFunc(preferences, func(p Preference) bool { return p.Term == t }):
			// The preference has been given up.
		case !counter.ByHostname():
			c.DomainTerms = append(c.DomainTerms, t)
		case counter.Kind == Affinity:
			c.HostAffinities = append(c.HostAffinities, t)
		case counter.Kind == TopologySpread:
			// An empty node could always be bought, so the global minimum is taken to be 0.
			rules = rules.Add([]pack.Rule{{ID: counter.ID, Limit: t.MaxSkew}}, 1)
		case counter.ValueOf(g.Pod) != 0:
			rules = rules.Add([]pack.Rule{{ID: counter.ID, Limit: 0, Spared: counter.ValueOf(g.Pod)}}, 1)
		default:
			// An anti-affinity or a host port allows no selected pod but the pod itself.
			rules = rules.Add([]pack.Rule{{ID: counter.ID, Limit: t.Self}}, 1)
		}
	}
	for _, counter := range g.CountedBy {
		switch {
		case counter.Preferred && !respectsOthers:
			// Such a counter must not tie the pods to a domain either.
		case !counter.ByHostname():
			c.DomainCounters = append(c.DomainCounters, counter)
		default:
			rules = rules.Add([]pack.Rule{{ID: counter.ID, Weight: 1, Limit: pack.NoLimit, Value: counter.ValueOf(g.Pod)}}, 1)
			if counter.Kind == Affinity {
				c.HostAffinityCounters = append(c.HostAffinityCounters, counter)
			}
		}
	}
	c.Rules = rules
	return c
}

// DependsOnOrder reports whether placing one of the pods can change where the next pod, of any group, may go
// in other ways than by using up a node.
func (c *Constraints) DependsOnOrder() bool {
	return len(c.DomainTerms)+len(c.DomainCounters)+len(c.HostAffinities)+len(c.HostAffinityCounters) > 0
}

// SplitAffinities returns the constraints without the pod affinities and anti-affinities over domains larger than a
// node, whether they are the group's own or select its pods. It also returns the topologies of those.
func (c *Constraints) SplitAffinities() (rest Constraints, topologies []*Topology) {
	rest = *c
	rest.DomainTerms, rest.DomainCounters = nil, nil
	for _, t := range c.DomainTerms {
		if t.Counter.Kind == TopologySpread {
			rest.DomainTerms = append(rest.DomainTerms, t)
		} else {
			topologies = append(topologies, t.Counter.Topology)
		}
	}
	for _, counter := range c.DomainCounters {
		if counter.Kind == TopologySpread {
			rest.DomainCounters = append(rest.DomainCounters, counter)
		} else {
			topologies = append(topologies, counter.Topology)
		}
	}
	return rest, topologies
}

// KeepsOnDemandShare reports whether the pods are required to be on demand for their spot share.
func (c *Constraints) KeepsOnDemandShare() bool {
	return slices.ContainsFunc(c.Preferences, func(p Preference) bool { return p.OnDemandShare })
}
