package slot

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
)

// HandOver gives the provisioner a pod that fits on no node. The pod's whole group then shows in Demand as stuck.
func (s *PendingPods) HandOver(pod *corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.findOrAdd(pod); p != nil {
		s.handOver(p, time.Now())
	}
}

func (s *PendingPods) handOver(p *pendingPod, now time.Time) {
	p.group.rejectedAt, p.group.unfitAt = now, now
	s.markUnschedulable(p, now)
}

func (s *PendingPods) markUnschedulable(p *pendingPod, now time.Time) {
	if p.unschedulableAt.IsZero() {
		p.unschedulableAt = now
		s.changed.send()
	}
}

// Rejection is how a scheduling attempt ended without a binding.
type Rejection struct {
	// NoRoom is false if the attempt failed by an error, which a new node would not mend. If it is set,
	// the pod is handed over, unless it has been already.
	NoRoom bool
	// RoomWasHeld is set if room that is held for other pods stood in the way.
	RoomWasHeld bool
	// Nominated names the node on which the pod has just preempted others, if it has.
	Nominated string
	// LostNomination is set if preemption can no longer make room for the pod.
	LostNomination bool
	// Denial, if set, is why admission denied the binding to the node that was last given to Unassume.
	Denial string
}

// Rejected records the end of a failed attempt, after any preemption.
func (s *PendingPods) Rejected(pod *corev1.Pod, rejection Rejection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p, now := s.findOrAdd(pod), time.Now()
	if p == nil {
		return
	}
	p.group.rejectedAt = now
	if rejection.NoRoom {
		s.handOver(p, now)
	}

	p.waits.set(waitForHeldRoom, rejection.RoomWasHeld)
	if !p.waits.has(waitAfterYield) {
		p.yieldingSince = time.Time{}
	}
	if !p.waits.has(waitToPreempt) && s.rules(now).preemptionWaitIsOver(p) {
		p.triedPreemption = true
	}

	if rejection.Nominated != "" {
		s.Nominations.add(p.pod, rejection.Nominated).preemptedByUs = true
	} else if rejection.LostNomination {
		s.Nominations.end(pod.UID)
	}
	if p.state == statePreempting {
		s.changed.send()
	}
	p.state = s.Nominations.stateBetweenAttempts(pod.UID)

	if rejection.Denial != "" && p.unassumedFrom != "" {
		s.Refusals.Add(p.group.key, p.unassumedFrom, Refusal{Reason: rejection.Denial, Certainty: Denied})
		s.signalIfPlanned(p.group.key)
	}
	p.unassumedFrom = ""
}

// Yielded records that the pod has left room to another scheduler's pod, or to a replica that a volume pins to a zone.
// It is woken shortly, in case that one does not take the room.
func (s *PendingPods) Yielded(pod *corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.findOrAdd(pod); p != nil {
		p.waits |= waitAfterYield
		p.yieldingSince = cmp.Or(p.yieldingSince, time.Now())
	}
}

// YieldingFor is for how long every attempt of the pod has yielded.
func (s *PendingPods) YieldingFor(pod *corev1.Pod) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.pods.byUID[pod.UID]; p != nil && !p.yieldingSince.IsZero() {
		return time.Since(p.yieldingSince)
	}
	return 0
}

// Placed records that the scheduler has chosen a node for a pod with this route. Call it before the
// scheduler's cache shows the pod there. Otherwise the provisioner could see the slot filled while the
// pod still needs one, and buy another node.
func (s *PendingPods) Placed(pod *corev1.Pod, route Route, node string) {
	s.scheduler.Wake(s.placed(pod, route, node))
}

// placed returns the pod whose turn it is to search beyond the slots, if this one has found room there.
func (s *PendingPods) placed(pod *corev1.Pod, route Route, node string) (next []*corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.findOrAdd(pod)
	if p == nil {
		return nil
	}
	key := p.group.key
	p.state = stateAssumed
	s.signalIfPlanned(key)
	if !p.hasSlot || p.admission.Mode != GangReleased || slices.Contains(route.Nodes, node) {
		return nil
	}
	if s.placedElsewhere == nil {
		s.placedElsewhere = map[nodeless.Key][]string{}
	}
	s.placedElsewhere[key] = append(s.placedElsewhere[key], node)
	if oldest := p.group.oldest(); oldest != nil && oldest.waits.has(waitParked) {
		oldest.waits &^= waitParked
		return []*corev1.Pod{oldest.pod}
	}
	return nil
}

// Assume records that the scheduler has reserved the node for the pod, and is about to bind it.
func (s *PendingPods) Assume(pod *corev1.Pod, node string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.findOrAdd(pod); p != nil {
		p.state = stateAssumed
		s.spotShares.setNode(pod.UID, node)
		s.signalIfPlanned(p.group.key)
	}
}

// Unassume records that the pod will not be bound to the node that was chosen for it.
func (s *PendingPods) Unassume(pod *corev1.Pod, node string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.findOrAdd(pod); p != nil {
		p.state, p.unassumedFrom = s.Nominations.stateBetweenAttempts(pod.UID), node
		s.spotShares.setNode(pod.UID, "")
		s.signalIfPlanned(p.group.key)
	}
}

// Binding reports, of a pod that the scheduler's cache has on a node, whether it is only assumed there so far.
func (s *PendingPods) Binding(pod *corev1.Pod) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pods.byUID[pod.UID] != nil
}

// BindingTo reports whether the scheduler is binding a pod to the node.
func (s *PendingPods) BindingTo(nodeName string) bool {
	node, _ := s.scheduler.Node(nodeName) // An unknown one has no pods.
	return slices.ContainsFunc(node.Pods, s.Binding)
}
