package slot

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
)

// Demand is the pods of a group that need a node, whether or not they have a slot.
type Demand struct {
	// Pod is one of them.
	Pod   *corev1.Pod
	Count int
	// Stuck is set once one of them has been found unschedulable, or has a slot. The pods are alike, so
	// that goes for them all, though the scheduler may take minutes to try each.
	Stuck bool
	// OfGang is set while room is found for the pods only together with the rest of their gang. They are then
	// never Stuck. AwaitsGang is set until they may take that room.
	OfGang, AwaitsGang bool
	// Latest is when the group got stuck or last grew.
	Latest time.Time
	// Rejected is when this scheduler last tried one of the pods in vain.
	Rejected time.Time
	// Unfit is when that was because no node took the pod, and not because of an error.
	Unfit time.Time
}

// Demand returns the groups that nodes may be bought for.
func (s *PendingPods) Demand() map[nodeless.Key]Demand {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.regroupAll()
	demand := make(map[nodeless.Key]Demand, len(s.pods.groups))
	for key, group := range s.pods.groups {
		if d := group.demand(); d.Count > 0 && (s.Serves(d.Pod.Spec.SchedulerName) || s.BuysFor(d.Pod.Spec.SchedulerName)) {
			demand[key] = d
		}
	}
	return demand
}

func (g *pendingGroup) demand() Demand {
	d := Demand{Rejected: g.rejectedAt, Unfit: g.unfitAt}
	var stuckAt time.Time
	for _, p := range g.pods {
		if !p.needsNode() {
			continue
		}
		unschedulable := !p.unschedulableAt.IsZero()
		d.Pod = p.pod
		d.Count++
		d.OfGang, d.AwaitsGang = d.OfGang || p.admission.Mode != GangReleased, d.AwaitsGang || p.admission.Mode == GangWaits
		d.Stuck = d.Stuck || p.hasSlot || unschedulable
		if p.addedAt.After(d.Latest) {
			d.Latest = p.addedAt
		}
		if unschedulable && (stuckAt.IsZero() || p.unschedulableAt.Before(stuckAt)) {
			stuckAt = p.unschedulableAt
		}
	}
	d.Stuck = d.Stuck && !d.OfGang
	if stuckAt.After(d.Latest) {
		d.Latest = stuckAt
	}
	return d
}

// Wanting returns a group's pods that need a node, those without a slot first.
func (s *PendingPods) Wanting(key nodeless.Key) []*corev1.Pod {
	s.mu.Lock()
	defer s.mu.Unlock()
	if group := s.pods.groups[key]; group != nil {
		return group.needingNode()
	}
	return nil
}

// Seeking reports whether one of the group's pods is neither assumed nor nominated. Unlike Demand, it
// counts a pod during each of its tries at preemption.
func (s *PendingPods) Seeking(key nodeless.Key) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	group := s.pods.groups[key]
	return group != nil && slices.ContainsFunc(group.pods, func(p *pendingPod) bool {
		return p.needsNode() || p.state == statePreempting && !s.Nominations.isActive(p.pod.UID)
	})
}

// BeginPlanning returns what Wanting does for each of the groups. Until EndPlanning their pods may not
// preempt, so that no pod both preempts and has a node bought for it.
func (s *PendingPods) BeginPlanning(keys []nodeless.Key) map[nodeless.Key][]*corev1.Pod {
	s.mu.Lock()
	defer s.mu.Unlock()
	pods := make(map[nodeless.Key][]*corev1.Pod, len(keys))
	for _, key := range keys {
		if group := s.pods.groups[key]; group != nil {
			group.planning = true
			pods[key] = group.needingNode()
		}
	}
	return pods
}

// EndPlanning follows BeginPlanning, once the outcome is published. The groups that it is given are still being planned for.
func (s *PendingPods) EndPlanning(except ...nodeless.Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, group := range s.pods.groups {
		group.planning = false
	}
	for _, key := range except {
		if group := s.pods.groups[key]; group != nil {
			group.planning = true
		}
	}
}

// TakePlacedElsewhere returns, by group, the node of each pod that had a slot and has taken other room
// since the last call. The group's slots may be reduced by as many pods.
func (s *PendingPods) TakePlacedElsewhere() map[nodeless.Key][]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	placed := s.placedElsewhere
	s.placedElsewhere = nil
	return placed
}

// demandSignal tells the provisioner that the demand may have changed. Sending never blocks, and needs no lock.
type demandSignal chan struct{}

func (c demandSignal) send() {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Changed receives after the demand may have changed. It is for one reader.
func (s *PendingPods) Changed() <-chan struct{} { return s.changed }

// signalIfPlanned signals only for a group that the provisioner knows, so that pods which simply fit cost it nothing.
func (s *PendingPods) signalIfPlanned(key nodeless.Key) {
	if s.Slots().Groups[key] != nil {
		s.changed.send()
	}
}
