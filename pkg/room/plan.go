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
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/snapshot"
)

// closedNodes are the nodes that a move's pods must not go to.
type closedNodes struct {
	all   bool
	names sets.Set[string]
}

// Solve plans the move's pods as Decide did, but on a later input, in which the caller has taken them off their nodes.
func (m *Move) Solve(ctx context.Context, in planner.Input) (*planner.Plan, error) {
	return m.closed.solve(ctx, snapshot.New(in))
}

// solve closes the nodes in the snapshot, and plans its groups.
func (c closedNodes) solve(ctx context.Context, s *snapshot.Snapshot) (*planner.Plan, error) {
	s.CloseIf(func(name string) bool { return c.all || c.names.Has(name) })
	return planner.Solve(ctx, s.Input)
}

// unsuitable returns the nodes that pods would soon have to leave again, and those that lack room themselves.
func (s *Search) unsuitable() closedNodes {
	names := sets.New[string]()
	for name, claim := range s.in.Claims {
		if cluster.DueForReplacement(claim, planner.NodePoolOf(s.in.Pools, claim), s.in.Now) {
			names.Insert(name)
		}
	}
	for _, need := range s.Needs {
		names.Insert(need.Node)
	}
	return closedNodes{names: names}
}

// noPlaceError means that a pod which a move would evict has nowhere to go.
type noPlaceError struct {
	pod    *corev1.Pod
	reason string
}

func (e *noPlaceError) Error() string {
	return fmt.Sprintf("pod %s has nowhere to go: %s", nameOf(e.pod), e.reason)
}

// plan fills in the move's Plan, and narrows its Placed to the pods that the plan has a place for. It fails unless every
// evicted pod has a place that it can reach in the order of the evictions, and one of Placed too, if there are any.
func (s *Search) plan(ctx context.Context, m *Move) error {
	after, drains, evicted := s.afterEvictions(m)
	// The waiting pods come last in their groups, so they are the ones that a plan leaves out.
	after.Groups = s.groups(slices.Concat(evicted, m.Placed))
	plan, err := m.closed.solve(ctx, after.Fork())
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
			return &noPlaceError{evicted[first], nearestMiss(unplaced)}
		}
	}
	if wanted > 0 && len(m.Placed) == 0 {
		return fmt.Errorf("the waiting pod would still have no place: %s", nearestMiss(plan.Unplaced[0]))
	}
	m.Plan = plan
	_, err = drain.Verify(ctx, drain.Move{Input: after.Input, Plan: plan, Nodes: drains, Limit: s.in.Rules.Limit})
	return err
}

// nearestMiss is the reason of the pool that comes closest to having a node for the pods. Those of all pools would be too long.
func nearestMiss(unplaced planner.Unplaced) string {
	if len(unplaced.Pools) == 0 {
		return unplaced.Reason
	}
	return fmt.Sprintf("NodePool %s: %s", unplaced.Pools[0].NodePool, unplaced.Pools[0].Reason)
}

// afterEvictions returns the cluster as it is once the move's pods have left, the drains that this takes, and those pods.
func (s *Search) afterEvictions(m *Move) (after *snapshot.Snapshot, drains []drain.Node, evicted []*corev1.Pod) {
	after = s.snapshot.Fork()
	after.Leaving = slices.Clip(after.Leaving)
	for _, name := range m.Nodes {
		after.Leaving = append(after.Leaving, *s.snapshot.Node(name))
	}
	if len(m.Evict) > 0 {
		name := m.Nodes[0]
		after.Drain(name, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil || has(m.Evict, pod) })
		return after, []drain.Node{drain.Part(after.Node(name).Node, m.Evict)}, m.Evict
	}
	for _, name := range m.Nodes {
		info := s.snapshot.Node(name)
		drains = append(drains, drain.Node{Node: info.Node, Pods: info.Pods})
		evicted = append(evicted, filter(info.Pods, movable)...)
		after.Release(s.poolOf(name), s.in.Claims[name].Status.Capacity)
	}
	after.Remove(m.Nodes...)
	return after, drains, evicted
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

// checkDisruptable says what keeps the node from going or, if pods are given, those from being evicted.
func (s *Search) checkDisruptable(name string, only ...*corev1.Pod) error {
	if err := s.in.Rules.Obstacle(s.in.Claims[name], only...); err != nil {
		return err
	}
	info := s.snapshot.Node(name)
	if slices.ContainsFunc(info.Pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" }) {
		return fmt.Errorf("pods are on their way to node %s", name)
	}
	if len(only) == 0 {
		only = filter(info.Pods, movable)
	}
	for _, pod := range only {
		if cluster.TiedTo(pod, info.Node) {
			return fmt.Errorf("pod %s can run on no other node", nameOf(pod))
		}
		if plugin := s.in.Filters.View(pod).Unasked; plugin != "" {
			return fmt.Errorf("the plugin %s filters the nodes for pod %s, and cannot be asked about a move", plugin, nameOf(pod))
		}
	}
	return nil
}

// planAlone reports why the planner could not buy a node for one pod from this pool if the pool had no limits, or "".
// It changes the fork.
func (s *Search) planAlone(ctx context.Context, fork *snapshot.Snapshot, pool planner.Pool, pod *corev1.Pod) (reason string, err error) {
	unlimited := *pool.NodePool
	unlimited.Spec.Limits, pool.NodePool = nil, &unlimited
	fork.Pools = []planner.Pool{pool}
	fork.Groups = []nodeless.Group{{Key: nodeless.KeyOf(pod), Pod: s.in.Rules.AsJudged(pod), Names: []string{pod.Name}}}
	plan, err := closedNodes{all: true}.solve(ctx, fork)
	if err != nil || len(plan.Unplaced) == 0 {
		return "", err
	}
	return plan.Unplaced[0].Reason, nil
}
