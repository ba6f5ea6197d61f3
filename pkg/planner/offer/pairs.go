package offer

import (
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// pairChecker finds the pairs of an instance type and a zone that are on offer, but would not do for a node's pods.
// A NodeClaim lists types and zones separately, so it must not list both halves of such a pair.
type pairChecker struct {
	planned *model.Offering
	allowed bitset.Set
	load    pack.Vector
	// badZones are those that make such a pair with a type of the offer.
	badZones []string
}

func newPairChecker(planned *model.Offering, allowed bitset.Set, load pack.Vector) *pairChecker {
	p := &pairChecker{planned: planned, allowed: allowed, load: load}
	p.add(planned.InstanceType)
	return p
}

// unusable reports whether the offering's template is not allowed, or its DaemonSets leave too little room.
func (p *pairChecker) unusable(o *model.Offering) bool {
	return (!p.allowed.Has(o.Template.ID) || !o.Room.Holds(p.load)) && o.CapacityType == p.planned.CapacityType
}

// allow reports whether the offering's type and zone can be added to the offer without completing a pair.
func (p *pairChecker) allow(to *Offer, o *model.Offering) bool {
	if slices.Contains(p.badZones, o.Zone) && !slices.Contains(to.Zones, o.Zone) {
		return false
	}
	return !slices.ContainsFunc(p.planned.Template.OfferingsOfType(o.InstanceType), func(other *model.Offering) bool {
		return p.unusable(other) && (other.Zone == o.Zone || slices.Contains(to.Zones, other.Zone))
	})
}

// add records that the offer has the type.
func (p *pairChecker) add(it *model.InstanceType) {
	for _, o := range p.planned.Template.OfferingsOfType(it) {
		if p.unusable(o) && !slices.Contains(p.badZones, o.Zone) {
			p.badZones = append(p.badZones, o.Zone)
		}
	}
}
