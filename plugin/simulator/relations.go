package simulator

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// relations knows, for each pod that is to move, which other pods could bear on it: those that it
// selects, and those whose anti-affinity selects it. It errs towards too many.
type relations struct {
	movers   map[*corev1.Pod]*mover
	circles  map[circleID]*circle
	selected cluster.SelectorIndex[*circle]
	guarding cluster.SelectorIndex[*circle]
	// memberships caches the circles of pods that are added many times.
	memberships map[*corev1.Pod][]*circle
	entries     int
	// domains caches, by label keys, a node for each combination of their values.
	domains map[string][]int
}

type mover struct {
	// constrained is the pod as its profile sees it.
	constrained *corev1.Pod
	selects     []*circle
}

// circle is the pods that one selector matches, or that have one anti-affinity selector.
type circle struct {
	circleID
	selector cluster.PodSelector
	byNode   map[int][]entry
}

type circleID struct {
	selector string
	// guards is set for the owners of an anti-affinity. local is set if only the pods on the node
	// being judged matter.
	guards, local bool
}

// entry is one pod on a node.
type entry struct {
	id  int
	pod *corev1.Pod
}

func newRelations(nodes []cluster.Node, moves []planner.Assignment, constrained func(*corev1.Pod) *corev1.Pod) *relations {
	r := &relations{movers: map[*corev1.Pod]*mover{}, circles: map[circleID]*circle{},
		memberships: map[*corev1.Pod][]*circle{}, domains: map[string][]int{}}
	for _, move := range moves {
		if r.movers[move.Pod] == nil {
			r.movers[move.Pod] = r.newMover(constrained(move.Pod))
		}
	}
	memberships := cluster.NewBySignature(r.circlesOf)
	for n := range nodes {
		for pod, circles := range memberships.On(&nodes[n]) {
			r.enter(pod, circles, n)
		}
	}
	return r
}

func (r *relations) newMover(pod *corev1.Pod) *mover {
	m := &mover{constrained: pod}
	for i, c := range pod.Spec.TopologySpreadConstraints {
		if c.WhenUnsatisfiable == corev1.DoNotSchedule {
			selector := cluster.SpreadSelector(pod, &pod.Spec.TopologySpreadConstraints[i])
			m.selects = append(m.selects, r.circle(selector, false, c.TopologyKey == corev1.LabelHostname))
		}
	}
	near, apart := cluster.RequiredAffinity(pod)
	for i := range near {
		// Never local: whether any such pod exists anywhere decides if this one may be the first.
		m.selects = append(m.selects, r.circle(cluster.AffinitySelector(pod, &near[i]), false, false))
	}
	for i := range apart {
		m.selects = append(m.selects, r.circle(cluster.AffinitySelector(pod, &apart[i]), false, apart[i].TopologyKey == corev1.LabelHostname))
	}
	return m
}

func (r *relations) circle(selector cluster.PodSelector, guards, local bool) *circle {
	id := circleID{selector.ID(), guards, local}
	if r.circles[id] == nil {
		r.circles[id] = &circle{circleID: id, selector: selector, byNode: map[int][]entry{}}
		if guards {
			r.guarding.Add(selector, r.circles[id])
		} else {
			r.selected.Add(selector, r.circles[id])
		}
	}
	return r.circles[id]
}

func (c *circle) mayMatch(pod *corev1.Pod) bool {
	return (c.selector.NamespaceLabels != nil || slices.Contains(c.selector.Namespaces, pod.Namespace)) &&
		c.selector.Labels.Matches(labels.Set(pod.Labels))
}

func (r *relations) circlesOf(pod *corev1.Pod) []*circle {
	circles, known := r.memberships[pod]
	if known {
		return circles
	}
	for c := range r.selected.Candidates(pod) {
		if c.mayMatch(pod) {
			circles = append(circles, c)
		}
	}
	_, apart := cluster.RequiredAffinity(pod)
	for i := range apart {
		circles = append(circles, r.circle(cluster.AffinitySelector(pod, &apart[i]), true, apart[i].TopologyKey == corev1.LabelHostname))
	}
	if r.movers[pod] != nil {
		r.memberships[pod] = circles
	}
	return circles
}

// add records a pod on a node.
func (r *relations) add(pod *corev1.Pod, node int) { r.enter(pod, r.circlesOf(pod), node) }

func (r *relations) enter(pod *corev1.Pod, circles []*circle, node int) {
	r.entries++
	for _, c := range circles {
		c.byNode[node] = append(c.byNode[node], entry{r.entries, pod})
	}
}

// concerning returns, by node, the pods that could bear on the pod's moves to the targets.
func (r *relations) concerning(pod *corev1.Pod, targets []int) map[int][]entry {
	circles := slices.Clone(r.movers[pod].selects)
	for c := range r.guarding.Candidates(pod) {
		if c.mayMatch(pod) {
			circles = append(circles, c)
		}
	}
	if len(circles) == 0 {
		return nil
	}
	found := map[int][]entry{}
	for _, node := range targets {
		found[node] = nil
	}
	for _, c := range circles {
		if c.local {
			for _, node := range targets {
				found[node] = append(found[node], c.byNode[node]...)
			}
			continue
		}
		for node, entries := range c.byNode {
			found[node] = append(found[node], entries...)
		}
	}
	for node, entries := range found {
		slices.SortFunc(entries, func(a, b entry) int { return a.id - b.id })
		found[node] = slices.Compact(entries)
	}
	return found
}
