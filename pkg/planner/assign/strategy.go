package assign

import "github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"

// Strategy is a way to apply the default spread. The more evenly it spreads, the more it constrains the
// packer, and the more the plan may cost.
type Strategy int

// The strategies, from the most even.
const (
	// ThreeZones divides all replicas evenly among three zones.
	ThreeZones Strategy = iota
	// TwoZones divides all replicas evenly between two zones.
	TwoZones
	// Quarters pins two replicas of each set to different zones, and then the smallest pods until three
	// zones each have a quarter of the pool's replicas. Wherever the packer puts the rest, no zone has over half.
	Quarters
	// TwoReplicas keeps two replicas of each set apart, and leaves the others to the packer.
	TwoReplicas
	// FormerExtentOnly does that only for the sets that were spread before their pods began to move.
	FormerExtentOnly
	// ExistingNodesOnly spreads replicas over the nodes that exist, and buys nodes as NoSpread does.
	ExistingNodesOnly
	// NoSpread ignores the default spread.
	NoSpread
)

// spreadsNewNodes reports whether the strategy changes what is bought.
func (s Strategy) spreadsNewNodes() bool { return s < ExistingNodesOnly }

// goalFor is the extent that the strategy would buy a node to give the set.
func (s Strategy) goalFor(set *model.ReplicaSet) model.Extent {
	switch {
	case set == nil || !s.spreadsNewNodes():
		return model.OneNode
	case s == FormerExtentOnly:
		return set.FormerExtent
	}
	return model.SeveralZones
}

// strategyFor returns how a group's pods are spread, given the strategy of each component.
func strategyFor(g *model.Group, strategies []Strategy) Strategy {
	if strategies == nil || !g.IsReplica {
		return NoSpread
	}
	s := strategies[g.Component]
	if s == FormerExtentOnly && (g.ReplicaSet == nil || g.ReplicaSet.FormerExtent == model.OneNode) {
		return ExistingNodesOnly
	}
	return s
}
