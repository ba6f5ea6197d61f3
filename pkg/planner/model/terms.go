package model

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
)

// TermKind says what a term asks of the pods that it counts.
type TermKind int

// The kinds of term.
const (
	TopologySpread TermKind = iota
	Affinity
	AntiAffinity
	// HostPort works as an anti-affinity by hostname between the pods that use one port.
	HostPort
)

// Term is one of a pod's constraints on where other pods are.
type Term struct {
	Counter *Counter
	// Self is 1 if the term counts the pod that has it, and otherwise 0.
	Self int

	// The fields below are set only for a topology spread.

	MaxSkew, MinDomains int
	// Domains are the eligible domains, over which the global minimum is taken.
	Domains []int
}

// Counter counts the pods that a term selects, in each domain of its topology key. Terms that select
// the same pods in the same way share one.
type Counter struct {
	// ID is its position in Problem.Counters. For a counter by hostname it is also the ID of its pack.Rule.
	ID   int
	Kind TermKind
	Key  string
	// Preferred is set if its terms are preferences.
	Preferred bool
	// Selectors must all match a pod. A counter for a host port, or for the pods that share a volume
	// claim, has none, and has the port or the claim as its Name.
	Selectors []cluster.PodSelector
	Name      string
	// SparedLabel is set for an anti-affinity by hostname that spares the pods which share the value of this label
	// with the term's owner. Selectors leave that exception out, so that one counter serves all values.
	SparedLabel string
	// SharedValues numbers, from 1, the values of SparedLabel that several pods have.
	SharedValues map[string]int32
	// Total is the number of selected pods on existing nodes, in all domains together.
	Total int

	// The fields below are empty for a counter by hostname, whose counts are in Node.Counts, and for one
	// that concerns no group. The slices are indexed by domain.

	Topology *Topology
	// Existing is the number of selected pods on existing nodes.
	Existing []int
	// ExistingAntiAffinity is the number of pods on existing nodes that have this anti-affinity, and so
	// keep the selected pods out of their domain.
	ExistingAntiAffinity []int
	// Followers is the number of groups that have this affinity and could use the domain.
	Followers []int
}

// ByHostname reports whether each node is a domain of its own.
func (c *Counter) ByHostname() bool { return c.Key == corev1.LabelHostname }

// ValueOf returns the pod's pack.Rule.Value under the counter. It is 0 if no other pod can share it.
func (c *Counter) ValueOf(pod *corev1.Pod) int32 {
	if c.SparedLabel == "" {
		return 0
	}
	if value, ok := pod.Labels[c.SparedLabel]; ok {
		return c.SharedValues[value]
	}
	return 0
}

// String describes the counter's terms, for the reason that a pod's owner is given.
func (c *Counter) String() string {
	if c.Kind == HostPort {
		return "host port " + c.Name
	}
	if c.Name != "" {
		return "volume claim " + c.Name + ", which its pods share,"
	}
	name := [...]string{TopologySpread: "topology spread", Affinity: "pod affinity", AntiAffinity: "pod anti-affinity"}[c.Kind]
	return fmt.Sprintf("%s by %s among pods with %s", name, c.Key, cmp.Or(c.Selectors[0].Labels.String(), "any labels"))
}

// Topology maps templates to the domains of one topology key. Domains are numbered from 0.
type Topology struct {
	ID          int
	DomainCount int
	// DomainOf has each template's domain. It is -1 if the template lacks the key, or if a spread's node
	// inclusion policies leave it out.
	DomainOf []int
	// Templates are those that have a domain.
	Templates bitset.Set
}

// DomainsOf returns the domains that the templates are in.
func (t *Topology) DomainsOf(templates bitset.Set) []int {
	var domains []int
	seen := make([]bool, t.DomainCount)
	for id := range templates.And(t.Templates).All() {
		if domain := t.DomainOf[id]; !seen[domain] {
			seen[domain], domains = true, append(domains, domain)
		}
	}
	return domains
}

// FindSpreadDomains sets the eligible domains of every topology spread, and reports whether any has more
// than before. A domain is eligible if it has a node, if one of the planned templates is in it, or if one
// of the pod's pools could launch there.
func (p *Problem) FindSpreadDomains(planned bitset.Set) (grew bool) {
	type key struct{ screening, topology int }
	known := map[key][]int{}
	for _, g := range p.Groups {
		for _, t := range g.Terms {
			if t.Counter.Kind != TopologySpread || t.Counter.ByHostname() {
				continue
			}
			topology := t.Counter.Topology
			k := key{g.Screening.ID, topology.ID}
			if known[k] == nil {
				known[k] = topology.DomainsOf(p.eligibleTemplates(g, planned))
				for id := range topology.Templates.All() {
					template := p.Templates[id]
					template.AffectsTopology = template.AffectsTopology || !slices.Contains(known[k], topology.DomainOf[id])
				}
			}
			grew = grew || len(known[k]) > len(t.Domains)
			t.Domains = known[k]
		}
	}
	return grew
}

// eligibleTemplates returns the templates whose domains count for the group's topology spreads.
func (p *Problem) eligibleTemplates(g *Group, planned bitset.Set) bitset.Set {
	pools := map[*Pool]bool{}
	for id := range g.Screening.Allowed.All() {
		pools[p.Templates[id].Pool] = true
	}
	return p.TemplatesWhere(func(t *Template) bool {
		// A pod that its volume ties down would wait for ever on an empty zone that it cannot enter.
		return t.Pool == nil || planned.Has(t.ID) || pools[t.Pool] && (!g.HasZonalVolume || g.Screening.Allowed.Has(t.ID))
	})
}
