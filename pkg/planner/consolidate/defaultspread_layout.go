package consolidate

import (
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
)

// keepsZoneSpread reports whether the default spread lets a pod go to a zone.
func (l *layout) keepsZoneSpread(pod *movablePod, zone int) bool {
	spread, set := &pod.origin.pool.spread, pod.replicaSet
	if !pod.countsInZone && set == nil || spread.relaxation == relaxAll || zone == pod.origin.base.Template.Zone {
		return true
	}
	gathers := set != nil && set.extent == model.SeveralZones && set.fixed.ExtentWith(model.UnknownNode, zone) < model.SeveralZones &&
		l.allOtherMovablesIn(pod, func(n *layoutNode) bool { return n.template.Zone == zone })
	overfills := pod.countsInZone && spread.zoneLimits != nil && spread.relaxation == relaxNothing &&
		l.zoneReplicas.OfPool(pod.origin.pool.base)[zone] >= spread.zoneLimits[zone]
	if gathers || overfills {
		spread.restricted = true
		return false
	}
	return true
}

// keepsNodeSpread reports whether the default spread lets a pod go to a node. It concerns only workloads that are in one zone.
func (l *layout) keepsNodeSpread(pod *movablePod, to *layoutNode) bool {
	spread, set := &pod.origin.pool.spread, pod.replicaSet
	if set == nil || set.extent != model.OneZone || spread.relaxation == relaxAll {
		return true
	}
	index := model.UnknownNode
	if !to.isReplacement() {
		index = to.base.Index
	}
	if set.fixed.ExtentWith(index, to.template.Zone) == model.OneNode && l.allOtherMovablesIn(pod, func(n *layoutNode) bool { return n == to }) {
		spread.restricted = true
		return false
	}
	return true
}

// allOtherMovablesIn reports whether every other movable pod of the pod's set is in some zone or on some node, which
// hasNode tests for. A pod counts if it is there now or in the layout. That is because steps are made in any order, and
// some may never be, so the set has to stay spread whichever of its pods have moved.
func (l *layout) allOtherMovablesIn(pod *movablePod, hasNode func(*layoutNode) bool) bool {
	for _, other := range pod.replicaSet.pods {
		if to := l.at[other.index]; other != pod && !hasNode(l.originOf(other)) && (to == nil || !hasNode(to)) {
			return false
		}
	}
	return true
}

// countInZone updates zoneReplicas for a pod that has come to a node other than its origin (delta 1) or has left it (-1).
func (l *layout) countInZone(pod *movablePod, n *layoutNode, delta int) {
	if p := pod.origin.pool; pod.countsInZone && p.spread.zoneLimits != nil {
		replicas := l.zoneReplicas.OfPool(p.base)
		replicas[n.template.Zone] += delta
		replicas[pod.origin.base.Template.Zone] -= delta
	}
}

// overfullZone returns a pool and a zone in which the layout puts too many of its replicas, or nil.
func (l *layout) overfullZone() (*pool, int) {
	for _, p := range l.balancedPools {
		for zone, replicas := range l.zoneReplicas.OfPool(p.base) {
			if replicas > p.spread.zoneLimits[zone] && p.spread.relaxation == relaxNothing {
				return p, zone
			}
		}
	}
	return nil, 0
}

// podOverZoneLimit returns a replica that the layout sends into a zone that has too many, or nil.
func (l *layout) podOverZoneLimit() *movablePod {
	p, zone := l.overfullZone()
	if p == nil {
		return nil
	}
	return l.movablePods[slices.IndexFunc(l.movablePods, func(pod *movablePod) bool {
		return pod.countsInZone && pod.origin.pool == p && l.at[pod.index].template.Zone == zone && pod.origin.base.Template.Zone != zone
	})]
}
