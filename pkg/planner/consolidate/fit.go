package consolidate

import (
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// This file says where a layout may put an unplaced pod. It is a fast estimate of the scheduler's filters, on the
// planner's model. The real filters have the last word, in confirm.go.

// fits reports whether the pod could be bound to an existing node.
func (l *layout) fits(pod *movablePod, n *layoutNode) bool {
	return !n.removed && holds(n.free, pod.group.Size, nil) && l.allowsTemplate(pod, n.template) && n.ruleCounts.Copies(pod.group.Rules) > 0
}

// mayMoveTo reports whether the target layout may send the pod to an existing node. That takes more than that it fits.
func (l *layout) mayMoveTo(pod *movablePod, n *layoutNode) bool {
	return n.openInTarget && l.fits(pod, n) && l.leavesMargin(pod, n) && l.keepsZoneSpread(pod, n.template) && l.keepsNodeSpread(pod, n)
}

// leavesMargin reports whether the node would still have its margin free, which only another scheduler's pod must leave.
func (l *layout) leavesMargin(pod *movablePod, n *layoutNode) bool {
	size := pod.group.Size
	return !pod.hasOtherScheduler() || n.free[l.cpu]-size[l.cpu] >= n.margin[l.cpu] && n.free[l.memory]-size[l.memory] >= n.margin[l.memory]
}

// offeringWith returns the offering that a replacement would need to take the pod too, or nil if it cannot take it.
func (l *layout) offeringWith(pod *movablePod, replacement *layoutNode) *planner.PricedRoom {
	// The pod's node must be in the replacement's merge set, or be free to join it.
	if own := l.originOf(pod).mergeSet; own != replacement.mergeSet && (own != nil || replacement.mergeSet.size >= maxNodesPerMove) {
		return nil
	}
	if !slices.Contains(pod.group.OfferingSets, replacement.offeringSet) || !l.mayBuy(pod, replacement.offeringSet) ||
		replacement.ruleCounts.Copies(pod.group.Rules) == 0 || !l.keepsNodeSpread(pod, replacement) {
		return nil
	}
	return l.cheapestOffering(replacement.offeringSet, replacement.requested, pod.group.Size)
}

// mayBuy reports whether the pod may go to a replacement from one of its group's offering sets.
func (l *layout) mayBuy(pod *movablePod, offeringSet int) bool {
	template := l.model.OfferingSets[offeringSet].Template
	return !pod.origin.deleteOnly && !l.isForbiddenSpotToSpot(pod, offeringSet) && l.allowsTemplate(pod, template) && l.keepsZoneSpread(pod, template)
}

func (c *clusterState) isForbiddenSpotToSpot(pod *movablePod, offeringSet int) bool {
	return pod.origin.spot && !c.SpotToSpot && c.model.OfferingSets[offeringSet].CapacityType == offering.Spot
}

// allowsTemplate reports whether the pod's node selection, affinities and topology spread allow nodes of a template.
//
// The model describes pod affinity only in part. So a pod that an affinity or anti-affinity concerns keeps to its
// topology domain, and one that needs other pods on its node is allowed nowhere. The planner is asked about those.
func (l *layout) allowsTemplate(pod *movablePod, template int) bool {
	g := pod.group
	if !g.Templates.Has(template) || g.HasHostAffinity {
		return false
	}
	for _, domainOf := range g.AffinityDomains {
		if domainOf[template] != domainOf[pod.origin.base.Template] {
			return false
		}
	}
	return l.keepsMaxSkew(g, template)
}

// cheapestOffering returns the cheapest of an offering set that holds the requests and the extra ones, or nil.
func (c *clusterState) cheapestOffering(offeringSet int, requests, extra pack.Vector) *planner.PricedRoom {
	offerings := c.model.OfferingSets[offeringSet].Offerings
	for i := range offerings {
		if holds(offerings[i].Room, requests, extra) {
			return &offerings[i]
		}
	}
	return nil
}

// holds reports whether the room is enough for the requests and the extra ones, which may be nil.
func holds(room, requests, extra pack.Vector) bool {
	for resource, amount := range requests {
		if extra != nil {
			amount += extra[resource]
		}
		if amount > 0 && amount > room[resource] {
			return false
		}
	}
	return true
}
