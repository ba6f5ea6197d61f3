package planner

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// count finds the counters that select each group. For those that concern some group, it then maps the
// templates to topology domains, and counts the pods of existing nodes and of DaemonSets.
func (r *termReader) count(templates *templateIndex, selectionLimit int) error {
	// A counter is relevant if a group has a term on it, or is selected by it. Running pods need to be
	// matched only against the former, which ofGroups indexes.
	relevant := make([]bool, len(r.problem.Counters))
	var ofGroups cluster.SelectorIndex[*model.Counter]
	for _, g := range r.problem.Groups {
		if r.problem.Stopped() {
			return nil
		}
		g.CountedBy = r.countersSelecting(g.Pod, &r.bySelector)
		for _, t := range g.Terms {
			if slices.Contains(g.CountedBy, t.Counter) {
				t.Self = 1
			}
			if c := t.Counter; !relevant[c.ID] && len(c.Selectors) > 0 {
				ofGroups.Add(c.Selectors[0], c)
			}
			relevant[t.Counter.ID] = true
		}
		if selectionLimit -= len(g.CountedBy); selectionLimit < 0 {
			return ErrTooManySelections
		}
	}
	for _, g := range r.problem.Groups {
		for _, c := range g.CountedBy {
			relevant[c.ID] = true
		}
	}
	if !slices.Contains(relevant, true) {
		return nil
	}
	r.setTopologies(relevant, templates)
	numberSharedValues(r.problem)
	irrelevant := func(c *model.Counter) bool { return !relevant[c.ID] }
	countExistingPods(r.problem, func(pod *corev1.Pod) podCounters {
		return podCounters{
			selectedBy: slices.DeleteFunc(r.countersSelecting(pod, &ofGroups), irrelevant),
			excludes:   slices.DeleteFunc(slices.Clone(r.exclusionsOf(pod)), irrelevant),
		}
	})
	countFollowers(r.problem.Groups)
	return nil
}

// countersSelecting returns, in order of ID, the counters of the index that select the pod, and those for its
// host ports and shared volume claims.
func (r *termReader) countersSelecting(pod *corev1.Pod, index *cluster.SelectorIndex[*model.Counter]) (counters []*model.Counter) {
	for c := range index.Candidates(pod) {
		if c.Kind == model.TopologySpread && c.Selectors[0].Labels.Empty() {
			continue // The scheduler counts nothing for an empty selector.
		}
		if !slices.ContainsFunc(c.Selectors, func(s cluster.PodSelector) bool { return !r.snapshot.Selects(s, pod) }) {
			counters = append(counters, c)
		}
	}
	if r.usesHostPorts {
		for _, port := range hostPorts(pod) {
			if c := r.byID[counterID(port.counter(), spreadScope{})]; c != nil {
				counters = append(counters, c)
			}
		}
	}
	if len(r.byClaim) > 0 {
		for v := range volumesOf(pod, r.snapshot.Listers) {
			if c := r.byClaim[v.claim]; c != nil {
				counters = append(counters, c)
			}
		}
	}
	slices.SortFunc(counters, func(a, b *model.Counter) int { return a.ID - b.ID })
	return slices.Compact(counters)
}

// setTopologies gives the relevant counters their domains. Those with one key and one scope share a topology.
func (r *termReader) setTopologies(relevant []bool, templates *templateIndex) {
	known := map[string]*model.Topology{}
	for _, c := range r.problem.Counters {
		if !relevant[c.ID] || c.ByHostname() {
			continue
		}
		id := c.Key + r.scopes[c.ID].id()
		if known[id] == nil {
			known[id] = newTopology(len(known), c.Key, r.scopes[c.ID], templates)
		}
		c.Topology = known[id]
		domains := c.Topology.DomainCount
		c.Existing, c.ExistingAntiAffinity, c.Followers = make([]int, domains), make([]int, domains), make([]int, domains)
	}
}

func newTopology(id int, key string, scope spreadScope, templates *templateIndex) *model.Topology {
	required := append([]string{key}, scope.keys...)
	keysRead := required
	var selector nodeaffinity.RequiredNodeAffinity
	if scope.honorAffinity {
		keysRead = slices.Concat(required, requirement.Keys(scope.owner.LabelRequirements))
		selector = nodeaffinity.GetRequiredNodeAffinity(scope.owner.Pod)
	}
	all := templates.problem.Templates
	topology := &model.Topology{ID: id, DomainOf: slices.Repeat([]int{-1}, len(all))}
	topology.Templates = templates.where(keysRead, func(node *corev1.Node) bool {
		if slices.ContainsFunc(required, func(key string) bool { _, ok := node.Labels[key]; return !ok }) {
			return false
		}
		selected, _ := selector.Match(node) // A broken term matches nothing.
		return selected && (!scope.honorTaints ||
			cluster.Tolerates(scope.owner.Pod, node, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute))
	})
	domains := numbering{}
	for n := range topology.Templates.All() {
		topology.DomainOf[n] = domains.of(all[n].Node.Labels[key])
	}
	topology.DomainCount = len(domains)
	return topology
}

