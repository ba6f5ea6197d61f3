package room

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/drain"
)

// closedNodes are the nodes that a move's pods must not go to.
type closedNodes struct {
	all   bool
	names sets.Set[string]
}

// Solve plans the move's pods as Decide did, for a caller that has asked the same question of a later snapshot.
func (m *Move) Solve(ctx context.Context, in planner.Input) (*planner.Plan, error) {
	in.Cluster.Nodes = slices.Clone(in.Cluster.Nodes)
	for i := range in.Cluster.Nodes {
		if node := &in.Cluster.Nodes[i]; m.closed.all || m.closed.names.Has(node.Node.Name) {
			node.Closed = true
		}
	}
	return planner.Solve(ctx, in)
}

// unsuitable are the nodes that pods would soon have to leave again, and those that lack room themselves.
func (s *Search) unsuitable() closedNodes {
	names := sets.New[string]()
	for name, claim := range s.in.Claims {
		if cluster.DueForReplacement(claim, s.in.Now) {
			names.Insert(name)
		}
	}
	for _, need := range s.Needs {
		names.Insert(need.Node)
	}
	return closedNodes{names: names}
}

// strandedError means that a pod which a move would evict has nowhere to go.
type strandedError struct {
	pod    *corev1.Pod
	reason string
}

func (e *strandedError) Error() string {
	return fmt.Sprintf("pod %s has nowhere to go: %s", nameOf(e.pod), e.reason)
}

// plan fills in the move's Plan, and narrows its Placed to the pods that the plan has a place for. It fails unless every
// evicted pod has a place that it can reach in the order of the evictions, and one of Placed too, if there are any.
func (s *Search) plan(ctx context.Context, m *Move) error {
	in, sources, evicted := s.without(m)
	// The waiting pods come last in their groups, so they are the ones that a plan leaves out.
	in.Groups = s.groups(slices.Concat(evicted, m.Placed))
	plan, err := m.Solve(ctx, in)
	if err != nil {
		return err
	}
	left, wanted := unplacedByGroup(plan), len(m.Placed)
	m.Placed = slices.Clone(m.Placed)
	for i, pod := range slices.Backward(m.Placed) {
		if key := s.in.Rules.Key(pod); left[key] > 0 {
			left[key]--
			m.Placed = slices.Delete(m.Placed, i, i+1)
		}
	}
	for _, unplaced := range plan.Unplaced {
		if key := unplaced.Group.Key; left[key] > 0 {
			first := slices.IndexFunc(evicted, func(pod *corev1.Pod) bool { return s.in.Rules.Key(pod) == key })
			return &strandedError{evicted[first], nearestMiss(unplaced)}
		}
	}
	if wanted > 0 && len(m.Placed) == 0 {
		return fmt.Errorf("the waiting pod would still have no place: %s", nearestMiss(plan.Unplaced[0]))
	}
	m.Plan = plan
	_, err = drain.Verify(ctx, drain.Move{Input: in, Plan: plan, Nodes: sources, Limit: s.in.Rules.Limit})
	return err
}

// nearestMiss is the reason of the pool that comes closest. Those of all pools would drown it.
func nearestMiss(unplaced planner.Unplaced) string {
	if len(unplaced.Pools) == 0 {
		return unplaced.Reason
	}
	return fmt.Sprintf("NodePool %s: %s", unplaced.Pools[0].NodePool, unplaced.Pools[0].Reason)
}

// without returns the cluster as it is once the move's pods have left, the drains that this takes, and those pods.
func (s *Search) without(m *Move) (in planner.Input, sources []drain.Node, evicted []*corev1.Pod) {
	in = s.in.Input
	in.Cluster.Nodes, in.Pools = slices.Clone(in.Cluster.Nodes), slices.Clone(in.Pools)
	in.Leaving = slices.Clone(in.Leaving)
	for _, name := range m.Nodes {
		in.Leaving = append(in.Leaving, *s.node(name))
	}
	if len(m.Evict) > 0 {
		view := &in.Cluster.Nodes[s.index[m.Nodes[0]]]
		view.Pods = where(view.Pods, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil && !has(m.Evict, pod) })
		view.Requested, view.Closed = nil, true
		return in, []drain.Node{drain.Part(view.Node, m.Evict)}, m.Evict
	}
	for _, name := range m.Nodes {
		view := s.node(name)
		sources, evicted = append(sources, drain.Node{Node: view.Node, Pods: view.Pods}), append(evicted, where(view.Pods, movable)...)
		planner.Charge(in.Pools, s.poolOf(name), s.in.Claims[name].Status.Capacity, -1)
	}
	in.Cluster.Nodes = slices.DeleteFunc(in.Cluster.Nodes, func(view cluster.Node) bool { return slices.Contains(m.Nodes, view.Node.Name) })
	return in, sources, evicted
}

// groups keeps the order of the pods, within each group and among the groups.
func (s *Search) groups(pods []*corev1.Pod) (groups []nodeless.Group) {
	index := map[nodeless.Key]int{}
	for _, pod := range pods {
		key := s.in.Rules.Key(pod)
		if _, known := index[key]; !known {
			index[key], groups = len(groups), append(groups, nodeless.Group{Key: key, Pod: s.in.Rules.AsJudged(pod)})
		}
		groups[index[key]].Names = append(groups[index[key]].Names, pod.Name)
	}
	return groups
}

func unplacedByGroup(plan *planner.Plan) map[nodeless.Key]int {
	counts := map[nodeless.Key]int{}
	for _, unplaced := range plan.Unplaced {
		counts[unplaced.Group.Key] += len(unplaced.Names)
	}
	return counts
}

// obstacle says what keeps the node from going or, if pods are given, those from being evicted.
func (s *Search) obstacle(name string, only ...*corev1.Pod) error {
	if err := s.in.Rules.Obstacle(s.in.Claims[name], only...); err != nil {
		return err
	}
	view := s.node(name)
	if slices.ContainsFunc(view.Pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" }) {
		return fmt.Errorf("pods are on their way to node %s", name)
	}
	if len(only) == 0 {
		only = where(view.Pods, movable)
	}
	for _, pod := range only {
		if cluster.TiedTo(pod, view.Node) {
			return fmt.Errorf("pod %s can run on no other node", nameOf(pod))
		}
		if plugin := s.in.Filters.View(pod).Unasked; plugin != "" {
			return fmt.Errorf("the plugin %s filters the nodes for pod %s, and cannot be asked about a move", plugin, nameOf(pod))
		}
	}
	return nil
}

// planAlone reports why the planner could not buy a node for one pod from this pool if the pool had no limits, or "".
func (s *Search) planAlone(ctx context.Context, in planner.Input, pool planner.Pool, pod *corev1.Pod) (objection string, err error) {
	unlimited := *pool.NodePool
	unlimited.Spec.Limits, pool.NodePool = nil, &unlimited
	in.Pools, in.Groups = []planner.Pool{pool}, []nodeless.Group{{Key: nodeless.KeyOf(pod), Pod: s.in.Rules.AsJudged(pod), Names: []string{pod.Name}}}
	plan, err := (&Move{closed: closedNodes{all: true}}).Solve(ctx, in)
	if err != nil || len(plan.Unplaced) == 0 {
		return "", err
	}
	return plan.Unplaced[0].Reason, nil
}
