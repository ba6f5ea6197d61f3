package slot

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
)

// Demand is a group's pods that have no room yet.
type Demand struct {
	Pod   *corev1.Pod
	Count int
	// Stuck is set once one pod has failed: that speaks for its classmates, which the scheduler
	// may take minutes to get to.
	Stuck bool
	// Latest is when the group got stuck or last grew.
	Latest time.Time
	// Rejected is when this scheduler last tried one of the pods in vain.
	Rejected time.Time
	// Unfit is when that was because no node took the pod, and not because of an error.
	Unfit time.Time
}

// Demand returns the groups that nodes may be bought for.
func (l *PendingPods) Demand() map[nodeless.Key]Demand {
	l.mu.Lock()
	defer l.mu.Unlock()
	demand := make(map[nodeless.Key]Demand, len(l.groups))
	for key, group := range l.groups {
		d := Demand{Rejected: group.rejected, Unfit: group.unfit}
		var stuckAt time.Time
		for _, p := range group.pods {
			if !p.wantsNode() {
				continue
			}
			d.Pod = p.pod
			d.Count++
			d.Stuck = d.Stuck || p.covered || !p.failed.IsZero()
			if p.arrived.After(d.Latest) {
				d.Latest = p.arrived
			}
			if !p.failed.IsZero() && (stuckAt.IsZero() || p.failed.Before(stuckAt)) {
				stuckAt = p.failed
			}
		}
		if stuckAt.After(d.Latest) {
			d.Latest = stuckAt
		}
		if d.Count > 0 && (l.Serves(d.Pod.Spec.SchedulerName) || l.BuysFor(d.Pod.Spec.SchedulerName)) {
			demand[key] = d
		}
	}
	return demand
}

// BeginPlanning returns the pods of the groups that have no room yet, those without a slot first.
// Until EndPlanning they do not preempt for want of a node, so that no pod both does that and is bought for.
func (l *PendingPods) BeginPlanning(keys []nodeless.Key) map[nodeless.Key][]*corev1.Pod {
	l.mu.Lock()
	defer l.mu.Unlock()
	pods := make(map[nodeless.Key][]*corev1.Pod, len(keys))
	for _, key := range keys {
		if group := l.groups[key]; group != nil {
			group.planning = true
			pods[key] = group.wanting()
		}
	}
	return pods
}

// EndPlanning follows BeginPlanning, once the outcome is published.
func (l *PendingPods) EndPlanning() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, group := range l.groups {
		group.planning = false
	}
}

// Seeking reports whether one of the group's pods has neither a node nor a nomination. Unlike Demand,
// it counts a pod during each of its tries at preemption.
func (l *PendingPods) Seeking(key nodeless.Key) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if group := l.groups[key]; group != nil {
		for _, p := range group.pods {
			if !p.assumed && !p.nominated {
				return true
			}
		}
	}
	return false
}

// Wanting returns a group's pods that have no room yet, those without a slot first.
func (l *PendingPods) Wanting(key nodeless.Key) []*corev1.Pod {
	l.mu.Lock()
	defer l.mu.Unlock()
	if group := l.groups[key]; group != nil {
		return group.wanting()
	}
	return nil
}

func (g *pendingGroup) wanting() []*corev1.Pod {
	var uncovered, covered []*corev1.Pod
	for _, p := range g.pods {
		switch {
		case !p.wantsNode():
		case p.covered:
			covered = append(covered, p.pod)
		default:
			uncovered = append(uncovered, p.pod)
		}
	}
	return append(uncovered, covered...)
}

// TakePlacedElsewhere returns, by group, the node of each pod that had a slot and has taken other room
// since the last call. As many of the group's places may no longer be needed.
func (l *PendingPods) TakePlacedElsewhere() map[nodeless.Key][]string {
	l.mu.Lock()
	defer l.mu.Unlock()
	placed := l.placedElsewhere
	l.placedElsewhere = nil
	return placed
}
