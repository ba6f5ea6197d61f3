package slot

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
)

// Rejection is how an attempt to schedule a pod ended without a node.
type Rejection struct {
	// NoRoom is false if the attempt failed by an error, which a new node would not mend.
	NoRoom bool
	// RoomWasHeld is set if room held for others stood in the way.
	RoomWasHeld bool
	// Nominated names the node on which the pod has just preempted others, if it has.
	Nominated string
	// LostNomination is set if preemption can no longer make room for the pod.
	LostNomination bool
	// Denial, if set, is why admission denied the binding to the node that Unassume was last told of.
	Denial string
}

// Rejected records a failed attempt.
func (l *PendingPods) Rejected(pod *corev1.Pod, rejection Rejection) {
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
	p.assumed, p.told.turnedAway = false, rejection.RoomWasHeld
	if !p.told.gaveWay {
		p.givingWaySince = time.Time{}
	}
	p.triedPreemption = p.triedPreemption || !p.told.deniedPreemption && now.Sub(p.arrived) >= l.PreemptionWait
	if rejection.Nominated != "" {
		l.nominate(p.pod, rejection.Nominated).ours = true
	} else if rejection.LostNomination {
		l.endNomination(pod.UID)
	}
	if p.preempting {
		p.preempting = false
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

// Yielded records that the pod left room to another scheduler's. It is woken shortly, to see what became of that.
func (l *PendingPods) Yielded(pod *corev1.Pod) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p := l.find(pod); p != nil {
		p.told.gaveWay, p.givingWaySince = true, cmp.Or(p.givingWaySince, time.Now())
	}
}

// YieldingFor is for how long every attempt of the pod has given way.
func (l *PendingPods) YieldingFor(pod *corev1.Pod) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p := l.pending[pod.UID]; p != nil && !p.givingWaySince.IsZero() {
		return time.Since(p.givingWaySince)
	}
	return 0
}

// Placed records that the scheduler has chosen a node for a pod of this route. It is called before the
// scheduler's cache shows the pod there, lest its group seem to be a place short.
func (l *PendingPods) Placed(pod *corev1.Pod, route Route, node string) {
	l.scheduler.Wake(l.placed(pod, route, node))
}

// placed returns the pod whose turn it is to look for room beyond the slots, if this one found some.
func (l *PendingPods) placed(pod *corev1.Pod, route Route, node string) (next []*corev1.Pod) {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := l.find(pod)
	if p == nil {
		return nil
	}
	p.assumed = true
	l.signalIfPlanned(p.key)
	if !p.covered || slices.Contains(route.Nodes, node) {
		return nil
	}
	if l.placedElsewhere == nil {
		l.placedElsewhere = map[nodeless.Key][]string{}
	}
	l.placedElsewhere[p.key] = append(l.placedElsewhere[p.key], node)
	if oldest := l.groups[p.key].oldest(); oldest != nil && oldest.told.parked {
		oldest.told.parked = false
		return []*corev1.Pod{oldest.pod}
	}
	return nil
}

// Assume records that the scheduler has chosen a node for the pod, or has taken that back.
func (l *PendingPods) Assume(pod *corev1.Pod, assumed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p := l.find(pod); p != nil {
		p.assumed, p.preempting = assumed, false
		l.signalIfPlanned(p.key)
	}
}

// Unassume records that the pod will not be bound to the node that was chosen for it.
func (l *PendingPods) Unassume(pod *corev1.Pod, node string) {
	l.Assume(pod, false)
	l.mu.Lock()
	defer l.mu.Unlock()
	if p := l.pending[pod.UID]; p != nil {
		p.unassumed = node
	}
}

// ForgetRefusalsBy drops the refusals of a node that is gone, or has changed so that it may answer
// otherwise. The pods that were kept off it are woken.
func (l *PendingPods) ForgetRefusalsBy(node string) {
	if l.Refusals.forgetNode(node) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.loosened = true
	}
}
