package planner

import (
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// A StatefulSet scales down from its highest ordinal, and each replica that is left keeps the zone of its volume. So the
// replicas must be spread over zones not only all together, but up to every ordinal. Otherwise a scale-down leaves them
// in one zone or, under a required spread, leaves one that can never run again once it is evicted.

// isStatefulReplica reports whether the group is one pod of a StatefulSet, as it is if the pod has volume claims.
func isStatefulReplica(g *model.Group) bool {
	owner, _ := ReplicaOf(g.Pod)
	return len(g.Names) == 1 && owner.Kind == workload.KindStatefulSet
}

// orderByOrdinal orders the members of a merged group so that, taking its placements in order, they take the zones in turn.
// It is given the zone of each placement. Members that get no placement come last, and have the highest ordinals.
func orderByOrdinal(members []*model.Group, zones []int) []*model.Group {
	if slices.ContainsFunc(members, func(g *model.Group) bool { return !isStatefulReplica(g) }) {
		return members
	}
	byOrdinal := slices.SortedStableFunc(slices.Values(members), func(a, b *model.Group) int { return compare.Ordinals(a.Names[0], b.Names[0]) })
	if slices.ContainsFunc(members[0].Terms, isSpreadBeyondHosts) {
		// The placements are in an order in which the spread allows each.
		return byOrdinal
	}
	placements, turns, taken := make([]int, len(zones)), make([]int, len(zones)), map[int]int{}
	for placement, zone := range zones {
		placements[placement], turns[placement] = placement, taken[zone]
		taken[zone]++
	}
	slices.SortStableFunc(placements, func(a, b int) int { return turns[a] - turns[b] })
	ordered := slices.Clone(byOrdinal)
	for ordinal, placement := range placements {
		ordered[placement] = byOrdinal[ordinal]
	}
	return ordered
}

func isSpreadBeyondHosts(t *model.Term) bool {
	return t.Counter.Kind == model.TopologySpread && !t.Counter.ByHostname()
}
