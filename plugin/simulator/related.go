package simulator

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// relatedPods finds, for each pod that a plan assigns, the other pods that can affect where it may go: those
// that its spread and affinity terms select, and those whose anti-affinity selects it. It may find too many.
type relatedPods struct {
	nodes              []cluster.Node
	assigned           map[*corev1.Pod]*assignedPod
	podSets            map[podSetID]*podSet
	selected           cluster.SelectorIndex[*podSet]
	antiAffinityOwners cluster.SelectorIndex[*podSet]
	// memberships caches the sets that each assigned pod belongs to, since one pod stands for its whole group.
	memberships map[*corev1.Pod][]*podSet
	lastID      int
	// domains caches, by label keys, a node for each combination of their values.
	domains map[string][]int
	// countedDomains caches the results of verification.countedDomains.
	countedDomains map[nodeSelection][]int
}

// assignedPod is a pod that the plan puts on nodes.
type assignedPod struct {
	// constrained is the pod as its profile sees it.
	constrained *corev1.Pod
	// spreads and affinities have the pods that its own terms select.
	spreads, affinities []*podSet
	// spreadsBeyondHosts is set if it has a spread over larger domains than nodes.
	spreadsBeyondHosts bool
}

// podSet is the pods that one selector matches, or else those that have it in an anti-affinity term.
type podSet struct {
	podSetID
	selector cluster.PodSelector
	byNode   map[int][]placedPod
	// occupied has the domains that byNode has a pod in, if the scope is onePerDomain.
	occupied map[occupiedDomain]bool
}

type podSetID struct {
	selector string
	// ownsAntiAffinity is set if the pods are those that have the selector in an anti-affinity term.
	ownsAntiAffinity bool
	scope            scope
	// topologyKey is set if the scope is onePerDomain.
	topologyKey string
}

// scope is which of a set's pods matter to a filter.
type scope int

const (
	everywhere scope = iota
	// sameNode is those on the node that is being filtered.
	sameNode
	// onePerDomain is enough for an affinity, which asks only whether there is any. Under the hostname it is
	// one pod in all, which shows that the pod at hand is not the first.
	onePerDomain
)

// occupiedDomain includes the namespace, because a set may have pods of namespaces that its term does not select.
type occupiedDomain struct {
	namespace, value string
	labelled         bool
}

// placedPod is one pod on a node.
type placedPod struct {
	id  int
	pod *corev1.Pod
}

func newRelatedPods(nodes []cluster.Node, assignments []planner.Assignment, constrained func(*corev1.Pod) *corev1.Pod) *relatedPods {
	r := &relatedPods{nodes: nodes, assigned: map[*corev1.Pod]*assignedPod{}, podSets: map[podSetID]*podSet{},
		memberships: map[*corev1.Pod][]*podSet{}, domains: map[string][]int{}, countedDomains: map[nodeSelection][]int{}}
	for _, assignment := range assignments {
		if r.assigned[assignment.Pod] == nil {
			r.assigned[assignment.Pod] = r.newAssignedPod(constrained(assignment.Pod))
		}
	}
	memberships := cluster.NewBySignature(r.podSetsOf)
	for n := range nodes {
		for pod, podSets := range memberships.On(&nodes[n]) {
			r.addTo(pod, podSets, n)
		}
	}
	return r
}

func (r *relatedPods) newAssignedPod(pod *corev1.Pod) *assignedPod {
	m := &assignedPod{constrained: pod}
	m.spreadsBeyondHosts = slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, cluster.SpreadsBeyondHosts)
	// Counts that the next pod may take over must cover its nodes too. See spreadCounts.
	counted := sameNode
	if m.spreadsBeyondHosts {
		counted = everywhere
	}
	for i, c := range pod.Spec.TopologySpreadConstraints {
		if c.WhenUnsatisfiable == corev1.DoNotSchedule {
			m.spreads = append(m.spreads, r.podSetFor(cluster.SpreadSelector(pod, &pod.Spec.TopologySpreadConstraints[i]), podSetID{scope: counted}))
		}
	}
	affinity, antiAffinity := cluster.RequiredAffinity(pod)
	for _, term := range affinity {
		selector := matchingAll(pod, affinity)
		m.affinities = append(m.affinities, r.podSetFor(selector, podSetID{scope: onePerDomain, topologyKey: term.TopologyKey}))
		if term.TopologyKey == corev1.LabelHostname {
			m.affinities = append(m.affinities, r.podSetFor(selector, podSetID{scope: sameNode}))
		}
	}
	for i := range antiAffinity {
		m.affinities = append(m.affinities, r.antiAffinitySet(pod, &antiAffinity[i], false))
	}
	return m
}

