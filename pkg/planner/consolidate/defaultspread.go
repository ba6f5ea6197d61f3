package consolidate

import "github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"

// The planner spreads replicas by default, and consolidation must not undo that. There are two rules:
//
//   - A workload that is in several zones is not gathered in one, nor one that is on several nodes of a zone on one node.
//   - In a pool that balances its zones, no zone gets over half of the replicas.
//
// A rule is relaxed where keeping it would cost more than its premium, which is a part of the pool's price.
//
// This file reads how the replicas lie. defaultspread_layout.go keeps the rules in a layout, defaultspread_relax.go
// tries the layout without them, and defaultspread_move.go checks the moves that the planner makes.

// poolSpread is the default spread's state for one pool.
type poolSpread struct {
	// replicas counts the pods on its nodes that the default spread takes for replicas.
	replicas int
	// zoneLimits has the most replicas that moves may leave in each zone. One that has too many already need not
	// lose any. It is nil unless the pool balances its zones.
	zoneLimits []int
	// restricted is set once a rule has kept one of the pool's pods from a place. Until then, relaxing it would change nothing.
	restricted bool
	relaxation relaxation
}

// replicaSet is a ReplicaSet or StatefulSet whose pods state no spread of their own, and that moves could gather.
type replicaSet struct {
	// pods are those on candidates, and fixed counts the others.
	pods  []*movablePod
	fixed model.SetCount
	// extent is how widely it is spread before any move.
	extent model.Extent
}

// location is a node, by its index in the model, and its zone. Replacements are numbered after the existing nodes.
type location struct{ node, zone int }

func (n *node) location() location { return location{n.base.Index, n.base.Template.Zone} }

// replicasNow counts the cluster's replicas where they run.
func (c *clusterState) replicasNow() *model.ReplicaCounts {
	counts := c.problem.Replicas.Running.Clone()
	for _, pod := range c.movablePods {
		if g, at := pod.group.Group, pod.origin.location(); g.IsReplica {
			counts.Add(g.ReplicaSet, pod.origin.pool.base, at.node, at.zone, 1)
		}
	}
	return counts
}

// movedPods has where some pods have been moved to. All others are at their origins.
type movedPods map[*movablePod]location

// extentOf is how widely the set is spread once the pods have been moved.
func (m movedPods) extentOf(set *replicaSet) model.Extent {
	count := set.fixed
	for _, pod := range set.pods {
		at, moved := m[pod]
		if !moved {
			at = pod.origin.location()
		}
		count.Add(at.node, at.zone, 1)
	}
	return count.Extent
}

// poolReplicas returns each pool's replicas by zone once the pods have been moved. A pod counts for the pool that it
// comes from. The counts of the sets stay as they were.
func (m movedPods) poolReplicas(now *model.ReplicaCounts) *model.ReplicaCounts {
	counts := now.Clone()
	for pod, to := range m {
		if pod.group.Group.IsReplica {
			inZones := counts.OfPool(pod.origin.pool.base)
			inZones[pod.origin.location().zone]--
			inZones[to.zone]++
		}
	}
	return counts
}

// readDefaultSpread finds the pods and the pools that the default spread concerns.
func (c *clusterState) readDefaultSpread() {
	if c.problem.Replicas == nil {
		return
	}
	c.replicas = c.replicasNow()
	for _, base := range c.problem.Pools {
		p := c.pools[base.Name()]
		if p.spread.replicas = c.replicas.TotalOfPool(base); base.BalancesZones() {
			c.balancedPools = append(c.balancedPools, p)
			for _, replicas := range c.replicas.OfPool(base) {
				p.spread.zoneLimits = append(p.spread.zoneLimits, max(replicas, c.replicas.ZoneCeiling(base)))
			}
		}
	}
	sets := map[*model.ReplicaSet]*replicaSet{}
	for _, pod := range c.movablePods {
		pod.countsInZone = pod.group.Group.IsReplica && pod.origin.pool.base.SpreadsByDefault
		base := pod.group.Group.ReplicaSet
		if !pod.countsInZone || base == nil || sets[base] != nil {
			continue
		}
		// If the pods that cannot move are spread as widely by themselves, no move can gather the set.
		if fixed, all := c.problem.Replicas.Running.Sets[base.Index], c.replicas.Sets[base.Index]; fixed.Extent < all.Extent {
			sets[base] = &replicaSet{fixed: fixed, extent: all.Extent}
		}
	}
	// This includes a set's pods in pools that do not spread, whose moves must not gather the others either.
	for _, pod := range c.movablePods {
		if set := sets[pod.group.Group.ReplicaSet]; set != nil {
			pod.replicaSet, set.pods = set, append(set.pods, pod)
		}
	}
}
