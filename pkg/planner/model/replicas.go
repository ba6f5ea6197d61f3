package model

import (
	"cmp"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// Extent is how widely a workload's replicas lie.
type Extent int

// The extents, from the narrowest.
const (
	OneNode Extent = iota
	OneZone
	SeveralZones
)

// BalancedZones is how many zones a pool needs for none to hold over half of its replicas.
const BalancedZones = 3

// ZoneCeiling is the most of a pool's replicas that one zone should hold.
func ZoneCeiling(replicas int) int { return max(replicas/2, 1) }

// Replicas is what the default spread needs to know of a problem. The default spread keeps the replicas of
// a workload off a single node and out of a single zone, and keeps a zone to half of a pool's replicas.
type Replicas struct {
	Sets []*ReplicaSet
	// Zones are the names of all zones, and ZoneTemplates the templates in each.
	Zones         []string
	ZoneTemplates []bitset.Set
	// Running counts the replicas on existing nodes, and RunningOn those of each set on each node.
	Running   *ReplicaCounts
	RunningOn map[SetOnNode]int
}

// SetOnNode pairs the Index of a ReplicaSet with the Index of a Node.
type SetOnNode struct{ Set, Node int }

// ReplicaSet is a ReplicaSet or StatefulSet that has pods to place, and no topology spread of its own.
type ReplicaSet struct {
	// Index is its position in Replicas.Sets.
	Index int
	// Pods counts those that run and those to place.
	Pods int
	// FormerExtent is its extent before its pods began to leave their nodes. A plan keeps that at any price.
	FormerExtent Extent
	// FirstGroup is the first group of its pods.
	FirstGroup *Group
}

// ReplicaCounts is where replicas are, for each set and for each pool.
type ReplicaCounts struct {
	// Sets is indexed like Replicas.Sets.
	Sets  []SetCount
	zones int
	// setZones and poolZones have a row for each set and each pool, with a column for each zone.
	setZones, poolZones []int
}

// NewReplicaCounts returns counts of zero for so many sets, pools and zones.
func NewReplicaCounts(sets, pools, zones int) *ReplicaCounts {
	return &ReplicaCounts{make([]SetCount, sets), zones, make([]int, sets*zones), make([]int, pools*zones)}
}

// Clone returns a copy that shares nothing with c.
func (c *ReplicaCounts) Clone() *ReplicaCounts {
	return &ReplicaCounts{slices.Clone(c.Sets), c.zones, slices.Clone(c.setZones), slices.Clone(c.poolZones)}
}

// OfSet returns the set's replicas by zone. The slice follows later changes.
func (c *ReplicaCounts) OfSet(set *ReplicaSet) []int { return c.setZones[set.Index*c.zones:][:c.zones] }

// OfPool returns the pool's replicas by zone. The slice follows later changes.
func (c *ReplicaCounts) OfPool(p *Pool) []int { return c.poolZones[p.Index*c.zones:][:c.zones] }

// TotalOfPool returns the pool's replicas in all zones together.
func (c *ReplicaCounts) TotalOfPool(p *Pool) (total int) {
	for _, count := range c.OfPool(p) {
		total += count
	}
	return total
}

// ZoneCeiling is the most of the pool's replicas that one zone should hold.
func (c *ReplicaCounts) ZoneCeiling(p *Pool) int { return ZoneCeiling(c.TotalOfPool(p)) }

// UnknownNode is the number of a node that has not been chosen yet.
const UnknownNode = -1

// Add counts replicas on a node, which may have any number that no other node has. The set and the pool
// may each be nil.
func (c *ReplicaCounts) Add(set *ReplicaSet, p *Pool, node, zone, pods int) {
	if p != nil {
		c.OfPool(p)[zone] += pods
	}
	if set != nil {
		c.Sets[set.Index].Add(node, zone, pods)
		c.OfSet(set)[zone] += pods
	}
}

// SetCount is how many of a set's replicas have been counted, and how widely they lie.
type SetCount struct {
	Pods   int
	Extent Extent
	// FirstNode and FirstZone are where the first pod is.
	FirstNode, FirstZone int
}

// Add counts replicas on a node.
func (c *SetCount) Add(node, zone, pods int) {
	if c.Pods == 0 {
		c.FirstNode, c.FirstZone = node, zone
	}
	c.Pods, c.Extent = c.Pods+pods, c.ExtentWith(node, zone)
}

// ExtentWith returns the extent that the set would have with one more pod on this node.
func (c *SetCount) ExtentWith(node, zone int) Extent {
	switch {
	case c.Pods > 0 && zone != c.FirstZone:
		return SeveralZones
	case c.Pods > 0 && node != c.FirstNode:
		return max(c.Extent, OneZone)
	}
	return c.Extent
}

// BestTier is the best tier in which a node can be bought for a pod, and where that is possible.
type BestTier struct {
	Tier Tier
	// Pool is the first of the tier's pools that spreads by default, or nil.
	Pool *Pool
	// Zones are those in which such pools have an offering in the tier.
	Zones []int
}

// BestTierFor looks through the offerings of the templates that hold a pod of this size.
func (p *Problem) BestTierFor(templates bitset.Set, size pack.Vector) (best BestTier) {
	found := false
	for id := range templates.All() {
		t := p.Templates[id]
		for i := range t.OfferingSets {
			tier, order := t.OfferingSets[i].TierFor(size, p.Dimensions), -1
			if found {
				order = tier.Compare(best.Tier)
			}
			if order > 0 || order == 0 && slices.Contains(best.Zones, t.Zone) || !t.OfferingSets[i].Holds(size) {
				continue
			}
			if order < 0 {
				best, found = BestTier{Tier: tier}, true
			}
			if t.Pool.SpreadsByDefault {
				best.Pool, best.Zones = cmp.Or(best.Pool, t.Pool), append(best.Zones, t.Zone)
			}
		}
	}
	return best
}
