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
	// index is its place in model.ReplicaCounts.Sets.
	index int
	// pods are those on candidates, and fixed counts the others.
	pods  []*movablePod
	fixed model.SetCount
	// extent is how widely it is spread before any move.
	extent model.Extent
}

// location is a node, by its index in the model, and its zone. Replacements are numbered after the existing nodes.
type location struct{ node, zone int }

func (n *node) location() location { return location{n.base.Index, n.base.Template.Zone} }

// origins returns where each movable pod runs, by the pod's index.
func (c *clusterState) origins() []location {
	locations := make([]location, len(c.movablePods))
	for i, pod := range c.movablePods {
		locations[i] = pod.origin.location()
	}
	return locations
}

// replicasAt counts the cluster's replicas, with each movable pod at its location. A pod counts for the pool that it comes from.
func (c *clusterState) replicasAt(locations []location) *model.ReplicaCounts {
	counts := c.problem.Replicas.Running.Clone()
	for i, pod := range c.movablePods {
		if g := pod.group.Group; g.IsReplica {
			counts.Add(g.ReplicaSet, pod.origin.pool.base, locations[i].node, locations[i].zone, 1)
		}
	}
	return counts
}

// readDefaultSpread finds the pods and the pools that the default spread concerns.
func (c *clusterState) readDefaultSpread() {
	if c.problem.Replicas == nil {
		return
	}
	c.replicas = c.replicasAt(c.origins())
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
			sets[base] = &replicaSet{index: base.Index, fixed: fixed, extent: all.Extent}
		}
	}
	// This includes a set's pods in pools that do not spread, whose moves must not gather the others either.
	for _, pod := range c.movablePods {
		if set := sets[pod.group.Group.ReplicaSet]; set != nil {
			pod.replicaSet, set.pods = set, append(set.pods, pod)
		}
	}
}
