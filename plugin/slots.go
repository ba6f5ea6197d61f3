package plugin

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

// checkSlots checks the node against what the provisioner holds on it, and adds that to heldRoom.
func (p *Plugin) checkSlots(s *search, info fwk.NodeInfo, heldRoom cluster.Resources) *fwk.Status {
	onNode := s.slots.OnNode(info.Node())
	switch {
	case onNode == nil && s.slotsOnly:
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonAwaitsNode)
	case onNode == nil:
		return nil
	case onNode.Starting && !s.pod.critical:
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonStarting)
	case !onNode.KeptForGang.IsZero() && onNode.KeptForGang != s.gang && !s.pod.critical && !s.outranksGang(onNode):
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonKeptForGang)
	}

	present := p.podsOn(s, info)
	ownSlot := !s.SlotsTaken && slices.ContainsFunc(onNode.Slots, func(openSlot slot.OpenSlot) bool {
		return openSlot.Group == s.Key && openSlot.Count > present.Groups[openSlot.Group]
	})
	switch {
	case ownSlot:
	case s.slotsOnly:
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonAwaitsNode)
	case !s.PlannedAt.IsZero() && onNode.AsPlannedSince.After(s.PlannedAt) && !s.outranksPlaceholders(onNode, info):
		// Otherwise the first node of a purchase to start would take the pods that were spread over the others.
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonAsPlanned)
	case s.pod.hasVolumes && onNode.AwaitsVolumeLimits:
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonVolumes)
	}
	return s.checkHeldRoom(info, onNode, present, ownSlot, heldRoom)
}

// outranksPlaceholders reports whether the node has, or holds room for, a placeholder that the pod may displace.
func (s *search) outranksPlaceholders(onNode *slot.NodeSlots, info fwk.NodeInfo) bool {
	displaceable := func(pod *corev1.Pod) bool { return corehelpers.PodPriority(pod) < min(s.pod.priority, 0) }
	return slices.ContainsFunc(onNode.Slots, func(openSlot slot.OpenSlot) bool { return displaceable(openSlot.Pod) }) ||
		slices.ContainsFunc(info.GetPods(), func(podInfo fwk.PodInfo) bool { return displaceable(podInfo.GetPod()) })
}

// checkHeldRoom rejects the node unless the pod leaves its open slots and missing DaemonSets their room.
func (s *search) checkHeldRoom(info fwk.NodeInfo, onNode *slot.NodeSlots, present slot.PodCounts, ownSlot bool, heldRoom cluster.Resources) *fwk.Status {
	for _, daemon := range onNode.Daemons {
		nominated := slices.ContainsFunc(s.nominated[info.Node().Name], func(pod *corev1.Pod) bool {
			return cluster.OwnerOf(pod, "DaemonSet") == daemon.Owner && s.respectsNomination(pod)
		})
		if !present.Daemons.Has(daemon.Owner) && !nominated {
			if s.pod.conflictsOnPorts(daemon.Pod) {
				return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonHeld)
			}
			heldRoom.Add(daemon.Requests, 1)
		}
	}
	for i := range onNode.Slots {
		openSlot := &onNode.Slots[i]
		open := openSlot.Count - present.Groups[openSlot.Group]
		// A pod that has a slot here need not leave room for the others of its priority, which were planned
		// with it. Another group's move is the exception: its room must be free now, while this pod may have
		// been planned onto room that is yet to be freed.
		plannedTogether := ownSlot && corehelpers.PodPriority(openSlot.Pod) == s.pod.priority && (openSlot.Purpose != slot.ForMove || openSlot.Group == s.Key)
		if open <= 0 || s.mayTakeSlot(openSlot) || plannedTogether {
			continue
		}
		if !ownSlot && s.pod.hasVolumes && cluster.HasAttachedVolumes(openSlot.Pod) {
			return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonVolumes)
		}
		// Only the allocator can tell whether the devices would do for both, so the planner is left to ask it.
		if !ownSlot && s.pod.mayTakeDevices && takesDevices(info, s.pod.hasClaims, s.pod.requests) &&
			takesDevices(info, len(openSlot.Pod.Spec.ResourceClaims) > 0, openSlot.Requests) {
			return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonDevices)
		}
		if s.pod.conflictsOnPorts(openSlot.Pod) {
			return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonHeld)
		}
		heldRoom.Add(openSlot.Requests, open)
	}
	if ownSlot && s.pod.mayTakeDevices {
		// The node has no amount of such a resource to compare with, and the plan has counted its devices.
		maps.DeleteFunc(heldRoom, func(name corev1.ResourceName, _ int64) bool { return servedByDRA(info, name) })
	}
	if !s.pod.fitsBeside(heldRoom, info) {
		return fwk.NewStatus(fwk.Unschedulable, reasonHeld)
	}
	return nil
}

// mayTakeSlot reports whether the pod may take the room of a slot that is not its own.
func (s *search) mayTakeSlot(openSlot *slot.OpenSlot) bool {
	outranked := corehelpers.PodPriority(openSlot.Pod) < s.pod.priority
	if openSlot.Purpose == slot.ForGang {
		// The whole gang would wait for that room to be replaced, so it is taken only as a last resort.
		return outranked && (s.Unschedulable || s.pod.critical)
	}
	return outranked || openSlot.Lapsed && s.Unschedulable
}

// outranksGang reports whether the pod may take room from the gang that the node is kept for.
func (s *search) outranksGang(onNode *slot.NodeSlots) bool {
	return slices.ContainsFunc(onNode.Slots, func(openSlot slot.OpenSlot) bool { return openSlot.Purpose == slot.ForGang && s.mayTakeSlot(&openSlot) })
}
