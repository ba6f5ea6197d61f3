package offer

import (
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/newnodes"
)

// preferCheaperOnDemand makes a spot node an on-demand one if that costs less, as it may once the cheap spot
// offerings are sold out. It keeps to the templates that the node's pods allow, so none that minds the capacity type is affected.
func (c *chooser) preferCheaperOnDemand(n *newnodes.Node) {
	spot := *n
	if spot.Offering.CapacityType != offering.Spot {
		return
	}
	tier, load := n.Tier, n.Load()
	tier.CapacityType = offering.OnDemand
	for _, o := range c.problem.Alternatives(spot.Offering, tier, allowedTemplates(n), load) {
		if o.Price >= spot.Offering.Price {
			return
		}
		// The budgets have been charged for the spot offering.
		larger := slices.ContainsFunc(o.Template.Pool.Limits, func(l model.Limit) bool { return o.Charge(l.Resource) > spot.Offering.Charge(l.Resource) })
		usedUp := o.Stock != nil && c.budgets[c.problem.StockBudgets[o.Stock.Name]] <= 0
		if !o.Template.Interchangeable(spot.Offering.Template) || o.Zone != spot.Offering.Zone || usedUp || larger || !o.Room.Holds(load) {
			continue
		}
		n.Offering, n.Tier = o, tier
		if !c.candidateIn(n, func(int) bool { return true }).metMinValues {
			*n = spot
		} else if o.Stock != nil {
			c.budgets[c.problem.StockBudgets[o.Stock.Name]]--
		}
		return
	}
}
