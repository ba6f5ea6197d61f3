package plugin

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"
	schedulerutil "k8s.io/kubernetes/pkg/scheduler/util"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
)

// podFacts is what Filter needs to know of the pod being placed.
type podFacts struct {
	priority   int32
	critical   bool
	requests   cluster.Resources
	ports      fwk.HostPortInfo
	hasVolumes bool
	// toleratesRemoval is set if taints alone do not keep the pod off a node that is marked for removal.
	toleratesRemoval bool
	// deniedNodes names the nodes that admission has denied to the pod's group.
	deniedNodes sets.Set[string]
	// blockedDomains maps a topology key to the domains that await pods which this one must not be near.
	blockedDomains map[string]sets.Set[string]
}

// PreFilter narrows the search to the pod's slots, on the attempt that tries those.
func (p *Plugin) PreFilter(_ context.Context, state fwk.CycleState, pod *corev1.Pod, _ []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	a := searchOf(state)
	if a == nil || slot.TiedToNode(pod) {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	// The stock filter keeps all other pods off the nodes that are marked for removal.
	toleratesRemoval, deniedNodes := cluster.ToleratesRemoval(pod), p.pending.Refusals.Denying(a.Key)
	if len(a.slots.Nodes)+len(a.nominated) == 0 && a.contenders == nil && !a.slotsOnly && !a.capacityTypeRequired && !toleratesRemoval && len(deniedNodes) == 0 {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	a.pod = &podFacts{
		priority:         corehelpers.PodPriority(pod),
		critical:         slot.Critical(pod),
		requests:         cluster.Requests(pod),
		ports:            fwk.HostPortInfo{},
		hasVolumes:       hasVolumes(pod),
		toleratesRemoval: toleratesRemoval,
		deniedNodes:      deniedNodes,
	}
	for _, port := range schedulerutil.GetHostPorts(pod) {
		a.pod.ports.Add(port.HostIP, string(port.Protocol), port.HostPort)
	}
	a.pod.blockedDomains = p.blockedDomains(a, pod)
	if a.slotsOnly {
		return &fwk.PreFilterResult{NodeNames: sets.New(a.Nodes...)}, nil
	}
	return nil, nil
}

// PreFilterExtensions implements fwk.PreFilterPlugin. Filter reads the node's pods itself.
func (*Plugin) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

// Filter holds a node's open slots and other schedulers' nominations against pods of the same or a
// lower priority, and room for its DaemonSets against all. It errs towards holding: a pod that it turns away goes to the planner,
// which knows better and gives the pod a slot of its own if there is room after all.
func (p *Plugin) Filter(_ context.Context, state fwk.CycleState, pod *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	a := searchOf(state)
	node := info.Node()
	if a != nil && a.tolerantPod != nil && !cluster.Tolerates(a.tolerantPod, node, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute) {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonTainted)
	}
	if a == nil || a.pod == nil {
		return nil
	}
	if a.pod.toleratesRemoval && cluster.KeptOffForRemoval(pod, node) {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonNodeLeaving)
	}
	if a.pod.deniedNodes.Has(node.Name) {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonDenied)
	}
	if a.capacityTypeRequired && spotshare.CapacityTypeOf(node) != a.capacityType {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonCapacityType)
	}
	for key, domains := range a.pod.blockedDomains {
		if value, ok := node.Labels[key]; ok && domains.Has(value) {
			return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonAntiAffinity)
		}
	}
	heldRoom := cluster.Resources{}
	if status := a.checkNominations(info, heldRoom); status != nil {
		return status
	}
	if status := p.checkSlots(a, info, heldRoom); status != nil {
		return status
	}
	return a.checkContenders(pod, info)
}

// checkSlots judges a node by what the provisioner holds on it, and adds that to the room that is taken.
func (p *Plugin) checkSlots(a *search, info fwk.NodeInfo, heldRoom cluster.Resources) *fwk.Status {
	onNode := a.slots.OnNode(info.Node())
	switch {
	case onNode == nil && a.slotsOnly:
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonAwaitsNode)
	case onNode == nil:
		return nil
	case onNode.Starting && !a.pod.critical:
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonStarting)
	}

	present := p.podCounts.of(a.slots, info, p.pending)
	ownSlot := !a.SlotsTaken && slices.ContainsFunc(onNode.Slots, func(openSlot slot.OpenSlot) bool {
		return openSlot.Group == a.Key && openSlot.Count > present.Groups[openSlot.Group]
	})
	switch {
	case ownSlot:
	case a.slotsOnly:
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonAwaitsNode)
	case !a.PlannedAt.IsZero() && onNode.AsPlannedSince.After(a.PlannedAt) && !a.outranksPlaceholders(onNode, info):
		// Otherwise the first node of a purchase to start would take the pods that were spread over the others.
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonAsPlanned)
	case a.pod.hasVolumes && onNode.AwaitsVolumeLimits:
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonVolumes)
	}
	return a.checkHeldRoom(info, onNode, present, ownSlot, heldRoom)
}

