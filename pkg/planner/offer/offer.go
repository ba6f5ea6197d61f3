// Package offer is the stage of the planner that chooses, for each new node, the instance types and zones that
// its NodeClaim lists, so that EC2 Fleet has fallbacks if the planned offering is sold out. Whatever Fleet
// picks for all nodes together, the pods fit, the pools' limits hold, and the default spread is kept.
package offer

import (
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/newnodes"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

const (
	// maxInstanceTypes is as many as one Fleet request should carry.
	maxInstanceTypes = 60
	// A fallback costs at most this many times the planned price, unless minValues calls for it. If all
	// are sold out, planning again does better than paying more.
	onDemandFallbackFactor = 1.25
	spotFallbackFactor     = 2
)

// Result has an offer for each new node.
type Result struct {
	// Offers is indexed like the nodes.
	Offers []Offer
	// Budgets is what is left of the problem's budgets if Fleet makes the largest choice for every node.
	Budgets []int64
}

// Offer is what Fleet may choose from for one node: any of the instance types in any of the zones.
type Offer struct {
	// ByType has the first offering that was added for each instance type. The planned one is first.
	ByType []*model.Offering
	// Zones has the planned zone first.
	Zones []string
	// All has every offering that was added.
	All []*model.Offering
}

func (o *Offer) hasType(it *model.InstanceType) bool {
	return slices.ContainsFunc(o.ByType, func(x *model.Offering) bool { return x.InstanceType == it })
}

// chooser is the state of one call of Choose.
type chooser struct {
	problem *model.Problem
	budgets []int64
	// zones is nil if nothing is spread by default.
	zones *zoneLimiter
}

// Choose returns the offers for nodes whose zones have been chosen. It may change a spot node to on-demand.
func Choose(problem *model.Problem, packed *newnodes.Result) *Result {
	c := &chooser{problem: problem, budgets: slices.Clone(packed.Budgets)}
	if problem.Replicas != nil {
		c.zones = newZoneLimiter(packed.ReplicaCounts(), len(problem.Replicas.Zones))
	}
	offers := make([]Offer, len(packed.Nodes))
	for _, i := range packed.ZoneOrder {
		c.preferCheaperOnDemand(packed.Nodes[i])
		offers[i] = c.offerFor(packed.Nodes[i])
	}
	return &Result{Offers: offers, Budgets: c.budgets}
}

// candidate is an offer that has not been charged to the budgets yet.
type candidate struct {
	Offer
	// excess has, for each of the pool's limits, how much more than the planned offering Fleet's choice may count.
	excess       []int64
	metMinValues bool
}

// offerFor returns the node's offer, and charges it to the budgets and the zones. It keeps to the zones that
// the default spread allows, unless they have too few instance types or other values.
func (c *chooser) offerFor(n *newnodes.Node) Offer {
	allowed := c.zones.allowedFor(n)
	best := c.candidateIn(n, func(zone int) bool { return allowed == nil || allowed[zone] })
	if !best.metMinValues && allowed != nil {
		if wider := c.candidateIn(n, func(int) bool { return true }); wider.metMinValues || len(wider.ByType) > len(best.ByType) {
			best = wider
		}
	}
	for i, limit := range n.Offering.Template.Pool.Limits {
		c.budgets[limit.Budget] -= best.excess[i]
	}
	for _, zone := range best.Zones[1:] {
		first := best.All[slices.IndexFunc(best.All, func(o *model.Offering) bool { return o.Zone == zone })]
		c.zones.add(n, first.Template.Zone)
		pack.Charge(c.problem.AddressDraws(first), c.budgets, n.Load()[0], 1)
	}
	return best.Offer
}

// candidateIn adds fallbacks in the allowed zones to the planned offering, from the cheapest up.
func (c *chooser) candidateIn(n *newnodes.Node, allowsZone func(zone int) bool) candidate {
	planned, pool := n.Offering, n.Offering.Template.Pool
	result := candidate{
		Offer:  Offer{ByType: []*model.Offering{planned}, Zones: []string{planned.Zone}, All: []*model.Offering{planned}},
		excess: make([]int64, len(pool.Limits)), metMinValues: true,
	}
	if planned.CapacityType == offering.Reserved {
		return result
	}
	maxPrice := planned.Price * onDemandFallbackFactor
	if planned.CapacityType == offering.Spot {
		maxPrice = planned.Price * spotFallbackFactor
	}
	values := newValueTracker(model.FullFlexibility.MinValues(pool, planned.CapacityType))
	values.add(planned)
	load, templates := n.Load(), allowedTemplates(n)
	pairs := newPairChecker(planned, templates, load)
	for _, o := range c.problem.Alternatives(planned, n.Tier, templates, load) {
		if o.Price > maxPrice && values.missing() == 0 {
			break
		}
		if !o.Room.Holds(load) || !c.canReplace(planned, o, load[0]) || !allowsZone(o.Template.Zone) {
			continue
		}
		newType, newZone := !result.hasType(o.InstanceType), !slices.Contains(result.Zones, o.Zone)
		// The last places in the list, and scarce addresses, are kept for what minValues needs.
		hasPlace := (!newType || len(result.ByType)+values.missing() < maxInstanceTypes) && (!newZone || !c.problem.ShortOfAddresses(o))
		wanted := o.Price <= maxPrice && hasPlace || values.needs(o)
		if !wanted || (newType || newZone) && !pairs.allow(&result.Offer, o) || newType && !c.withinLimits(o, planned, result.excess) {
			continue
		}
		if newType {
			result.ByType = append(result.ByType, o)
			pairs.add(o.InstanceType)
		}
		if newZone {
			result.Zones = append(result.Zones, o.Zone)
		}
		result.All = append(result.All, o)
		values.add(o)
	}
	result.metMinValues = values.missing() == 0
	return result
}

// allowedTemplates returns those that all of the node's pods may use. It ignores the zones that the default
// spread pinned them to, because zoneLimiter keeps that spread and leaves Fleet more zones.
func allowedTemplates(n *newnodes.Node) bitset.Set {
	common := n.Items[0].Item.AllowedTemplates()
	for _, c := range n.Items[1:] {
		if own := c.Item.AllowedTemplates(); !own.Covers(common) {
			common = common.And(own)
		}
	}
	return common
}

// canReplace reports whether o is another offering that Fleet could launch in place of the planned one, for
// so many pods, without using up something that the plan counts on, or changing where other pods may go.
func (c *chooser) canReplace(planned, o *model.Offering, pods int64) bool {
	return o != planned && o.Template.Interchangeable(planned.Template) &&
		(o.Zone == planned.Zone || pack.Affordable(c.problem.AddressDraws(o), c.budgets, pods))
}

// withinLimits reports whether the pool's limits hold if Fleet picks o, and if so raises excess to cover it.
func (c *chooser) withinLimits(o, planned *model.Offering, excess []int64) bool {
	limits := planned.Template.Pool.Limits
	if slices.ContainsFunc(limits, func(l model.Limit) bool { return o.Charge(l.Resource)-planned.Charge(l.Resource) > c.budgets[l.Budget] }) {
		return false
	}
	for i, l := range limits {
		excess[i] = max(excess[i], o.Charge(l.Resource)-planned.Charge(l.Resource))
	}
	return true
}
