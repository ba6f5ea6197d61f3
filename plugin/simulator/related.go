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
	assigned           map[*corev1.Pod]*assignedPod
	podSets            map[podSetID]*podSet
	selected           cluster.SelectorIndex[*podSet]
	antiAffinityOwners cluster.SelectorIndex[*podSet]
	// memberships caches the sets that each assigned pod belongs to, since one pod stands for its whole group.
	memberships map[*corev1.Pod][]*podSet
	lastID      int
	// domains caches, by label keys, a node for each combination of their values.
	domains map[string][]int
}

// assignedPod is a pod that the plan puts on nodes.
type assignedPod struct {
	// constrained is the pod as its profile sees it.
	constrained *corev1.Pod
	// selects has the pods that its own terms select.
	selects []*podSet
}

// podSet is the pods that one selector matches, or else those that have it in an anti-affinity term.
type podSet struct {
	podSetID
	selector cluster.PodSelector
	byNode   map[int][]placedPod
}

type podSetID struct {
	selector string
	// ownsAntiAffinity is set if the pods are those that have the selector in an anti-affinity term.
	ownsAntiAffinity bool
	// sameNodeOnly is set if the topology key is the hostname, so that only the pods on the filtered node matter.
	sameNodeOnly bool
}

// placedPod is one pod on a node.
type placedPod struct {
	id  int
	pod *corev1.Pod
}

func newRelatedPods(nodes []cluster.Node, assignments []planner.Assignment, constrained func(*corev1.Pod) *corev1.Pod) *relatedPods {
	r := &relatedPods{assigned: map[*corev1.Pod]*assignedPod{}, podSets: map[podSetID]*podSet{},
		memberships: map[*corev1.Pod][]*podSet{}, domains: map[string][]int{}}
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
	for i, c := range pod.Spec.TopologySpreadConstraints {
		if c.WhenUnsatisfiable == corev1.DoNotSchedule {
			selector := cluster.SpreadSelector(pod, &pod.Spec.TopologySpreadConstraints[i])
			m.selects = append(m.selects, r.podSetFor(selector, false, c.TopologyKey == corev1.LabelHostname))
		}
	}
	affinity, antiAffinity := cluster.RequiredAffinity(pod)
	for i := range affinity {
		// Pods on all nodes matter: only if there is none anywhere may this one be the first.
		m.selects = append(m.selects, r.podSetFor(cluster.AffinitySelector(pod, &affinity[i]), false, false))
	}
	for i := range antiAffinity {
		m.selects = append(m.selects, r.podSetFor(cluster.AffinitySelector(pod, &antiAffinity[i]), false, antiAffinity[i].TopologyKey == corev1.LabelHostname))
	}
	return m
}

func (r *relatedPods) podSetFor(selector cluster.PodSelector, ownsAntiAffinity, sameNodeOnly bool) *podSet {
	id := podSetID{selector.ID(), ownsAntiAffinity, sameNodeOnly}
	if r.podSets[id] == nil {
		r.podSets[id] = &podSet{podSetID: id, selector: selector, byNode: map[int][]placedPod{}}
		if ownsAntiAffinity {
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
		podSets = append(podSets, r.podSetFor(cluster.AffinitySelector(pod, &antiAffinity[i]), true, antiAffinity[i].TopologyKey == corev1.LabelHostname))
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
		c.byNode[node] = append(c.byNode[node], placedPod{r.lastID, pod})
	}
}

// affecting returns, by node, the pods that can affect whether the pod may go on the target nodes.
func (r *relatedPods) affecting(pod *corev1.Pod, targets []int) map[int][]placedPod {
	podSets := slices.Clone(r.assigned[pod].selects)
	for c := range r.antiAffinityOwners.Candidates(pod) {
		if c.mayMatch(pod) {
			podSets = append(podSets, c)
		}
	}
	if len(podSets) == 0 {
		return nil
	}
	found := map[int][]placedPod{}
	for _, node := range targets {
		found[node] = nil
	}
	for _, c := range podSets {
		if c.sameNodeOnly {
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
