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
	zones             int
}

func newZoneLimiter(planned *model.ReplicaCounts, zones int) *zoneLimiter {
	return &zoneLimiter{planned, planned.Clone(), zones}
}

// allowedFor reports for each zone whether the node may be launched there, or returns nil if it may in any. Beside
// its planned zone, it may not if a replica set could then end up wholly in that zone, or the zone with too many
// of the pool's replicas.
func (l *zoneLimiter) allowedFor(n *newnodes.Node) []bool {
	pool := n.Offering.Template.Pool
	if l == nil || !pool.SpreadsByDefault {
		return nil
	}
	ofSet, replicas := map[*model.ReplicaSet]int{}, 0
	for g, count := range n.Replicas {
		if replicas += count; g.ReplicaSet != nil {
			ofSet[g.ReplicaSet] += count
		}
	}
	// Where the plan itself is over the ceiling, Fleet may match it.
	ceiling := max(l.planned.ZoneCeiling(pool), slices.Max(l.planned.OfPool(pool)))
	allowed, balances := make([]bool, l.zones), replicas > 0 && pool.BalancesZones()
	for zone := range allowed {
		allowed[zone] = !balances || l.possible.OfPool(pool)[zone]+replicas <= ceiling
	}
	for set, count := range ofSet {
		if planned := l.planned.Sets[set.Index]; planned.Extent == model.SeveralZones {
			for zone, possible := range l.possible.OfSet(set) {
				allowed[zone] = allowed[zone] && possible+count != planned.Pods
			}
		}
	}
	allowed[n.Offering.Template.Zone] = true
	return allowed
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
