package headroom

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/snapshot"
)

// Spendable is a node that would go as empty if no buffer kept it, and what it counts against its pool's limits.
type Spendable struct {
	Node, Pool string
	Charge     corev1.ResourceList
}

// servePending plans the pending pods, and applies that plan to the snapshot. If they need a part of a pool's
// limits that is taken by nodes which only buffers keep, it closes and returns enough of those nodes to free it.
func (r *Request) servePending(ctx context.Context, s *snapshot.Snapshot) (yielded []string, err error) {
	plan, err := r.Solve(ctx, r.Input)
	if err != nil {
		return nil, err
	}
	spendable := slices.DeleteFunc(slices.Clone(r.Spendable), func(n Spendable) bool {
		return slices.ContainsFunc(plan.Existing, func(p planner.Placement) bool { return p.NodeName == n.Node })
	})
	if len(plan.Unplaced) == 0 || len(spendable) == 0 {
		s.Apply(plan, plannedPrefix)
		return nil, nil
	}

	without := s.Fork()
	for _, n := range spendable {
		without.Node(n.Node).Closed = true
		without.Release(n.Pool, n.Charge)
	}
	better, err := r.Solve(ctx, without.Input)
	if err != nil {
		return nil, err
	}
	if countUnplaced(better) >= countUnplaced(plan) {
		s.Apply(plan, plannedPrefix)
		return nil, nil
	}

	// Fleet's larger choices are no reason to give up a node, so the planned types are what counts.
	pools := slices.Clone(r.Pools)
	for i := range better.Nodes {
		planner.Charge(pools, better.Nodes[i].Pool.Name, better.Nodes[i].InstanceType.Capacity, 1)
	}
	// Those that were given up before have no slots, so each call chooses the same.
	slices.SortStableFunc(spendable, func(a, b Spendable) int { return cmp.Compare(r.Held[a.Node].Total(), r.Held[b.Node].Total()) })
	for _, n := range spendable {
		if pool := planner.PoolNamed(pools, n.Pool); pool != nil && exceedsLimits(pool, n.Charge) {
			planner.Charge(pools, n.Pool, n.Charge, -1)
			s.Node(n.Node).Closed = true
			yielded = append(yielded, n.Node)
		}
	}
	s.Apply(better, plannedPrefix)
	return yielded, nil
}

func countUnplaced(plan *planner.Plan) (pods int) {
	for _, u := range plan.Unplaced {
		pods += len(u.Names)
	}
	return pods
}
