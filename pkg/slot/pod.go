package slot

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// podState is how far a pending pod is from having a node. Nodes are bought, and slots assigned, only
// for pods in stateNeedsNode.
//
//	               Observe
//	                  │       AskToPreempt allows any victim
//	                  ▼      ───────────────────────────────▶
//	┌───────────▶ NeedsNode                                   Preempting
//	│              │ │  ▲    ◀───────────────────────────────   ▲    │
//	│              │ │  │          Rejected: no victims         │    │
//	│              │ │  │ the nomination ends      AskToPreempt │    │ Rejected:
//	│              │ │  └─────────────────────── Nominated ─────┘    │ victims found
//	│              │ └─────────────────────────▶  │  ▲  ▲            │
//	│      Placed, │   it preempts placeholders,  │  │  └────────────┘
//	│       Assume │   or its status shows a      │  │
//	│              ▼   nomination                 │  │
//	└────────── Assumed ◀─────────────────────────┘  │
//	 Unassume,     │ │        Placed, Assume         │
//	 Rejected      │ └───────────────────────────────┘
//	               ▼     Unassume or Rejected, if it is still nominated
//	             bound
//
// A pod that is bound or deleted is dropped, whatever its state.
type podState int

const (
	// stateNeedsNode is that of a pod for which no room has been found.
	stateNeedsNode podState = iota
	// statePreempting lasts from PostFilter to the end of the attempt, for a pod that may preempt any pod.
	statePreempting
	// stateNominated is that of a pod with an active nomination, from any scheduler.
	stateNominated
	// stateAssumed is that of a pod that our scheduler has chosen a node for, and is binding.
	stateAssumed
)

// waitReasons is the set of things that the scheduler has held a pod back for. No cluster event marks
// the end of any of them, so the scheduler's queue would not try the pod again: PendingPods wakes it.
type waitReasons uint8

const (
	// waitParked lasts while it is an older pod's turn to search beyond the slots, or the pod's gang keeps
	// it from searching. A parked pod is woken for none of the other reasons.
	waitParked waitReasons = 1 << iota
	// waitForNode lasts while the node that was planned for the pod is worth waiting for.
	waitForNode
	// waitToPreempt lasts until the pod may preempt any pod.
	waitToPreempt
	// waitForCapacityType lasts while the pod is kept to the capacity type that its spot share lacks.
	waitForCapacityType
	// waitForHeldRoom lasts until some room that was held for other pods is released.
	waitForHeldRoom
	// waitAfterYield lasts until the next periodic review, after the pod has left room to another scheduler.
	waitAfterYield
)

func (w waitReasons) has(reason waitReasons) bool { return w&reason != 0 }

func (w *waitReasons) set(reason waitReasons, waits bool) {
	if waits {
		*w |= reason
	} else {
		*w &^= reason
	}
}

// pendingPod is a pod that has no node, and that a new node could help.
type pendingPod struct {
	pod   *corev1.Pod
	group *pendingGroup
	state podState
	waits waitReasons
	// admission has the mode GangReleased for a pod that is in no gang.
	admission GangAdmission

	// hasSlot is set while room in the group's open slots is counted as this pod's. It is not a state,
	// because the pod keeps it until the next review: an attempt that comes to nothing costs it no slot.
	hasSlot bool
	// firstSlotAt is when it first had one.
	firstSlotAt time.Time

	addedAt time.Time
	// sequence orders the pods that were created in the same second.
	sequence uint64
	// unschedulableAt is when a scheduler first found no node for it.
	unschedulableAt time.Time
	// yieldingSince is the first of an unbroken series of attempts that left room to another scheduler.
	yieldingSince time.Time

	// victims is whom the pod was last allowed to preempt.
	victims Victims
	// triedPreemption is set once it has had its try at preemption after Policy.PreemptionWait.
	triedPreemption bool
	// unassumedFrom is the node of a binding that has failed, from Unassume until Rejected gives the cause.
	unassumedFrom string
}

func (p *pendingPod) needsNode() bool { return p.state == stateNeedsNode }
