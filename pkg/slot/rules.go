package slot

import (
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// rules decides what a pending pod may do, given the slots at one moment. It changes nothing.
type rules struct {
	Policy
	slots   *Slots
	listers cluster.Listers
	// provisioning is false while no provisioner is at work.
	provisioning bool
	now          time.Time
}

// rules is called under mu.
func (s *PendingPods) rules(now time.Time) rules {
	return rules{Policy: s.Policy, slots: s.Slots(), listers: s.context.Listers, provisioning: s.current.Load() != nil, now: now}
}

// gangMode makes every pod an ordinary one while no provisioner is at work, since none would ever admit it.
func (r rules) gangMode(p *pendingPod) GangMode {
	if !r.provisioning {
		return GangReleased
	}
	return p.admission.Mode
}

// awaitsNode reports whether the pod has a slot that is worth waiting for.
func (r rules) awaitsNode(p *pendingPod) bool {
	switch {
	case !p.hasSlot || !p.needsNode():
		return false
	case p.pod.Spec.SchedulingGroup != nil || r.gangMode(p) != GangReleased || Critical(p.pod):
		// The members of a gang are scheduled together, so none can wait by itself.
		return false
	case r.preemptionWaitIsOver(p) && !p.triedPreemption:
		return false
	default:
		// Both times are needed: the slot's survives a restart, and the pod's survives a new plan.
		return r.now.Sub(r.slots.OfGroup(p.group.key).Since) < r.Wait && r.now.Sub(p.firstSlotAt) < r.Wait
	}
}

// isParked reports whether the pod must not search for other room than its slots, as when it leaves that to an older pod. The caller
// says whether it is the oldest of its group that needs a node.
func (r rules) isParked(p *pendingPod, isOldest bool) bool {
	switch mode := r.gangMode(p); {
	case mode == GangWaits:
		return true
	case mode == GangBinds:
		// kube-scheduler tries no pod of one of its own groups while another is kept out of the queue.
		return p.hasSlot || p.pod.Spec.SchedulingGroup == nil
	case mode == GangPreempts || !p.needsNode():
		return false
	case isOldest:
		return r.awaitsNode(p) && (p.group.throttled || r.keepsToPlannedZone(p))
	case p.hasSlot:
		return r.awaitsNode(p)
	default:
		// The pod is about to be planned for, and must not overtake the older ones meanwhile.
		return p.group.oldestAwaitsNode && !r.mayPreemptAny(p)
	}
}

// keepsToPlannedZone reports whether the pod is a StatefulSet's whose first node decides its zone for good. Plans give such replicas
// the zones in turn. If one took free room elsewhere, a scale-down could leave replicas that their required spread does not allow.
func (r rules) keepsToPlannedZone(p *pendingPod) bool {
	return workload.Stateful(p.pod) && r.listers.MayBePinnedAgainstSpread(p.pod) && r.listers.OwnVolume(p.pod) == nil
}

// mayPreemptAny reports whether the pod is done waiting for a node to be bought.
func (r rules) mayPreemptAny(p *pendingPod) bool {
	switch {
	case r.gangMode(p) != GangReleased:
		// Victims would be lost for nothing if the next member found none.
		return false
	case !r.provisioning || Critical(p.pod):
		return true
	case p.group.planning || r.awaitsNode(p):
		return false
	case p.waits.has(waitForCapacityType):
		// It may well fit on a node of the other capacity type, without any victim.
		return false
	default:
		return r.preemptionWaitIsOver(p) || r.cannotBeBoughtFor(p)
	}
}

func (r rules) preemptionWaitIsOver(p *pendingPod) bool {
	return r.now.Sub(p.addedAt) >= r.PreemptionWait
}

// cannotBeBoughtFor reports whether the pod has no slot, and the provisioner has found no node to buy for it.
func (r rules) cannotBeBoughtFor(p *pendingPod) bool {
	return !p.hasSlot && r.slots.OfGroup(p.group.key).Unschedulable != ""
}

// awaitsCapacityType reports whether the provisioner may yet find the pod room of the capacity type
// that its spot share lacks.
func (r rules) awaitsCapacityType(p *pendingPod) bool {
	return r.provisioning && !Critical(p.pod) && r.now.Sub(p.addedAt) < r.Wait && r.slots.OfGroup(p.group.key).Unschedulable == ""
}
