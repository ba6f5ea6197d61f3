package consolidate

import (
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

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
	// zones is nil unless the pool balances them.
	zones *zoneBalance
	// restricted is set once a rule has kept one of the pool's pods from a place. Until then, relaxing it would change nothing.
	restricted bool
	relaxation relaxation
}

// zoneBalance is how the replicas of a pool that balances its zones lie before any move.
type zoneBalance struct {
	// index is the pool's place in clusterState.balancedPools.
	index int
	// replicas is by zone, and ceiling is the most that a zone should have.
	replicas []int
	ceiling  int
}

// limit is the most replicas that moves may leave in a zone. One that has too many already need not lose any.
func (z *zoneBalance) limit(zone int) int { return max(z.ceiling, z.replicas[zone]) }

// replicaSet is a ReplicaSet or StatefulSet whose pods state no spread of their own, and that moves could gather.
type replicaSet struct {
	owner planner.Owner
	// pods are those on candidates, and fixed the locations of the others.
	pods  []*movablePod
	fixed []location
	// extent is how widely it is spread before any move.
	extent planner.Extent
}

// location is a node, by its index, and its zone. Replacements are numbered after the existing nodes.
type location struct{ node, zone int }

func (c *clusterState) zoneOf(template int) int { return c.model.ZoneOf[template] }

func (c *clusterState) locationOf(n *node) location {
	return location{n.index, c.zoneOf(n.base.Template)}
}

// extentOf says whether the locations are all one node, all in one zone, or in several.
func extentOf(locations []location) (extent planner.Extent) {
	for _, at := range locations {
		if at.zone != locations[0].zone {
			return planner.SeveralZones
		} else if at.node != locations[0].node {
			extent = planner.OneZone
		}
	}
	return extent
}

// readDefaultSpread finds the pods and the pools that the default spread concerns.
func (c *clusterState) readDefaultSpread() {
	if c.model.ZoneOf == nil {
		return
	}
	replicaSets := map[planner.Owner]*replicaSet{}
	for _, pod := range c.movablePods {
		owner, isReplica := planner.ReplicaOf(pod.Pod)
		pod.countsInZone = isReplica && pod.origin.pool.NodePool.SpreadsByDefault()
		if pod.countsInZone && !planner.StatesSpread(pod.Pod) && replicaSets[owner] == nil {
			replicaSets[owner] = &replicaSet{owner: owner}
		}
	}
	for _, n := range c.nodes {
		c.readReplicasOn(n, replicaSets)
	}
	for _, p := range c.balancedPools {
		p.spread.zones.ceiling = planner.ZoneCeiling(p.spread.replicas)
	}
	// This includes a set's pods in pools that do not spread, whose moves must not gather the others either.
	for _, pod := range c.movablePods {
		if owner, isReplica := planner.ReplicaOf(pod.Pod); isReplica && replicaSets[owner] != nil {
			replicaSets[owner].pods = append(replicaSets[owner].pods, pod)
		}
	}
	for _, set := range replicaSets {
		locations := slices.Clone(set.fixed)
		for _, pod := range set.pods {
			locations = append(locations, c.locationOf(pod.origin))
		}
		set.extent = extentOf(locations)
		// If the pods that cannot move are spread as widely by themselves, no move can gather the set.
		if extentOf(set.fixed) == set.extent {
			continue
		}
		for _, pod := range set.pods {
			pod.replicaSet = set
		}
	}
}

// readReplicasOn counts a node's replicas for its pool. If it is no candidate, it becomes a fixed location of their sets.
func (c *clusterState) readReplicasOn(n *node, replicaSets map[planner.Owner]*replicaSet) {
	at := c.locationOf(n)
	if n.pool != nil && n.pool.spread.zones == nil && c.model.Balanced[n.pool.name()] {
		n.pool.spread.zones = &zoneBalance{index: len(c.balancedPools), replicas: make([]int, len(c.model.Zones))}
		c.balancedPools = append(c.balancedPools, n.pool)
	}
	for _, pod := range c.info(n).Pods {
		owner, isReplica := planner.ReplicaOf(pod)
		if !isReplica {
			continue
		}
		if n.pool != nil {
			n.pool.spread.replicas++
			if zones := n.pool.spread.zones; zones != nil {
				zones.replicas[at.zone]++
			}
		}
		if set := replicaSets[owner]; set != nil && !n.candidate && (len(set.fixed) == 0 || set.fixed[len(set.fixed)-1] != at) {
			set.fixed = append(set.fixed, at)
		}
	}
}
