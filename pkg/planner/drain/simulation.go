package drain

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// simulation carries out one move on a copy of the cluster. It evicts what the limits allow, binds the successors that the filters
// accept in one of their group's slots, and does both again until all pods are evicted or nothing changes.
type simulation struct {
	move     Move
	together map[workload.ID]int
	// nodes are those that stay and those that the plan buys.
	nodes []cluster.Node
	// slots has, for each group, an index into nodes for each pod that the plan puts there and that is not bound yet.
	slots map[nodeless.Key][]int
	// running are the pods that are yet to be evicted, and pending those whose successors have no node yet.
	running, pending []evictee
	// refusals has the last reason for which each pod's successor was refused.
	refusals map[*corev1.Pod]string
}

func newSimulation(move Move, evictees []evictee, together map[workload.ID]int) *simulation {
	s := &simulation{move: move, together: together, running: slices.Clone(evictees), slots: map[nodeless.Key][]int{}, refusals: map[*corev1.Pod]string{}}
	s.nodes = slices.DeleteFunc(slices.Clone(move.Cluster.Nodes), func(n cluster.Node) bool {
		return slices.ContainsFunc(move.Nodes, func(leaving Node) bool { return leaving.Node.Name == n.Node.Name })
	})
	daemons := move.Cluster.DaemonPods()
	addSlots := func(node int, shares []planner.Share) {
		if n := &s.nodes[node]; n.AwaitsDaemons {
			n.Pods, n.Requested, n.AwaitsDaemons = slices.Concat(n.Pods, n.MissingDaemons(daemons)), nil, false
		}
		for _, share := range shares {
			s.slots[share.Group.Key] = append(s.slots[share.Group.Key], slices.Repeat([]int{node}, len(share.Names))...)
		}
	}
	for _, placement := range move.Plan.Existing {
		addSlots(slices.IndexFunc(s.nodes, func(n cluster.Node) bool { return n.Node.Name == placement.NodeName }), placement.Pods)
	}
	for i := range move.Plan.Nodes {
		bought := &move.Plan.Nodes[i]
		s.nodes = append(s.nodes, cluster.Node{Node: bought.Expected(fmt.Sprintf("replacement-%d", i)), VolumeLimits: bought.InstanceType.VolumeLimits, AwaitsDaemons: true})
		addSlots(len(s.nodes)-1, bought.Pods)
	}
	return s
}

func (s *simulation) run(ctx context.Context) error {
	for s.evict(); len(s.running) > 0; s.evict() {
		waiting := len(s.pending)
		if err := s.bind(ctx); err != nil {
			return err
		}
		if len(s.pending) == waiting {
			// A limit that yields is reported first, since the others may be stuck only behind it.
			limit := s.running[max(slices.IndexFunc(s.running, func(e evictee) bool { return e.limit.Yields }), 0)].limit
			first := s.pending[slices.IndexFunc(s.pending, func(e evictee) bool { return e.limit.Scope == limit.Scope })].pod
			return &StuckError{Pod: first.Namespace + "/" + first.Name, Limit: limit, Reason: s.refusals[first]}
		}
	}
	// With every pod evicted the nodes go, and the cluster is as the plan has it.
	return nil
}

func (s *simulation) evict() {
	unavailable := countByScope(s.pending)
	s.running = slices.DeleteFunc(s.running, func(e evictee) bool {
		if unavailable[e.limit.Scope] >= e.atOnce(s.together) {
			return false
		}
		unavailable[e.limit.Scope]++
		s.pending = append(s.pending, e)
		return true
	})
}

// bind offers each pending successor the nodes that have a slot for it, one after the other.
func (s *simulation) bind(ctx context.Context) error {
	tried := map[*corev1.Pod][]int{}
	for {
		var assignments []planner.Assignment
		var assigned []evictee
		for _, e := range s.pending {
			open := s.slots[e.group]
			if i := slices.IndexFunc(open, func(node int) bool { return !slices.Contains(tried[e.pod], node) }); i >= 0 {
				assignments, assigned = append(assignments, planner.Assignment{Pod: e.successor, Node: open[i], Count: 1}), append(assigned, e)
				tried[e.pod] = append(tried[e.pod], open[i])
				s.slots[e.group] = slices.Delete(open, i, i+1)
			}
		}
		if len(assignments) == 0 {
			return nil
		}
		refusals, err := s.move.Filters.Verify(ctx, slices.Concat(s.nodes, s.draining()), assignments)
		if err != nil {
			return err
		}
		for i, e := range assigned {
			if r := slices.IndexFunc(refusals, func(r planner.Refusal) bool { return r.Assignment == i }); r >= 0 {
				s.refusals[e.pod], s.slots[e.group] = refusals[r].Reason, append(s.slots[e.group], assignments[i].Node)
				continue
			}
			node := &s.nodes[assignments[i].Node]
			node.Pods, node.Requested = append(slices.Clip(node.Pods), e.successor), nil
			s.pending = slices.DeleteFunc(s.pending, func(other evictee) bool { return other.pod == e.pod })
		}
	}
}

// draining returns the move's nodes that still have pods to evict. The others have gone.
func (s *simulation) draining() (nodes []cluster.Node) {
	for i, leaving := range s.move.Nodes {
		view := cluster.Node{Node: leaving.Node, Closed: true}
		for _, e := range s.running {
			if e.node == i {
				view.Pods = append(view.Pods, e.pod)
			}
		}
		if len(view.Pods) > 0 {
			view.Pods = append(view.Pods, slices.DeleteFunc(slices.Clone(leaving.Pods), workload.Movable)...)
			nodes = append(nodes, view)
		}
	}
	return nodes
}
