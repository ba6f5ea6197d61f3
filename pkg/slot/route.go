package slot

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
)

// Route is where the scheduler should look for a pod's node: first in its ready slots, then in any
// room that is not held.
//
// The pods of a group are alike, so while they await nodes only the oldest looks for other room, and
// the rest are parked. When it finds some, the next one looks. Room thus goes to the oldest pod, and
// a burst costs the scheduler one pod for each group.
type Route struct {
	Key nodeless.Key
	// Nodes have open slots for the pod and take pods now.
	Nodes []string
	// AwaitsNode is set while room is held for the pod, and it is worth waiting for.
	AwaitsNode bool
	// Parked is set while it is an older pod's turn to look beyond the slots.
	Parked bool
	// PlannedAt is when the pod's slots were planned. It is zero if the pod may take even the room that
	// this plan left unused on other new nodes.
	PlannedAt time.Time
	// Unschedulable is set if the pod has no slot, and nothing can be bought for it.
	Unschedulable bool
	// SlotsTaken is set if the group's slots are all for other pods of the group.
	SlotsTaken bool
}

// Route returns the pod's route. If it says to wait, the pod is woken when the wait is over.
func (l *PendingPods) Route(pod *corev1.Pod) Route {
	key := l.Key(pod)
	if l.Slots().Groups[key] == nil {
		return Route{Key: key}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	groupSlots, p, now := l.Slots().OfGroup(key), l.find(pod), time.Now()
	if p == nil {
		return Route{Key: key, SlotsTaken: true}
	}
	group := l.groups[p.key]
	if !p.covered && p.wantsNode() && group.covered < groupSlots.Open {
		// An evicted pod's successor comes before the next review, and must not be barred meanwhile.
		group.givePlace(p, now)
	}
	route := Route{Key: key, AwaitsNode: l.awaitsNode(p, now), Parked: l.isParked(p, group.isOldest(p), now),
		Unschedulable: groupSlots.Unschedulable != "" && !p.covered, SlotsTaken: !p.covered}
	if p.covered {
		route.Nodes = groupSlots.ReadyNodes
	}
	// While the group is short of places, the room that its plan left unused would go to its youngest pods.
	if route.AwaitsNode && !group.short {
		route.PlannedAt = groupSlots.Since
	}
	p.told.parked, p.told.awaitsNode = p.told.parked || route.Parked, p.told.awaitsNode || route.AwaitsNode
	return route
}

// mayWait is false for the members of a gang, which are scheduled together, and for critical pods.
func mayWait(pod *corev1.Pod) bool { return pod.Spec.SchedulingGroup == nil && !Critical(pod) }

func (l *PendingPods) awaitsNode(p *pendingPod, now time.Time) bool {
	if !p.covered || !p.wantsNode() || !mayWait(p.pod) || !p.triedPreemption && now.Sub(p.arrived) >= l.PreemptionWait {
		return false
	}
	// The slot's age outlives a restart, and the pod's own wait outlives a replan.
	return now.Sub(l.Slots().OfGroup(p.key).Since) < l.Wait && now.Sub(p.firstCovered) < l.Wait
}

// isParked is told whether the pod is the oldest of its group that wants a node.
func (l *PendingPods) isParked(p *pendingPod, oldest bool, now time.Time) bool {
	switch {
	case !p.wantsNode():
		return false
	case oldest:
		return l.groups[p.key].queued && l.awaitsNode(p, now)
	case p.covered:
		return l.awaitsNode(p, now)
	default:
		// The pod is about to be planned for, and must not overtake the older ones meanwhile.
		return l.groups[p.key].awaiting && !l.mayPreemptAny(p, now)
	}
}
