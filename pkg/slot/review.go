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

const (
	// slotsLifetime is how long a board binds the scheduler after the provisioner falls silent.
	slotsLifetime  = 30 * time.Second
	reviewInterval = 500 * time.Millisecond
	// readySlotRetryInterval is how often pods are offered a ready slot that they have not taken.
	readySlotRetryInterval = 2 * time.Second
	// maxSearchingGroups bounds the groups that look for other room while they await their nodes. The scheduler
	// tries each of them again whenever a node comes or a pod goes.
	maxSearchingGroups = 500
)

var noSlots = &Slots{}

// Slots returns the current board, which is empty while no provisioner is at work.
func (l *PendingPods) Slots() *Slots {
	if slots := l.board.Load(); slots != nil {
		return slots
	}
	return noSlots
}

// Published is closed by the first Publish.
func (l *PendingPods) Published() <-chan struct{} { return l.published }

// Expect says that a provisioner has started, and is about to publish.
func (l *PendingPods) Expect() { l.expected.Store(true) }

// Expected reports whether Expect has been called.
func (l *PendingPods) Expected() bool { return l.expected.Load() }

// Publish replaces the board, and wakes the pods that stand to gain.
func (l *PendingPods) Publish(slots *Slots) { l.scheduler.Wake(l.publish(slots)) }

func (l *PendingPods) publish(slots *Slots) []*corev1.Pod {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if l.publishedAt.IsZero() {
		close(l.published)
	}
	l.publishedAt = now
	earlier := l.replace(slots)
	woken := append(l.review(earlier, now), l.outranking(earlier)...)
	return append(woken, l.readmit(now)...)
}

func (l *PendingPods) replace(slots *Slots) (earlier *Slots) {
	earlier = l.Slots()
	l.board.Store(slots)
	l.loosened = l.loosened || l.Slots().looserThan(earlier)
	return earlier
}

// Run ends waits on time, whatever becomes of the provisioner, until the context ends.
func (l *PendingPods) Run(ctx context.Context) {
	ticker := time.NewTicker(reviewInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if err := reconcile.Safely(func() error { l.scheduler.Wake(l.tick(time.Now())); return nil }); err != nil {
				klog.FromContext(ctx).Error(err, "Could not review the pending pods; will retry")
			}
		}
	}
}

func (l *PendingPods) tick(now time.Time) []*corev1.Pod {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now.Sub(l.publishedAt) > slotsLifetime {
		l.replace(nil)
	}
	l.loosened = l.Refusals.expire(now) || l.loosened
	return slices.Concat(l.review(l.Slots(), now), l.readmit(now), l.retryAfterGivingWay())
}

// readmit returns the pods that held room turned away, if some has been released. A burst releases
// some all the time, so it does that only every so often.
func (l *PendingPods) readmit(now time.Time) []*corev1.Pod {
	if !l.loosened || now.Sub(l.readmittedAt) < reviewInterval {
		return nil
	}
	l.loosened, l.readmittedAt = false, now
	var woken []*corev1.Pod
	for _, p := range l.pending {
		if p.told.turnedAway && !p.told.parked {
			p.told.turnedAway = false
			woken = append(woken, p.pod)
		}
	}
	return woken
}

// outranking returns the pods without a slot that are more important than those whose node has just
// come. Woken with them, they bind first, and need not preempt them a moment later.
func (l *PendingPods) outranking(earlier *Slots) []*corev1.Pod {
	lowest := int32(math.MaxInt32)
	for key, group := range l.groups {
		if l.Slots().OfGroup(key).betterThan(earlier.OfGroup(key)) {
			lowest = min(lowest, group.priority)
		}
	}
	var woken []*corev1.Pod
	for _, group := range l.groups {
		if group.priority <= lowest {
			continue
		}
		for _, p := range group.pods {
			if p.wantsNode() && !p.covered {
				woken = append(woken, p.pod)
			}
		}
	}
	return woken
}

// review hands out the slots, and returns the pods for which something has changed.
func (l *PendingPods) review(earlier *Slots, now time.Time) []*corev1.Pod {
	woken := l.reviewNominations(now)
	l.queueGroups()
	for key, group := range l.groups {
		woken = append(woken, l.reviewGroup(group, l.Slots().OfGroup(key), earlier.OfGroup(key), now)...)
	}
	return woken
}

func (l *PendingPods) reviewGroup(group *pendingGroup, groupSlots, earlier *GroupSlots, now time.Time) (woken []*corev1.Pod) {
	wasShort := group.short
	gained := group.cover(groupSlots.Open, now)
	// Waking no more pods than there are places keeps a large group from trampling the queue.
	places := 0
	if groupSlots.Ready > 0 && (gained || groupSlots.betterThan(earlier) || now.Sub(group.nudged) >= readySlotRetryInterval) {
		places, group.nudged = groupSlots.Ready, now
	}
	oldest := group.oldest()
	group.awaiting = oldest != nil && l.awaitsNode(oldest, now)
	for _, p := range group.pods {
		if !p.wantsNode() {
			continue
		}
		wake := l.retell(p, p == oldest, now)
		if p == oldest && p.told.awaitsNode && p.told.turnedAway && group.short && !wasShort {
			// It may now take the room that its plan left unused.
			wake = true
		}
		if p.covered && places > 0 {
			places, wake = places-1, true
		}
		if wake {
			woken = append(woken, p.pod)
		}
	}
	return woken
}

// retell brings what a pod was told up to date, and reports whether it may now do more.
func (l *PendingPods) retell(p *pendingPod, oldest bool, now time.Time) (wake bool) {
	was, is := p.told, &p.told
	is.parked, is.awaitsNode = l.isParked(p, oldest, now), l.awaitsNode(p, now)
	is.sided = was.sided && l.keepsSide(p, now)
	is.deniedPreemption = was.deniedPreemption && !l.mayPreemptAny(p, now)
	return !is.parked && (was.parked || was.awaitsNode && !is.awaitsNode || was.deniedPreemption != is.deniedPreemption || was.sided != is.sided)
}

// queueGroups lets only the oldest of the groups that have slots look for other room.
func (l *PendingPods) queueGroups() {
	var planned []*pendingGroup
	for key, group := range l.groups {
		if group.queued = false; l.Slots().OfGroup(key).Open > 0 {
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
		group.queued = true
	}
}

// retryAfterGivingWay returns the pods that left room to another scheduler, which may not have taken it.
func (l *PendingPods) retryAfterGivingWay() (woken []*corev1.Pod) {
	for _, p := range l.pending {
		if p.told.gaveWay && !p.told.parked {
			p.told.gaveWay = false
			woken = append(woken, p.pod)
		}
	}
	return woken
}
