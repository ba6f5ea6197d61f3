package consolidate

import (
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// keepsZoneSpread reports whether the default spread lets a pod go to the zone of a template.
func (l *layout) keepsZoneSpread(pod *movablePod, template int) bool {
	spread := &pod.origin.pool.spread
	if !pod.countsInZone && pod.replicaSet == nil || spread.relaxation == relaxAll {
		return true
	}
	zone := l.zoneOf(template)
	if zone == l.zoneOf(pod.origin.base.Template) {
		return true
	}
	gathers := pod.replicaSet != nil && pod.replicaSet.extent == planner.SeveralZones &&
		l.allOtherReplicasIn(pod, func(at location) bool { return at.zone == zone }, func(n *layoutNode) bool { return l.zoneOf(n.template) == zone })
	overfills := pod.countsInZone && spread.zones != nil && spread.relaxation == relaxNothing &&
		l.zoneReplicas[spread.zones.index][zone] >= spread.zones.limit(zone)
	if gathers || overfills {
		spread.restricted = true
		return false
	}
	return true
}

// keepsNodeSpread reports whether the default spread lets a pod go to a node. It concerns only workloads that are in one zone.
func (l *layout) keepsNodeSpread(pod *movablePod, to *layoutNode) bool {
	spread := &pod.origin.pool.spread
	if pod.replicaSet == nil || pod.replicaSet.extent != planner.OneZone || spread.relaxation == relaxAll {
		return true
	}
	if l.allOtherReplicasIn(pod, func(at location) bool { return !to.isReplacement() && at.node == to.index }, func(n *layoutNode) bool { return n == to }) {
		spread.restricted = true
		return false
	}
	return true
}

// allOtherReplicasIn reports whether every other pod of the pod's set is in some zone or on some node, which the two
// functions test for. A movable pod counts if it is there now or in the layout. That is because steps are made in any
// order, and some may never be, so the set has to stay spread whichever of its pods have moved.
func (l *layout) allOtherReplicasIn(pod *movablePod, hasLocation func(location) bool, hasNode func(*layoutNode) bool) bool {
	for _, at := range pod.replicaSet.fixed {
		if !hasLocation(at) {
			return false
		}
	}
	for _, other := range pod.replicaSet.pods {
		if to := l.at[other.index]; other != pod && !hasNode(l.originOf(other)) && (to == nil || !hasNode(to)) {
			return false
		}
	}
	return true
}

// countInZone updates zoneReplicas for a pod that has come to a node other than its origin (delta 1) or has left it (-1).
func (l *layout) countInZone(pod *movablePod, n *layoutNode, delta int) {
	zones := pod.origin.pool.spread.zones
	if !pod.countsInZone || zones == nil {
		return
	}
	replicas := l.zoneReplicas[zones.index]
	replicas[l.zoneOf(n.template)] += delta
	replicas[l.zoneOf(pod.origin.base.Template)] -= delta
}

// overfullZone returns a pool and a zone in which the layout puts too many of its replicas, or nil.
func (l *layout) overfullZone() (*pool, int) {
	for i, p := range l.balancedPools {
		for zone, replicas := range l.zoneReplicas[i] {
			if replicas > p.spread.zones.limit(zone) && p.spread.relaxation == relaxNothing {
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
		return pod.countsInZone && pod.origin.pool == p && l.zoneOf(l.at[pod.index].template) == zone && l.zoneOf(pod.origin.base.Template) != zone
	})]
}
