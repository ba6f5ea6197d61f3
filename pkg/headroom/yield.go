package headroom

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// Spendable is a node that would go as empty if no buffer kept it, and what it counts against its pool's limits.
type Spendable struct {
	Node, Pool string
	Charge     corev1.ResourceList
}

// serveWaiting sets aside on the stage what the waiting pods need. If they lack a share of a pool's
// limits that buffers hold, it closes and returns enough nodes to free it.
func (q *Request) serveWaiting(ctx context.Context, s *stage) (yielded []string, err error) {
	plan, err := q.Solve(ctx, q.Input)
	if err != nil {
		return nil, err
	}
	spendable := slices.DeleteFunc(slices.Clone(q.Spendable), func(n Spendable) bool {
		return slices.ContainsFunc(plan.Existing, func(p planner.Placement) bool { return p.NodeName == n.Node })
	})
	if len(plan.Unplaced) == 0 || len(spendable) == 0 {
		s.enact(plan)
		return nil, nil
	}

	without := newStage(q.Input)
	without.Groups = q.Groups
	for _, n := range spendable {
		without.node(n.Node).Closed = true
		planner.Charge(without.Pools, n.Pool, n.Charge, -1)
	}
	better, err := q.Solve(ctx, without.Input)
	if err != nil {
		return nil, err
	}
	if unplaced(better) >= unplaced(plan) {
		s.enact(plan)
		return nil, nil
	}

	// Fleet's larger choices are no reason to give up a node, so the planned types are what counts.
	pools := slices.Clone(q.Pools)
	for i := range better.Nodes {
		planner.Charge(pools, better.Nodes[i].Pool.Name, better.Nodes[i].InstanceType.Capacity, 1)
	}
	// Those that were given up before have no seats, so each pass chooses the same.
	slices.SortStableFunc(spendable, func(a, b Spendable) int { return cmp.Compare(q.Held[a.Node].Total(), q.Held[b.Node].Total()) })
	for _, n := range spendable {
		if pool := planner.PoolNamed(pools, n.Pool); pool != nil && overdrawn(pool, n.Charge) {
			planner.Charge(pools, n.Pool, n.Charge, -1)
			s.node(n.Node).Closed, yielded = true, append(yielded, n.Node)
		}
	}
	s.enact(better)
	return yielded, nil
}

func unplaced(plan *planner.Plan) (pods int) {
	for _, u := range plan.Unplaced {
		pods += len(u.Names)
	}
	return pods
}
