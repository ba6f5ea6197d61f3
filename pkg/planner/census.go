package planner

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// findGuards makes counters for the anti-affinity and host ports of pods that are in place
// already, or that DaemonSets will bring. Such pods keep newcomers away.
func (s *solver) findGuards() {
	s.guards = map[*corev1.Pod][]*counter{}
	s.portsMatter = slices.ContainsFunc(s.counters, func(c *counter) bool { return c.kind == hostPort })
	for _, d := range s.daemons {
		s.guardsOf(d.pod)
	}
	read := cluster.NewBySignature(s.guardsOf)
	for i := range s.in.Cluster.Nodes {
		for range read.On(&s.in.Cluster.Nodes[i]) {
			// Asking makes the counters.
			continue
		}
	}
}

// guardsOf returns the counters by which a pod keeps others away.
func (s *solver) guardsOf(pod *corev1.Pod) []*counter {
	_, apart := cluster.RequiredAffinity(pod)
	if len(apart) == 0 && !s.portsMatter {
		return nil
	}
	if s.guards[pod] != nil {
		return s.guards[pod]
	}
	for i := range apart {
		s.guards[pod] = append(s.guards[pod], s.counterFor(affinityCounter(antiAffinity, pod, &apart[i])))
	}
	for _, port := range hostPorts(pod) {
		if port.exclusive {
			s.guards[pod] = append(s.guards[pod], s.counterFor(port.counter()))
		}
	}
	return s.guards[pod]
}

// countersOf returns the counters that select the pod, in order.
func (s *solver) countersOf(pod *corev1.Pod, index *cluster.SelectorIndex[*counter]) (into []*counter) {
	for c := range index.Candidates(pod) {
		if c.kind == spread && c.selectors[0].Labels.Empty() {
			continue // The scheduler counts nothing for an empty selector.
		}
		if !slices.ContainsFunc(c.selectors, func(x cluster.PodSelector) bool { return !s.in.Cluster.Selects(x, pod) }) {
			into = append(into, c)
		}
	}
	if s.portsMatter {
		for _, port := range hostPorts(pod) {
			if c := s.counterByID[counterID(port.counter())]; c != nil {
				into = append(into, c)
			}
		}
	}
	if len(s.sharedClaims) > 0 {
		for v := range volumesOf(pod, s.in.Cluster.Listers) {
			if c := s.sharedClaims[v.claim]; c != nil {
				into = append(into, c)
			}
		}
	}
	slices.SortFunc(into, func(a, b *counter) int { return a.id - b.id })
	return slices.Compact(into)
}

// takeCensus relates the groups to the counters, and counts the pods that are in place.
func (s *solver) takeCensus() {
	relevant := make([]bool, len(s.counters))
	var owned cluster.SelectorIndex[*counter]
	for _, d := range s.demands {
		if s.stopped() {
			return
		}
		d.counted = s.countersOf(d.Pod, &s.selecting)
		for _, t := range d.terms {
			if slices.Contains(d.counted, t.counter) {
				t.self = 1
			}
			if c := t.counter; !relevant[c.id] && len(c.selectors) > 0 {
				owned.Add(c.selectors[0], c)
			}
			relevant[t.counter.id] = true
		}
		if s.tiesLeft -= len(d.counted); s.tiesLeft < 0 {
			return
		}
	}
	for _, d := range s.demands {
		for _, c := range d.counted {
			relevant[c.id] = true
		}
	}
	if !slices.Contains(relevant, true) {
		return
	}
	s.layOut(relevant)
	irrelevant := func(c *counter) bool { return !relevant[c.id] }
	bearingOf := func(pod *corev1.Pod) bearing {
		return bearing{slices.DeleteFunc(s.countersOf(pod, &owned), irrelevant), slices.DeleteFunc(slices.Clone(s.guardsOf(pod)), irrelevant)}
	}
	bearings := cluster.NewBySignature(bearingOf)
	for _, h := range s.hosts {
		if s.stopped() {
			return
		}
		for pod, b := range bearings.On(&h.Node) {
			h.tally = b.count(pod, h.site, h.tally)
		}
	}
	for _, d := range s.daemons {
		b := bearingOf(d.pod)
		wide := slices.ContainsFunc(slices.Concat(b.selected, b.guards), func(c *counter) bool { return !c.perHost() })
		for _, at := range s.sites {
			if slices.Contains(at.daemons, d) {
				at.sways = at.sways || wide
				at.tally = b.count(d.pod, nil, at.tally)
			}
		}
	}
	s.findWanted()
}

