package slot

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
)

// A review assigns the open slots to pods, and finds the pods whose wait is over. There is one
// whenever slots are published, and one at each reviewInterval for the waits that end by the clock.

const (
	reviewInterval = 500 * time.Millisecond
	// readySlotRetryInterval is how often pods are woken for a slot on a ready node that they have not taken.
	readySlotRetryInterval = 2 * time.Second
	// maxSearchingGroups bounds the groups that search for other room while they await their nodes. The
	// scheduler tries a pod of each again whenever a node comes or a pod goes.
	maxSearchingGroups = 500
)

// Publish replaces the slots, and wakes the pods that stand to gain. Nil says that no provisioner is at work.
func (s *PendingPods) Publish(slots *Slots) { s.scheduler.Wake(s.publish(slots, time.Now())) }

func (s *PendingPods) publish(slots *Slots, now time.Time) (wake []*corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	previous := s.replaceSlots(slots, now)
	if s.Slots().holdsLessThan(previous) {
		s.roomReleased = true
	}
	return slices.Concat(s.review(previous, now), s.higherPriorityPods(previous), s.endWaitsForHeldRoom(now))
}

// Run ends waits on time, whatever becomes of the provisioner, until the context ends.
func (s *PendingPods) Run(ctx context.Context) {
	ticker := time.NewTicker(reviewInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if err := reconcile.Safely(func() error { s.scheduler.Wake(s.tick(time.Now())); return nil }); err != nil {
				klog.FromContext(ctx).Error(err, "Could not review the pending pods; will retry")
			}
		}
	}
}

func (s *PendingPods) tick(now time.Time) (wake []*corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	slotsExpired, denialEnded := s.expireSlots(now), s.Refusals.expire(now)
	if slotsExpired || denialEnded {
		s.roomReleased = true
	}
	return slices.Concat(s.review(s.Slots(), now), s.endWaitsForHeldRoom(now), s.endWaits(waitAfterYield))
}

// ForgetRefusalsBy drops the refusals of a node that is gone, or has changed so that it may answer
// otherwise. The next review wakes the pods that were kept off it.
func (s *PendingPods) ForgetRefusalsBy(node string) {
	if s.Refusals.forgetNode(node) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.roomReleased = true
	}
}

// review is given the slots as they were at the last one.
func (s *PendingPods) review(previous *Slots, now time.Time) (wake []*corev1.Pod) {
	wake = s.Nominations.review(now)
	if s.Nominations.takeReleased() {
		s.roomReleased = true
	}
	s.throttleGroups()
	rules := s.rules(now)
	for key, group := range s.pods.groups {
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
func (s *PendingPods) throttleGroups() {
	var planned []*pendingGroup
	for key, group := range s.pods.groups {
		group.throttled = false
		if s.Slots().OfGroup(key).Open > 0 {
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
func (s *PendingPods) higherPriorityPods(previous *Slots) (wake []*corev1.Pod) {
	lowest := int32(math.MaxInt32)
	for key, group := range s.pods.groups {
		if s.Slots().OfGroup(key).moreReadyThan(previous.OfGroup(key)) {
			lowest = min(lowest, group.priority)
		}
	}
	for _, group := range s.pods.groups {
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
func (s *PendingPods) endWaitsForHeldRoom(now time.Time) (wake []*corev1.Pod) {
	if !s.roomReleased || now.Sub(s.releaseHandledAt) < reviewInterval {
		return nil
	}
	s.roomReleased, s.releaseHandledAt = false, now
	return s.endWaits(waitForHeldRoom)
}

// endWaits ends this wait for every pod that is not parked, and returns those pods.
func (s *PendingPods) endWaits(reason waitReasons) (wake []*corev1.Pod) {
	for _, p := range s.pods.byUID {
		if p.waits.has(reason) && !p.waits.has(waitParked) {
			p.waits &^= reason
			wake = append(wake, p.pod)
		}
	}
	return wake
}
