package consolidate

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// One cheaper node of the same pool and zone can often take all of a node's pods where the search finds no move:
//
//   - The search counts preferences as requirements, so it would give each of several replicas that share a node against
//     their wish a node of its own, and find that too expensive. But a move may leave a preference as unmet as it is.
//   - The search prefers room that exists, and has no second choice if that step is then refused.

// hasPodPreferences reports whether one of the node's pods would rather be with other pods, or apart from them.
func (n *node) hasPodPreferences() bool {
	return slices.ContainsFunc(n.ownPods, func(pod *movablePod) bool {
		return slices.ContainsFunc(pod.group.Group.Preferences, func(p model.Preference) bool { return p.Term != nil })
	})
}

// mayShrinkInPlace reports whether a node of the same pool that holds all of the node's pods would save enough, limits aside.
func (c *clusterState) mayShrinkInPlace(n *node) bool {
	load := make(pack.Vector, len(c.problem.Dimensions))
	for _, pod := range n.ownPods {
		load.Add(pod.group.size, 1)
	}
	for _, set := range c.offeringSets {
		refuses := func(pod *movablePod) bool { return !pod.group.Group.Screening.Allowed.Has(set.Template.ID) }
		if set.Template.Pool != n.pool.base || slices.ContainsFunc(n.ownPods, refuses) {
			continue
		}
		if cheapest := set.cheapest(load, nil); cheapest != nil && checkSaving([]*node{n}, cheapest.Price) == nil {
			return true
		}
	}
	return false
}

// planInPlace makes a move that replaces the node by one of its pool and zone.
func (mp *movePlanner) planInPlace(ctx context.Context, n *node) (*Move, error) {
	fork := mp.afterMoves.Fork()
	drainNodes(fork, []*node{n}, 1)
	fork.CloseAll()
	fork.IgnorePreferences, fork.Cheapest = true, true
	for i, pool := range fork.Pools {
		fork.Pools[i] = soldOutExcept(pool, n.pool.name(), mp.info(n).Node.Labels[corev1.LabelTopologyZone])
	}
	move, err := mp.plan(ctx, fork.Input, moveRequest{sources: []*node{n}, goingNow: 1, unplaced: n.ownPods, mustSave: true})
	if err != nil {
		return nil, err
	}
	if len(move.replacements) > 1 {
		return nil, because(NoRoom, "no cheaper node in its zone holds all of its pods")
	}
	for _, at := range move.placements {
		if blocked := mp.checkNodePreference(at, move); blocked != nil {
			return nil, blocked
		}
	}
	return move, nil
}

// soldOutExcept returns the pool with nothing for sale but in one pool and zone. The rest still count as topology domains.
func soldOutExcept(pool planner.Pool, name, zone string) planner.Pool {
	isElsewhere := func(o offering.Offering) bool { return pool.NodePool.Name != name || o.Zone != zone }
	return pool.WithOfferings(isElsewhere, func(o *offering.Offering) { o.Unavailable = "the node is to be replaced in its own pool and zone" })
}