// outranksPlaceholders reports whether the node has, or holds room for, a placeholder that the pod may displace.
func (a *search) outranksPlaceholders(onNode *slot.NodeSlots, info fwk.NodeInfo) bool {
	yields := func(pod *corev1.Pod) bool { return corehelpers.PodPriority(pod) < min(a.pod.priority, 0) }
	return slices.ContainsFunc(onNode.Slots, func(openSlot slot.OpenSlot) bool { return yields(openSlot.Pod) }) ||
		slices.ContainsFunc(info.GetPods(), func(podInfo fwk.PodInfo) bool { return yields(podInfo.GetPod()) })
}

// checkHeldRoom reports whether the pod leaves a node's open slots and missing DaemonSets their room.
func (a *search) checkHeldRoom(info fwk.NodeInfo, onNode *slot.NodeSlots, present *cachedPodCounts, ownSlot bool, heldRoom cluster.Resources) *fwk.Status {
	for _, daemon := range onNode.Daemons {
		nominated := slices.ContainsFunc(a.nominated[info.Node().Name], func(pod *corev1.Pod) bool {
			return cluster.OwnerOf(pod, "DaemonSet") == daemon.Owner && a.respectsNomination(pod)
		})
		if !present.Daemons.Has(daemon.Owner) && !nominated {
			if a.pod.conflictsOnPorts(daemon.Pod) {
				return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonHeld)
			}
			heldRoom.Add(daemon.Requests, 1)
		}
	}
	for i := range onNode.Slots {
		openSlot := &onNode.Slots[i]
		open := openSlot.Count - present.Groups[openSlot.Group]
		// Pods with a slot here were planned together, so only a higher priority comes first. So does another
		// group's move: its room must be free now, while this pod may have been planned onto room that is yet to be freed.
		together := ownSlot && corehelpers.PodPriority(openSlot.Pod) == a.pod.priority && (!openSlot.Move || openSlot.Group == a.Key)
		if open <= 0 || a.mayTakeSlot(openSlot) || together {
			continue
		}
		if !ownSlot && a.pod.hasVolumes && hasVolumes(openSlot.Pod) {
			return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonVolumes)
		}
		if a.pod.conflictsOnPorts(openSlot.Pod) {
			return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonHeld)
		}
		heldRoom.Add(openSlot.Requests, open)
	}
	if !a.pod.fitsBeside(heldRoom, info) {
		return fwk.NewStatus(fwk.Unschedulable, reasonHeld)
	}
	return nil
}

// fitsBeside reports whether the pod leaves this much of the node's free room.
func (c *podFacts) fitsBeside(heldRoom cluster.Resources, info fwk.NodeInfo) bool {
	for name, amount := range c.requests {
		if heldRoom[name] > 0 && amount+heldRoom[name] > free(info, name) {
			return false
		}
	}
	return true
}

// mayTakeSlot reports whether the pod may take the room of another group's slot.
func (a *search) mayTakeSlot(openSlot *slot.OpenSlot) bool {
	return corehelpers.PodPriority(openSlot.Pod) < a.pod.priority || openSlot.Lapsed && a.Unschedulable
}

func (c *podFacts) conflictsOnPorts(other *corev1.Pod) bool {
	return len(c.ports) > 0 && slices.ContainsFunc(schedulerutil.GetHostPorts(other), func(port corev1.ContainerPort) bool {
		return c.ports.CheckConflict(port.HostIP, string(port.Protocol), port.HostPort)
	})
}

func hasVolumes(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil || v.Ephemeral != nil || v.AWSElasticBlockStore != nil
	})
}

func free(info fwk.NodeInfo, name corev1.ResourceName) int64 {
	all, used := info.GetAllocatable(), info.GetRequested()
	switch name {
	case corev1.ResourceCPU:
		return all.GetMilliCPU() - used.GetMilliCPU()
	case corev1.ResourceMemory:
		return all.GetMemory() - used.GetMemory()
	case corev1.ResourceEphemeralStorage:
		return all.GetEphemeralStorage() - used.GetEphemeralStorage()
	case corev1.ResourcePods:
		return int64(all.GetAllowedPodNumber() - len(info.GetPods()))
	default:
		return all.GetScalarResources()[name] - used.GetScalarResources()[name]
	}
}
