package slot

import (
	"cmp"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	reviewInterval = 500 * time.Millisecond
	// readySlotRetryInterval is how often pods are woken for a slot on a ready node that they have not taken.
	readySlotRetryInterval = 2 * time.Second
	// maxSearchingGroups bounds the groups that search for other room while they await their nodes. The
	// scheduler tries a pod of each again whenever a node comes or a pod goes.
	maxSearchingGroups = 500
)

// reviewer assigns the open slots to pods, and finds the pods whose wait is over. There is a review whenever slots are
// published, and one at each reviewInterval for the waits that end by the clock. PendingPods.mu guards it.
type reviewer struct {
	pending *podIndex
	// roomReleased is set when room ceases to be held, until the pods that wait for that have been
	// woken, which last happened at releaseHandledAt.
	roomReleased     bool
	releaseHandledAt time.Time
}

// review is given the slots as they were at the last one.
func (r *reviewer) review(rules rules, previous *Slots) (wake []*corev1.Pod) {
	r.throttleGroups(rules.slots)
	for key, group := range r.pending.groups {
		wake = append(wake, group.review(rules, previous.OfGroup(key))...)
	}
	return wake
}

func (g *pendingGroup) review(rules rules, previous *GroupSlots) (wake []*corev1.Pod) {
	groupSlots, wasShort := rules.slots.OfGroup(g.key), g.shortOfSlots
	gained := g.assignSlots(groupSlots.Open, rules.now)
	// Waking no more pods than the ready nodes have slots for keeps a large group from flooding the queue.
	ready := 0
	if groupSlots.Ready > 0 && (gained || groupSlots.moreReadyThan(previous) || rules.now.Sub(g.wokenForSlotsAt) >= readySlotRetryInterval) {
		ready, g.wokenForSlotsAt = groupSlots.Ready, rules.now
	}
	oldest := g.oldest()
	g.oldestAwaitsNode = oldest != nil && rules.awaitsNode(oldest)
	for _, p := range g.pods {
		if !p.needsNode() {
			continue
		}
		waitEnded := p.updateWaits(rules, p == oldest)
		// Once the group is short of slots, its oldest pod need not keep off spare room: see Route.PlannedAt.
		mayTakeSpareRoom := p == oldest && g.shortOfSlots && !wasShort && p.waits.has(waitForNode) && p.waits.has(waitForHeldRoom)
		hasReadySlot := p.hasSlot && ready > 0 && rules.gangMode(p) != GangWaits
		if hasReadySlot {
			ready--
		}
		if waitEnded || mayTakeSpareRoom || hasReadySlot {
			wake = append(wake, p.pod)
		}
	}
	return wake
}

// updateWaits brings the waits that the rules decide up to date, and reports whether the pod may do more than before.
func (p *pendingPod) updateWaits(rules rules, isOldest bool) (ended bool) {
	before := p.waits
	p.waits.set(waitParked, rules.isParked(p, isOldest))
	p.waits.set(waitForNode, rules.awaitsNode(p))
	p.waits.set(waitForCapacityType, before.has(waitForCapacityType) && rules.awaitsCapacityType(p))
	p.waits.set(waitToPreempt, before.has(waitToPreempt) && !rules.mayPreemptAny(p))
	return before&^p.waits != 0 && !p.waits.has(waitParked)
}

// throttleGroups lets only maxSearchingGroups of the groups that have slots search for other room: those
// of the highest priority, and then the oldest.
func (r *reviewer) throttleGroups(slots *Slots) {
	var planned []*pendingGroup
	for key, group := range r.pending.groups {
		group.throttled = false
		if slots.OfGroup(key).Open > 0 {
			planned = append(planned, group)
		}
	}
	if len(planned) <= maxSearchingGroups {
		return
	}
	slices.SortFunc(planned, func(a, b *pendingGroup) int {
		return cmp.Or(cmp.Compare(b.priority, a.priority), byAge(a.pods[0], b.pods[0]))
	})
	for _, group := range planned[maxSearchingGroups:] {
		group.throttled = true
	}
}

// higherPriorityPods returns the pods without a slot whose priority is above that of a group whose node
// has just become ready. Woken with that group, they bind first, and need not preempt its pods a moment later.
func (r *reviewer) higherPriorityPods(slots, previous *Slots) (wake []*corev1.Pod) {
	lowest := int32(math.MaxInt32)
	for key, group := range r.pending.groups {
		if slots.OfGroup(key).moreReadyThan(previous.OfGroup(key)) {
			lowest = min(lowest, group.priority)
		}
	}
	for _, group := range r.pending.groups {
		if group.priority <= lowest {
			continue
		}
		for _, p := range group.pods {
			if p.needsNode() && !p.hasSlot {
				wake = append(wake, p.pod)
			}
		}
	}
	return wake
}

// endWaitsForHeldRoom returns the pods that wait for held room, if some has been released. A burst
// releases some all the time, so this happens at most once in a reviewInterval.
func (r *reviewer) endWaitsForHeldRoom(now time.Time) (wake []*corev1.Pod) {
	if !r.roomReleased || now.Sub(r.releaseHandledAt) < reviewInterval {
		return nil
	}
	r.roomReleased, r.releaseHandledAt = false, now
	return r.endWaits(waitForHeldRoom)
}

// endWaits ends this wait for every pod that is not parked, and returns those pods.
func (r *reviewer) endWaits(reason waitReasons) (wake []*corev1.Pod) {
	for _, p := range r.pending.byUID {
		if p.waits.has(reason) && !p.waits.has(waitParked) {
			p.waits &^= reason
			wake = append(wake, p.pod)
		}
	}
	return wake
}
