package slot

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
)

// Route is where the scheduler should look for a pod's node: first in its slots on ready nodes, then in
// any room that is not held.
//
// The pods of a group are alike, so while they await nodes only the oldest searches for other room, and
// the rest are parked. When it finds some, the next one searches. Room thus goes to the oldest pod, and
// a burst costs the scheduler one pod for each group.
type Route struct {
	Key nodeless.Key
	// Nodes have open slots for the pod and take pods now.
	Nodes []string
	// AwaitsNode is set while the pod has a slot that is worth waiting for.
	AwaitsNode bool
	// Parked is set while the pod may not search beyond its slots: it is an older pod's turn, or its gang says so.
	Parked bool
	// AwaitsGang is set while the pod's gang is not ready to be bound.
	AwaitsGang bool
	// PlannedAt is when the pod's slots were planned. The pod keeps off the spare room of the nodes that
	// began to take pods after that: see NodeSlots.AsPlannedSince. It is zero if the pod may take that room too.
	PlannedAt time.Time
	// Unschedulable is set if the pod has no slot, and nothing can be bought for it.
	Unschedulable bool
	// SlotsTaken is set if the group's slots are all assigned to other pods of the group.
	SlotsTaken bool
}

// Route returns the pod's route as things stand. Whoever holds the pod back because of it must use
// AssignRoute, or else ask again by itself.
func (s *PendingPods) Route(pod *corev1.Pod) Route {
	key := s.Key(pod)
	if s.isFreeToSearch(key, pod) {
		return Route{Key: key}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.rules(time.Now()).route(key, s.pods.byUID[pod.UID])
}

// AssignRoute gives the pod a slot if its group has one to spare, and returns its route. If the route
// says to wait, the pod is woken when the wait is over.
func (s *PendingPods) AssignRoute(pod *corev1.Pod) Route {
	key := s.Key(pod)
	if s.isFreeToSearch(key, pod) {
		return Route{Key: key}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	p, rules := s.findOrAdd(pod), s.rules(time.Now())
	// An evicted pod's successor comes before the next review, and must not be kept from its slot until then.
	if p != nil && p.needsNode() && !p.hasSlot && p.group.podsWithSlot < rules.slots.OfGroup(key).Open {
		p.group.assignSlot(p, rules.now)
	}
	route := rules.route(key, p)
	if route.Parked {
		p.waits |= waitParked
	}
	if route.AwaitsNode {
		p.waits |= waitForNode
	}
	return route
}

// AssignCapacityType returns the capacity type that the pod's spot share lacks, if it lacks only one. If
// that is required, the pod is to wait rather than take the other, and is woken when the wait is over.
func (s *PendingPods) AssignCapacityType(pod *corev1.Pod, typeOf CapacityTypeOfNode) (lacking spotshare.CapacityType, required bool) {
	workload, hasShare := spotshare.Of(pod)
	if !hasShare {
		return "", false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.findOrAdd(pod)
	// A pod gives up its slot if it finds other room, so its own group's slots must not count for it.
	var ignored nodeless.Key
	if p != nil && p.hasSlot {
		ignored = p.group.key
	}
	lacking = lackingCapacityType(workload, s.spotShares.count(workload, typeOf, s.Slots(), ignored))
	if p == nil {
		return lacking, false
	}
	required = lacking != "" && s.rules(time.Now()).awaitsCapacityType(p)
	p.waits.set(waitForCapacityType, required)
	return lacking, required
}

// isFreeToSearch reports, without the lock, that nothing can hold the pod back: its group has no slots, and it is in no gang.
func (s *PendingPods) isFreeToSearch(key nodeless.Key, pod *corev1.Pod) bool {
	return s.Slots().Groups[key] == nil && cluster.GangOf(pod).IsZero()
}

// route takes nil for a pod that is not pending.
func (r rules) route(key nodeless.Key, p *pendingPod) Route {
	if p == nil {
		return Route{Key: key, SlotsTaken: true}
	}
	route := Route{
		Key:           key,
		AwaitsNode:    r.awaitsNode(p),
		Parked:        r.isParked(p, p.group.isOldest(p)),
		AwaitsGang:    r.gangMode(p) == GangWaits,
		Unschedulable: r.cannotBeBoughtFor(p),
		SlotsTaken:    !p.hasSlot,
	}
	groupSlots := r.slots.OfGroup(key)
	if p.hasSlot && r.gangMode(p) != GangWaits {
		route.Nodes = groupSlots.ReadyNodes
	}
	// If the oldest pod kept off spare room while the group is short of slots, younger pods would get it.
	if route.AwaitsNode && !p.group.shortOfSlots {
		route.PlannedAt = groupSlots.Since
	}
	return route
}