// numberSharedValues fills in the SharedValues of each counter that has a SparedLabel. A value that only one
// pod has gets no number, so that such pods stay alike.
func numberSharedValues(problem *model.Problem) {
	byLabel := map[string]map[string]int32{}
	for _, c := range problem.Counters {
		if c.SparedLabel != "" && byLabel[c.SparedLabel] == nil {
			byLabel[c.SparedLabel] = sharedValues(problem, c.SparedLabel)
		}
		c.SharedValues = byLabel[c.SparedLabel]
	}
}

func sharedValues(problem *model.Problem, label string) map[string]int32 {
	numbers, pods := map[string]int32{}, map[string]int{}
	add := func(pod *corev1.Pod, count int) {
		if value, ok := pod.Labels[label]; ok {
			if pods[value] += count; pods[value] > 1 && numbers[value] == 0 {
				numbers[value] = int32(len(numbers) + 1)
			}
		}
	}
	for _, g := range problem.Groups {
		add(g.Pod, len(g.Names))
	}
	for _, daemon := range problem.Daemons {
		add(daemon.Pod, 1)
	}
	for _, node := range problem.Nodes {
		for _, pod := range node.Pods {
			add(pod, 1)
		}
	}
	return numbers
}

// podCounters is the counters that select a running pod or a DaemonSet's, and those whose pods it keeps away.
type podCounters struct{ selectedBy, excludes []*model.Counter }

// countExistingPods counts the pods of each existing node, and the daemons of each template.
func countExistingPods(problem *model.Problem, countersOf func(*corev1.Pod) podCounters) {
	bySignature := cluster.NewBySignature(countersOf)
	for _, node := range problem.Nodes {
		if problem.Stopped() {
			return
		}
		for pod, counters := range bySignature.On(&node.Node) {
			node.Counts = counters.addToNode(pod, node.Counts)
			counters.addToDomains(pod, node.Template)
		}
	}
	for _, daemon := range problem.Daemons {
		counters := countersOf(daemon.Pod)
		affectsTopology := slices.ContainsFunc(slices.Concat(counters.selectedBy, counters.excludes), func(c *model.Counter) bool { return !c.ByHostname() })
		for _, t := range problem.Templates {
			if slices.Contains(t.Daemons, daemon) {
				t.AffectsTopology = t.AffectsTopology || affectsTopology
				t.Counts = counters.addToNode(daemon.Pod, t.Counts)
			}
		}
	}
}

// countsPod reports whether a counter that selects the pod also counts it. A topology spread ignores terminating pods.
func countsPod(c *model.Counter, pod *corev1.Pod) bool {
	return c.Kind != model.TopologySpread || pod.DeletionTimestamp == nil
}

// addToNode returns a node's counts with the pod added under the counters by hostname.
func (p podCounters) addToNode(pod *corev1.Pod, node pack.Counts) pack.Counts {
	for _, c := range p.selectedBy {
		if c.ByHostname() && countsPod(c, pod) {
			node = node.Add([]pack.Rule{{ID: c.ID, Weight: 1, Limit: pack.NoLimit, Value: c.ValueOf(pod)}}, 1)
		}
	}
	for _, c := range p.excludes {
		if c.ByHostname() {
			node = node.Add([]pack.Rule{{ID: c.ID, Limit: 0, Spared: c.ValueOf(pod)}}, 1)
		}
	}
	return node
}

// addToDomains adds a pod on an existing node of the template to the counters themselves.
func (p podCounters) addToDomains(pod *corev1.Pod, template *model.Template) {
	for _, c := range p.selectedBy {
		switch {
		case !countsPod(c, pod):
		case c.ByHostname():
			c.Total++
		case c.Topology.DomainOf[template.ID] >= 0:
			c.Existing[c.Topology.DomainOf[template.ID]]++
			c.Total++
		}
	}
	for _, c := range p.excludes {
		if !c.ByHostname() && c.Topology.DomainOf[template.ID] >= 0 {
			c.ExistingAntiAffinity[c.Topology.DomainOf[template.ID]]++
		}
	}
}

// countFollowers fills in the Followers of each pod affinity's counter.
func countFollowers(groups []*model.Group) {
	for _, g := range groups {
		for _, t := range g.Terms {
			if c := t.Counter; c.Kind == model.Affinity && !c.ByHostname() {
				for _, domain := range c.Topology.DomainsOf(g.Screening.Allowed) {
					c.Followers[domain]++
				}
			}
		}
	}
}
