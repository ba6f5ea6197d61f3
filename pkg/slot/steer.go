package slot

import (
	"context"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
)

const (
	// boardLifetime is how long a board binds the scheduler after the provisioner falls silent.
	boardLifetime = 30 * time.Second
	reviewEvery   = 500 * time.Millisecond
	// nudgeEvery is how often pods are offered a ready slot that they have not taken.
	nudgeEvery = 2 * time.Second
)

var emptyBoard = &Board{}

// Board returns the current board, which is empty while no provisioner is at work.
func (l *Ledger) Board() *Board {
	if board := l.board.Load(); board != nil {
		return board
	}
	return emptyBoard
}

// Published is closed by the first Publish.
func (l *Ledger) Published() <-chan struct{} { return l.published }

// Expect says that a provisioner has started, and is about to publish.
func (l *Ledger) Expect() { l.expected.Store(true) }

// Expected reports whether Expect has been called.
func (l *Ledger) Expected() bool { return l.expected.Load() }

// Publish replaces the board, and wakes the pods that stand to gain.
func (l *Ledger) Publish(board *Board) { l.scheduler.Wake(l.publish(board)) }

func (l *Ledger) publish(board *Board) []*corev1.Pod {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if l.publishedAt.IsZero() {
		close(l.published)
	}
	l.publishedAt = now
	earlier := l.replace(board)
	woken := append(l.review(earlier, now), l.outranking(earlier)...)
	return append(woken, l.readmit(now)...)
}

func (l *Ledger) replace(board *Board) (earlier *Board) {
	earlier = l.Board()
	l.board.Store(board)
	l.loosened = l.loosened || l.Board().looserThan(earlier)
	return earlier
}

