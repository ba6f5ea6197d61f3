package model

import (
	"math"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// DomainCounts is the value of every counter while pods are placed one by one. Its methods mirror
// kube-scheduler's PodTopologySpread and InterPodAffinity filters.
type DomainCounts struct {
	// selected and antiAffine are indexed by counter and domain. They start as Counter.Existing and
	// Counter.ExistingAntiAffinity.
	selected, antiAffine [][]int
	// totals is indexed by counter, and starts as Counter.Total.
	totals []int
}

// NewDomainCounts returns the counts before any pod is placed.
func NewDomainCounts(counters []*Counter) DomainCounts {
	var d DomainCounts
	for _, c := range counters {
		d.selected = append(d.selected, slices.Clone(c.Existing))
		d.antiAffine = append(d.antiAffine, slices.Clone(c.ExistingAntiAffinity))
		d.totals = append(d.totals, c.Total)
	}
	return d
}

// Selected is the number of pods that the counter selects in a domain.
func (d *DomainCounts) Selected(c *Counter, domain int) int { return d.selected[c.ID][domain] }

// Obstacle returns the counter that keeps one more pod out of the template's domains, or nil. That is one
// of the pod's own terms, or the anti-affinity of a pod that is there.
func (d *DomainCounts) Obstacle(c *Constraints, template int) *Counter {
	for _, t := range c.DomainTerms {
		if !d.meets(c.Group, t, t.Counter.Topology.DomainOf[template]) {
			return t.Counter
		}
	}
	for _, counter := range c.DomainCounters {
		domain := counter.Topology.DomainOf[template]
		if domain >= 0 && d.antiAffine[counter.ID][domain] > 0 {
			return counter
		}
	}
	return nil
}

func (d *DomainCounts) meets(g *Group, t *Term, domain int) bool {
	kind, counts := t.Counter.Kind, d.selected[t.Counter.ID]
	switch {
	case domain < 0:
		return kind == AntiAffinity
	case kind == AntiAffinity:
		return counts[domain] == 0
	case kind == Affinity:
		return counts[domain] > 0 || d.mayBeFirst(g, t)
	}
	return counts[domain]+t.Self <= d.MaxInDomain(t)
}

// MaxInDomain is the most selected pods that a topology spread lets a domain have once it has taken one: its
// maxSkew, above what kube-scheduler calls the global minimum. Beside the term's own domains, each that has
// a selected pod counts, since that pod has or gets a node there.
func (d *DomainCounts) MaxInDomain(t *Term) int {
	counts := d.selected[t.Counter.ID]
	if slices.ContainsFunc(t.Domains, func(domain int) bool { return counts[domain] == 0 }) {
		return t.MaxSkew
	}
	domains, minimum := 0, math.MaxInt
	for _, count := range counts {
		if count > 0 {
			domains, minimum = domains+1, min(minimum, count)
		}
	}
	if domains == 0 || domains < t.MinDomains {
		return t.MaxSkew
	}
	return minimum + t.MaxSkew
}

// MeetsHostAffinities reports whether a node with these counts meets the pod's affinities by hostname.
func (d *DomainCounts) MeetsHostAffinities(c *Constraints, node pack.Counts) bool {
	return !slices.ContainsFunc(c.HostAffinities, func(t *Term) bool { return node.Count(t.Counter.ID) == 0 && !d.mayBeFirst(c.Group, t) })
}

// mayBeFirst reports whether an affinity is waived because it selects the pod itself and no other pod yet.
// As in kube-scheduler, a pod's required terms are waived all together or not at all.
func (d *DomainCounts) mayBeFirst(g *Group, t *Term) bool {
	if t.Self == 0 || d.totals[t.Counter.ID] > 0 {
		return false
	}
	required := func(c *Counter) bool { return c.Kind == Affinity && !c.Preferred && c.Name == "" }
	return !required(t.Counter) || !slices.ContainsFunc(g.Terms, func(other *Term) bool {
		return required(other.Counter) && d.totals[other.Counter.ID] > 0
	})
}

// Add counts pods into the template's domains. A negative number takes them out.
func (d *DomainCounts) Add(c *Constraints, template, pods int) {
	for _, counter := range c.DomainCounters {
		if domain := counter.Topology.DomainOf[template]; domain >= 0 {
			d.selected[counter.ID][domain] += pods
			d.totals[counter.ID] += pods
		}
	}
	for _, counter := range c.HostAffinityCounters {
		d.totals[counter.ID] += pods
	}
	for _, t := range c.DomainTerms {
		if domain := t.Counter.Topology.DomainOf[template]; t.Counter.Kind == AntiAffinity && domain >= 0 {
			d.antiAffine[t.Counter.ID][domain] += pods
		}
	}
}
