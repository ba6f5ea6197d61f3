package planner

import (
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
)

// outcome is how an attempt turns out for one component: some pools, and the pods that can use no others.
type outcome struct {
	cost float64

	// extentLost and extentMissing sum, over the replica sets, the steps by which the extent falls short of
	// the set's former extent and of model.SeveralZones.
	extentLost, extentMissing int
	// overCeiling is how many replicas the pools' fullest zones hold beyond half.
	overCeiling int

	// placed counts the pods that have a node, and preferencesKept the preferences that were not given up.
	placed, preferencesKept int
	// hasUnpacked is set if a budget left pods out, and demoted counts those that one sent to a worse tier.
	hasUnpacked bool
	demoted     int
	// flexibility is that of the least flexible node.
	flexibility model.Flexibility
}

// givesUpNothing reports whether the outcome matches the baseline in all that comes before the default
// spread: the pods placed, their preferences, their tiers, and the choice that Fleet is left.
func (o outcome) givesUpNothing(baseline outcome) bool {
	return o.placed >= baseline.placed && o.preferencesKept >= baseline.preferencesKept && o.demoted <= baseline.demoted &&
		(o.flexibility <= baseline.flexibility || baseline.cost == 0)
}

// outcomesOf returns the attempt's outcome for each component.
func outcomesOf(problem *model.Problem, a attempt) []outcome {
	outcomes := make([]outcome, len(problem.Pools)+1)
	for _, n := range a.packed.Nodes {
		o := &outcomes[n.Offering.Template.Pool.Component]
		o.cost, o.flexibility = o.cost+n.Offering.Price, max(o.flexibility, n.Flexibility)
	}
	for g, pods := range a.packed.Demoted {
		outcomes[g.Component].demoted += pods
	}
	for _, g := range problem.Groups {
		outcomes[g.Component].placed += a.assigned.Placed[g.Index]
		outcomes[g.Component].preferencesKept += a.assigned.PreferencesKept[g.Index]
	}
	for item, copies := range a.packed.Unpacked {
		o := &outcomes[item.Group.Component]
		o.placed, o.hasUnpacked = o.placed-copies*int(item.Size[0]), true
	}
	counts := a.packed.ReplicaCounts()
	for _, set := range problem.Replicas.Sets {
		if set.FirstGroup.ReplicaSet == nil {
			continue // It has a single pod.
		}
		o, extent := &outcomes[set.FirstGroup.Component], counts.Sets[set.Index].Extent
		o.extentLost += int(max(set.FormerExtent-extent, 0))
		o.extentMissing += int(model.SeveralZones - extent)
	}
	for _, p := range problem.Pools {
		if p.BalancesZones() {
			outcomes[p.Component].overCeiling += max(slices.Max(counts.OfPool(p))-counts.ZoneCeiling(p), 0)
		}
	}
	return outcomes
}