// Run ends waits on time, whatever becomes of the provisioner, until the context ends.
func (l *Ledger) Run(ctx context.Context) {
	ticker := time.NewTicker(reviewEvery)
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

func (l *Ledger) tick(now time.Time) []*corev1.Pod {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now.Sub(l.publishedAt) > boardLifetime {
		l.replace(nil)
	}
	l.loosened = l.Refusals.expire(now) || l.loosened
	return append(l.review(l.Board(), now), l.readmit(now)...)
}

// readmit returns the pods that held room turned away, if some has been released. A burst releases
// some all the time, so it does that only every so often.
func (l *Ledger) readmit(now time.Time) []*corev1.Pod {
	if !l.loosened || now.Sub(l.readmittedAt) < reviewEvery {
		return nil
	}
	l.loosened, l.readmittedAt = false, now
	var woken []*corev1.Pod
	for _, p := range l.pending {
		if p.turnedAway && !p.waiting {
			p.turnedAway = false
			woken = append(woken, p.pod)
		}
	}
	return woken
}

// outranking returns the pods without a slot that are more important than those whose node has just
// come. Woken with them, they bind first, and need not preempt them a moment later.
func (l *Ledger) outranking(earlier *Board) []*corev1.Pod {
	lowest := int32(math.MaxInt32)
	for key, group := range l.groups {
		if l.Board().Prospect(key).betterThan(earlier.Prospect(key)) {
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
func (l *Ledger) review(earlier *Board, now time.Time) []*corev1.Pod {
	var woken []*corev1.Pod
	for key, group := range l.groups {
		prospect := l.Board().Prospect(key)
		group.cover(prospect.Open, now)
		// Waking no more pods than there are places keeps a large group from trampling the queue.
		places := 0
		if prospect.Ready > 0 && (prospect.betterThan(earlier.Prospect(key)) || now.Sub(group.nudged) >= nudgeEvery) {
			places, group.nudged = prospect.Ready, now
		}
		for _, p := range group.pods {
			if !p.wantsNode() {
				continue
			}
			waited := p.waiting
			p.waiting = l.waits(p, now)
			wake := waited && !p.waiting
			if p.deniedPreemption && !p.waiting && l.mayPreempt(p, now) {
				p.deniedPreemption, wake = false, true
			}
			if p.sided && !l.keepsSide(p, now) {
				p.sided, wake = false, true
			}
			if p.covered && places > 0 {
				places, wake = places-1, true
			}
			if wake {
				woken = append(woken, p.pod)
			}
		}
	}
	return woken
}

// cover counts the open places as those of the oldest pods, and holds no pod beyond them.
func (g *pendingGroup) cover(open int, now time.Time) {
	var with, without []*pendingPod
	for _, p := range g.pods {
		switch {
		case !p.wantsNode():
			p.covered = false
		case p.covered:
			with = append(with, p)
		case open > 0:
			without = append(without, p)
		}
	}
	if len(with) > open {
		slices.SortFunc(with, byArrival)
		for _, p := range with[open:] {
			p.covered = false
		}
	} else if spare := open - len(with); spare > 0 {
		slices.SortFunc(without, byArrival)
		for _, p := range without[:min(spare, len(without))] {
			p.covered = true
			if p.firstCovered.IsZero() {
				p.firstCovered = now
			}
		}
	}
}

func (l *Ledger) waits(p *pendingPod, now time.Time) bool {
	// The members of a gang are scheduled together, so none can be held back.
	if !p.covered || !p.wantsNode() || p.pod.Spec.SchedulingGroup != nil {
		return false
	}
	if !p.triedPreemption && now.Sub(p.arrived) >= l.PreemptionWait {
		return false
	}
	// The slot's age outlives a restart, and the pod's own wait outlives a replan.
	return now.Sub(l.Board().Prospect(p.key).Since) < l.Wait && now.Sub(p.firstCovered) < l.Wait
}

func (l *Ledger) mayPreempt(p *pendingPod, now time.Time) bool {
	board := l.board.Load()
	switch {
	case board == nil:
		return true
	case l.groups[p.key].planning:
		return false
	default:
		return now.Sub(p.arrived) >= l.PreemptionWait || !p.covered && board.Prospect(p.key).Hopeless != ""
	}
}

// Route is where the scheduler should look for a pod's node.
type Route struct {
	Key nodeless.Key
	// Nodes have open slots for the pod and take pods now.
	Nodes []string
	// Only is set if the pod should rather wait than go elsewhere.
	Only bool
	// Hopeless is set if the pod has no slot, and nothing can be bought for it.
	Hopeless bool
	// Barred is set if the group's slots are all for other pods of the group.
	Barred bool
}

// Route returns the pod's route. If it says to wait, the pod is woken when the wait is over.
func (l *Ledger) Route(pod *corev1.Pod) Route {
	key := l.Key(pod)
	if l.Board().Groups[key] == nil {
		return Route{Key: key}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	prospect, p := l.Board().Prospect(key), l.pending[pod.UID]
	if prospect.Earmarked && prospect.Open > 0 {
		// An evicted pod's successor comes before the next review, and must not be barred meanwhile.
		if p = l.find(pod); p != nil && !p.covered && p.failed.IsZero() {
			l.groups[p.key].cover(prospect.Open, time.Now())
		}
	}
	route := Route{Key: key, Nodes: prospect.ReadyNodes, Hopeless: prospect.Hopeless != "" && (p == nil || !p.covered)}
	if prospect.Earmarked && (p == nil || !p.covered) {
		route.Nodes, route.Barred = nil, true
	}
	if p != nil && l.waits(p, time.Now()) {
		p.waiting, route.Only = true, true
	}
	return route
}

// find returns the pod's entry even if the scheduler has seen the pod before the ledger has.
func (l *Ledger) find(pod *corev1.Pod) *pendingPod {
	if l.pending[pod.UID] == nil {
		// What the lister still has, the informer has yet to report as gone, so nothing leaks.
		if current, err := l.pods.Pods(pod.Namespace).Get(pod.Name); err == nil && current.UID == pod.UID {
			l.observe(current)
		}
	}
	return l.pending[pod.UID]
}

// AskToPreempt reports whether a pod that fits no node may preempt. If so, nothing is bought for it
// until Rejected says that it found no victims. If not, it is woken when it may.
func (l *Ledger) AskToPreempt(pod *corev1.Pod) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := l.find(pod)
	if p == nil || !p.wantsNode() {
		return true
	}
	p.preempting = l.mayPreempt(p, time.Now())
	p.deniedPreemption = !p.preempting
	return p.preempting
}

// Rejection is how an attempt to schedule a pod ended without a node.
type Rejection struct {
	// NoRoom is false if the attempt failed by an error, which a new node would not mend.
	NoRoom bool
	// TurnedAway is set if room held for others stood in the way.
	TurnedAway bool
	// Nominated is set if the pod has preempted others.
	Nominated bool
	// Denial, if set, is why admission denied the binding to the node that Unassume was last told of.
	Denial string
}

// Rejected records a failed attempt.
func (l *Ledger) Rejected(pod *corev1.Pod, rejection Rejection) {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := l.find(pod)
	if p == nil {
		return
	}
	now := time.Now()
	l.groups[p.key].rejected = now
	if rejection.NoRoom {
		l.groups[p.key].unfit = now
	}
	p.assumed, p.turnedAway = false, rejection.TurnedAway
	p.triedPreemption = p.triedPreemption || !p.deniedPreemption && now.Sub(p.arrived) >= l.PreemptionWait
	if p.preempting {
		p.preempting = rejection.Nominated && p.pod.Status.NominatedNodeName == ""
		l.signal()
	}
	if rejection.Denial != "" && p.unassumed != "" {
		l.Refusals.Add(p.key, p.unassumed, Refusal{Reason: rejection.Denial, Certainty: Denied})
		l.signalIfPlanned(p.key)
	}
	p.unassumed = ""
	if rejection.NoRoom && p.failed.IsZero() {
		p.failed = now
		l.signal()
	}
}

// Assume records that the scheduler has chosen a node for the pod, or has taken that back.
func (l *Ledger) Assume(pod *corev1.Pod, assumed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p := l.find(pod); p != nil {
		p.assumed, p.preempting = assumed, false
		l.signalIfPlanned(p.key)
	}
}

// Unassume records that the pod will not be bound to the node that was chosen for it.
func (l *Ledger) Unassume(pod *corev1.Pod, node string) {
	l.Assume(pod, false)
	l.mu.Lock()
	defer l.mu.Unlock()
	if p := l.pending[pod.UID]; p != nil {
		p.unassumed = node
	}
}

// ForgetRefusalsBy drops the refusals of a node that is gone, or has changed so that it may answer
// otherwise. The pods that were kept off it are woken.
func (l *Ledger) ForgetRefusalsBy(node string) {
	if l.Refusals.forgetNode(node) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.loosened = true
	}
}
