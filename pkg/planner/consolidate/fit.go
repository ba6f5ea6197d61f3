package consolidate

import (
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// This file says where a layout may put an unplaced pod. It is a fast estimate of the scheduler's filters, on the
// planner's model. The real filters have the last word, in confirm.go.

// fits reports whether the pod could be bound to an existing node.
func (l *layout) fits(pod *movablePod, n *layoutNode) bool {
	return !n.removed && holds(n.free, pod.group.size, nil) && l.allowsTemplate(pod, n.template) && n.ruleCounts.Copies(pod.group.Rules) > 0
}

// mayMoveTo reports whether the target layout may send the pod to an existing node. That takes more than that it fits.
func (l *layout) mayMoveTo(pod *movablePod, n *layoutNode) bool {
	return n.openInTarget && l.fits(pod, n) && l.leavesMargin(pod, n) && l.keepsZoneSpread(pod, n.template.Zone) && l.keepsNodeSpread(pod, n)
}

// leavesMargin reports whether the node would still have its margin free, which only another scheduler's pod must leave.
func (l *layout) leavesMargin(pod *movablePod, n *layoutNode) bool {
	size := pod.group.size
	return !pod.hasOtherScheduler() || n.free[l.cpu]-size[l.cpu] >= n.margin[l.cpu] && n.free[l.memory]-size[l.memory] >= n.margin[l.memory]
}

// offeringWith returns the offering that a replacement would need to take the pod too, or nil if it cannot take it.
func (l *layout) offeringWith(pod *movablePod, replacement *layoutNode) *model.Offering {
	// The pod's node must be in the replacement's merge set, or be free to join it.
	if own := l.originOf(pod).mergeSet; own != replacement.mergeSet && (own != nil || replacement.mergeSet.size+pod.origin.mergeSize() > maxMergeSize) {
		return nil
	}
	if !slices.Contains(pod.offeringSets, replacement.offeringSet) || !l.mayBuy(pod, replacement.offeringSet) ||
		replacement.ruleCounts.Copies(pod.group.Rules) == 0 || !l.keepsNodeSpread(pod, replacement) {
		return nil
	}
	return replacement.offeringSet.cheapest(replacement.requested, pod.group.size)
}

// mayBuy reports whether the pod may go to a replacement from one of its offering sets.
func (l *layout) mayBuy(pod *movablePod, set *offeringSet) bool {
	return !pod.origin.deleteOnly && !l.isForbiddenSpotToSpot(pod, set) && l.allowsTemplate(pod, set.Template) && l.keepsZoneSpread(pod, set.Template.Zone)
}

func (c *clusterState) isForbiddenSpotToSpot(pod *movablePod, set *offeringSet) bool {
	return pod.origin.spot && !c.SpotToSpot && set.CapacityType == offering.Spot
}

// allowsTemplate reports whether the pod's node selection, affinities and topology spread allow nodes of a template.
//
// Whether an affinity or anti-affinity is met depends on which other pods have moved by then, and a layout's steps are
// made in any order. So a pod that one concerns keeps to its topology domain, and one that needs other pods on its
// node is allowed nowhere. The planner is asked about those.
func (l *layout) allowsTemplate(pod *movablePod, template *model.Template) bool {
	g := pod.group
	if !g.Templates.Has(template.ID) || len(g.HostAffinities) > 0 {
		return false
	}
	for _, topology := range g.affinityTopologies {
		if topology.DomainOf[template.ID] != topology.DomainOf[pod.origin.base.Template.ID] {
			return false
		}
	}
	return l.domainCounts.Obstacle(&g.Constraints, template.ID) == nil
}

// cheapest returns the cheapest offering that holds the requests and the extra ones, or nil.
func (s *offeringSet) cheapest(requests, extra pack.Vector) *model.Offering {
	offerings := s.undominated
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
