package offer

import (
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// unusablePairs has, for each instance type, the zones in which it is offered but would not do for a node's
// pods. A NodeClaim lists types and zones separately, so it must not list both halves of such a pair.
type unusablePairs map[*model.InstanceType][]string

// unusablePairs returns the pairs whose template is not allowed, or whose DaemonSets leave too little room.
func (c *chooser) unusablePairs(planned *model.Offering, allowed bitset.Set, load pack.Vector) unusablePairs {
	pool := planned.Template.Pool
	// With equal overheads, a type that holds the load in one zone holds it in all. The answer is then the same for any load.
	overheadsDiffer := slices.ContainsFunc(pool.Templates, func(t *model.Template) bool {
		return allowed.Has(t.ID) && !slices.Equal(t.Overhead, planned.Template.Overhead)
	})
	key := string(allowed.AppendKey([]byte(pool.Name() + "/" + string(planned.CapacityType) + "/")))
	if pairs, known := c.unusable[key]; known && !overheadsDiffer {
		return pairs
	}
	pairs := unusablePairs{}
	for _, t := range pool.Templates {
		if !t.SharesClaimWith(planned.Template) || allowed.Has(t.ID) && !overheadsDiffer {
			continue
		}
		for i := range t.Offerings {
			if o := &t.Offerings[i]; o.CapacityType == planned.CapacityType && (!allowed.Has(t.ID) || !o.Room.Holds(load)) {
				pairs[o.InstanceType] = append(pairs[o.InstanceType], o.Zone)
			}
		}
	}
	c.unusable[key] = pairs
	return pairs
}

// allow reports whether the offering's type and zone can be added to the offer without completing a pair.
func (u unusablePairs) allow(to *Offer, o *model.Offering) bool {
	if slices.ContainsFunc(u[o.InstanceType], func(zone string) bool { return zone == o.Zone || slices.Contains(to.Zones, zone) }) {
		return false
	}
	return slices.Contains(to.Zones, o.Zone) ||
		!slices.ContainsFunc(to.ByType, func(x *model.Offering) bool { return slices.Contains(u[x.InstanceType], o.Zone) })
}