// matchingAll selects the pods whose labels match all of the terms. Only those meet a required affinity.
func matchingAll(owner *corev1.Pod, terms []corev1.PodAffinityTerm) cluster.PodSelector {
	all := cluster.AffinitySelector(owner, &terms[0])
	for _, term := range terms[1:] {
		requirements, _ := cluster.Selector(term.LabelSelector).Requirements() // One that selects nothing has none.
		all.Labels = all.Labels.Add(requirements...)
	}
	return all
}

// antiAffinitySet returns the pods that the term selects or, with owners, those that have it.
func (r *relatedPods) antiAffinitySet(owner *corev1.Pod, term *corev1.PodAffinityTerm, owners bool) *podSet {
	if term.TopologyKey != corev1.LabelHostname {
		return r.podSetFor(cluster.AffinitySelector(owner, term), podSetID{ownsAntiAffinity: owners, scope: onePerDomain, topologyKey: term.TopologyKey})
	}
	// A node has few pods, so it is cheaper to find too many than to keep a set for each value that is spared.
	widened, _ := cluster.WithoutOwnValue(owner, term)
	return r.podSetFor(cluster.AffinitySelector(owner, widened), podSetID{ownsAntiAffinity: owners, scope: sameNode})
}

// podSetFor returns the set that has this selector, and in all else this ID.
func (r *relatedPods) podSetFor(selector cluster.PodSelector, id podSetID) *podSet {
	id.selector = selector.ID()
	if r.podSets[id] == nil {
		r.podSets[id] = &podSet{podSetID: id, selector: selector, byNode: map[int][]placedPod{}, occupied: map[occupiedDomain]bool{}}
		if id.ownsAntiAffinity {
			r.antiAffinityOwners.Add(selector, r.podSets[id])
		} else {
			r.selected.Add(selector, r.podSets[id])
		}
	}
	return r.podSets[id]
}

func (c *podSet) mayMatch(pod *corev1.Pod) bool {
	return (c.selector.NamespaceLabels != nil || slices.Contains(c.selector.Namespaces, pod.Namespace)) &&
		c.selector.Labels.Matches(labels.Set(pod.Labels))
}

func (r *relatedPods) podSetsOf(pod *corev1.Pod) []*podSet {
	podSets, known := r.memberships[pod]
	if known {
		return podSets
	}
	for c := range r.selected.Candidates(pod) {
		if c.mayMatch(pod) {
			podSets = append(podSets, c)
		}
	}
	_, antiAffinity := cluster.RequiredAffinity(pod)
	for i := range antiAffinity {
		podSets = append(podSets, r.antiAffinitySet(pod, &antiAffinity[i], true))
	}
	if r.assigned[pod] != nil {
		r.memberships[pod] = podSets
	}
	return podSets
}

// add records a pod on a node.
func (r *relatedPods) add(pod *corev1.Pod, node int) { r.addTo(pod, r.podSetsOf(pod), node) }

func (r *relatedPods) addTo(pod *corev1.Pod, podSets []*podSet, node int) {
	r.lastID++
	for _, c := range podSets {
		if c.scope == onePerDomain {
			domain := occupiedDomain{namespace: pod.Namespace}
			if domain.value, domain.labelled = r.nodes[node].Node.Labels[c.topologyKey]; c.topologyKey == corev1.LabelHostname {
				domain.value = ""
			}
			if c.occupied[domain] {
				continue
			}
			c.occupied[domain] = true
		}
		c.byNode[node] = append(c.byNode[node], placedPod{r.lastID, pod})
	}
}

// affecting returns, by node, the pods of the sets, and those whose anti-affinity selects the pod, as far as
// they can affect whether it may go on the nodes of the assignments.
func (r *relatedPods) affecting(pod *corev1.Pod, podSets []*podSet, assignments []planner.Assignment) map[int][]placedPod {
	podSets = slices.Clip(podSets)
	for c := range r.antiAffinityOwners.Candidates(pod) {
		if c.mayMatch(pod) {
			podSets = append(podSets, c)
		}
	}
	if len(podSets) == 0 {
		return nil
	}
	found := map[int][]placedPod{}
	var targets []int
	for _, assignment := range assignments {
		if _, listed := found[assignment.Node]; !listed {
			found[assignment.Node], targets = nil, append(targets, assignment.Node)
		}
	}
	for _, c := range podSets {
		if c.scope == sameNode {
			for _, node := range targets {
				found[node] = append(found[node], c.byNode[node]...)
			}
			continue
		}
		for node, placed := range c.byNode {
			found[node] = append(found[node], placed...)
		}
	}
	for node, placed := range found {
		slices.SortFunc(placed, func(a, b placedPod) int { return a.id - b.id })
		found[node] = slices.Compact(placed)
	}
	return found
}
