package offer

import (
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/newnodes"
)

// zoneLimiter lets Fleet choose a node's zone only as far as no combination of its choices, for all nodes,
// undoes the plan's default spread. A nil limiter allows everything.
type zoneLimiter struct {
	// planned counts each replica in its planned zone, and possible in every zone that it may be launched in.
	planned, possible *model.ReplicaCounts
}

func newZoneLimiter(planned *model.ReplicaCounts) *zoneLimiter {
	return &zoneLimiter{planned, planned.Clone()}
}

// allows reports whether the node may be launched in a zone other than its planned one. It may not if a
// replica set could then end up wholly in that zone, or the zone with too many of the pool's replicas.
func (l *zoneLimiter) allows(n *newnodes.Node, zone int) bool {
	pool := n.Offering.Template.Pool
	if l == nil || !pool.SpreadsByDefault {
		return true
	}
	ofSet, replicas := map[*model.ReplicaSet]int{}, 0
	for g, count := range n.Replicas {
		if replicas += count; g.ReplicaSet != nil {
			ofSet[g.ReplicaSet] += count
		}
	}
	for set, count := range ofSet {
		if planned := l.planned.Sets[set.Index]; planned.Extent == model.SeveralZones && l.possible.OfSet(set)[zone]+count == planned.Pods {
			return false
		}
	}
	if replicas == 0 || !pool.BalancesZones() {
		return true
	}
	// Where the plan itself is over the ceiling, Fleet may match it.
	ceiling := max(l.planned.ZoneCeiling(pool), slices.Max(l.planned.OfPool(pool)))
	return l.possible.OfPool(pool)[zone]+replicas <= ceiling
}

// add records that the node may be launched in the zone.
func (l *zoneLimiter) add(n *newnodes.Node, zone int) {
	if l == nil {
		return
	}
	for g, count := range n.Replicas {
		l.possible.Add(g.ReplicaSet, n.Offering.Template.Pool, model.UnknownNode, zone, count)
	}
}