// layOut gives the relevant counters their domains.
func (s *solver) layOut(relevant []bool) {
	layouts := map[string]*layout{}
	for _, c := range s.counters {
		if relevant[c.id] && !c.perHost() {
			id := c.key + c.scope.id()
			if layouts[id] == nil {
				layouts[id] = s.newLayout(len(layouts), c)
			}
			c.layout = layouts[id]
			domains := len(c.layout.names)
			c.residents, c.guards, c.wanted = make([]int, domains), make([]int, domains), make([]int, domains)
		}
	}
}

// bearing is the counters that select a pod in place, and those by which it keeps others away.
type bearing struct{ selected, guards []*counter }

// count adds a pod to its host's tally and, if the host exists, to the domains of its site.
func (b bearing) count(pod *corev1.Pod, at *site, tally pack.Counts) pack.Counts {
	for _, c := range b.selected {
		switch {
		case c.kind == spread && pod.DeletionTimestamp != nil:
		case c.perHost():
			tally = tally.Add([]pack.Rule{{ID: c.id, Weight: 1, Limit: pack.NoLimit}}, 1)
			if at != nil {
				c.total++
			}
		case at != nil && c.layout.domainOf[at.id] >= 0:
			c.residents[c.layout.domainOf[at.id]]++
			c.total++
		}
	}
	for _, c := range b.guards {
		switch {
		case c.perHost():
			tally = tally.Add([]pack.Rule{{ID: c.id, Limit: 0}}, 1)
		case at != nil && c.layout.domainOf[at.id] >= 0:
			c.guards[c.layout.domainOf[at.id]]++
		}
	}
	return tally
}

func (s *solver) newLayout(id int, c *counter) *layout {
	keys := append([]string{c.key}, c.scope.keys...)
	read := keys
	var selector nodeaffinity.RequiredNodeAffinity
	if c.scope.affinity {
		read = slices.Concat(keys, requirement.Keys(c.scope.owner.mentioned))
		selector = nodeaffinity.GetRequiredNodeAffinity(c.scope.owner.Pod)
	}
	l := &layout{id: id, domainOf: slices.Repeat([]int{-1}, len(s.sites))}
	l.sites = s.sitesWhere(read, func(node *corev1.Node) bool {
		if slices.ContainsFunc(keys, func(key string) bool { _, ok := node.Labels[key]; return !ok }) {
			return false
		}
		selected, _ := selector.Match(node) // A broken term matches nothing.
		return selected && (!c.scope.taints ||
			cluster.Tolerates(c.scope.owner.Pod, node, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute))
	})
	domains := numbering{}
	for at := range l.sites.All() {
		name := s.sites[at].node.Labels[c.key]
		if l.domainOf[at] = domains.of(name); l.domainOf[at] == len(l.names) {
			l.names = append(l.names, name)
		}
	}
	return l
}

// domainsAmong returns the domains that the sites are in.
func (l *layout) domainsAmong(sites bitset.Set) []int {
	var domains []int
	seen := make([]bool, len(l.names))
	for at := range sites.And(l.sites).All() {
		if domain := l.domainOf[at]; !seen[domain] {
			seen[domain], domains = true, append(domains, domain)
		}
	}
	return domains
}

func (s *solver) findWanted() {
	for _, d := range s.demands {
		for _, t := range d.terms {
			if c := t.counter; c.kind == affinity && !c.perHost() {
				for _, domain := range c.layout.domainsAmong(d.screening.allowed) {
					c.wanted[domain]++
				}
			}
		}
	}
}

// findDomains gives each spread its domains: wherever a node stands or is planned, and wherever one
// of the pod's pools could launch. It reports whether any has more than before.
func (s *solver) findDomains(planned bitset.Set) (grew bool) {
	type reach struct{ screening, layout int }
	known := map[reach][]int{}
	for _, d := range s.demands {
		for _, t := range d.terms {
			c := t.counter
			if c.kind != spread || c.perHost() {
				continue
			}
			id := reach{d.screening.id, c.layout.id}
			if known[id] == nil {
				known[id] = c.layout.domainsAmong(s.reachOf(d, planned))
				for at := range c.layout.sites.All() {
					s.sites[at].sways = s.sites[at].sways || !slices.Contains(known[id], c.layout.domainOf[at])
				}
			}
			grew = grew || len(known[id]) > len(t.domains)
			t.domains = known[id]
		}
	}
	return grew
}

func (s *solver) reachOf(d *demand, planned bitset.Set) bitset.Set {
	pools := map[*pool]bool{}
	for at := range d.screening.allowed.All() {
		pools[s.sites[at].pool] = true
	}
	return s.everywhere.Where(func(at int) bool {
		p := s.sites[at].pool
		// A pod that its volume ties down would wait for ever on a zone that it cannot enter.
		return p == nil || planned.Has(at) || pools[p] && (!d.zonalVolume || d.screening.allowed.Has(at))
	})
}
