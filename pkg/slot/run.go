package slot

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
)

// Publish replaces the slots, and wakes the pods that stand to gain. Nil says that no provisioner is at work.
func (s *PendingPods) Publish(slots *Slots) { s.scheduler.Wake(s.publish(slots, time.Now())) }

func (s *PendingPods) publish(slots *Slots, now time.Time) (wake []*corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	previous := s.replaceSlots(slots, now)
	if s.Slots().holdsLessThan(previous) {
		s.reviewer.roomReleased = true
	}
	return slices.Concat(s.review(previous, now), s.reviewer.higherPriorityPods(s.Slots(), previous), s.reviewer.endWaitsForHeldRoom(now))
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
		s.reviewer.roomReleased = true
	}
	return slices.Concat(s.review(s.Slots(), now), s.reviewer.endWaitsForHeldRoom(now), s.reviewer.endWaits(waitAfterYield))
}

// review is given the slots as they were at the last one. It is called under mu.
func (s *PendingPods) review(previous *Slots, now time.Time) (wake []*corev1.Pod) {
	wake = s.Nominations.review(now)
	nominationEnded, refusalForgotten := s.Nominations.takeReleased(), s.Refusals.takeForgotten()
	if nominationEnded || refusalForgotten {
		s.reviewer.roomReleased = true
	}
	return append(wake, s.reviewer.review(s.rules(now), previous)...)
}
