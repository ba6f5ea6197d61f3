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

// The search counts preferences as requirements, so it would give each of several replicas that share a node against
// their wish a node of its own, and find that too expensive. But a move may leave a preference as unmet as it is. One
// new node in the same zone, with the same pods, changes nothing for any preference about other pods.

// mayShrinkInPlace reports whether the node's pods have such preferences, and a node that holds them all would save enough.
func (c *clusterState) mayShrinkInPlace(n *node) bool {
	prefers := func(pod *movablePod) bool {
		return slices.ContainsFunc(pod.group.Group.Preferences, func(p model.Preference) bool { return p.Term != nil })
	}
	if !slices.ContainsFunc(n.ownPods, prefers) {
		return false
	}
	load := make(pack.Vector, len(c.problem.Dimensions))
	for _, pod := range n.ownPods {
		load.Add(pod.group.size, 1)
	}
	return slices.ContainsFunc(c.offeringSets, func(set *offeringSet) bool {
		cheapest := set.cheapest(load, nil)
		return set.Template.Pool == n.pool.base && cheapest != nil && checkSaving([]*node{n}, cheapest.Price) == nil
	})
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
		return nil, because(NoRoom, "its pods prefer to be near or apart from others, and no cheaper node holds them all")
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
