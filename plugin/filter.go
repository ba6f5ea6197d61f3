package plugin

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"
	schedulerutil "k8s.io/kubernetes/pkg/scheduler/util"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/device"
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
	// hasClaims is set for resourceClaims, and mayTakeDevices for those or an extended resource.
	hasClaims, mayTakeDevices bool
	// toleratesRemoval is set if taints alone do not keep the pod off a node that is marked for removal.
	toleratesRemoval bool
	// deniedNodes are those to which admission has denied a binding of a pod of this group.
	deniedNodes sets.Set[string]
	// blockedDomains has, by topology key, the domains that anti-affinity to a pod on its way rules out.
	blockedDomains map[string]sets.Set[string]
	// keptDomains are those in which the pod would take the place of a replica that its volume pins there.
	keptDomains []domain
}

// PreFilter works out what Filter needs, or has it skipped if nothing is held anywhere. In the search of
// the pod's slots it narrows the nodes to theirs.
func (p *Plugin) PreFilter(_ context.Context, state fwk.CycleState, pod *corev1.Pod, _ []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	s := searchOf(state)
	if s == nil || slot.TiedToNode(pod) {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	// The stock filter keeps all other pods off the nodes that are marked for removal.
	toleratesRemoval, deniedNodes := cluster.ToleratesRemoval(pod), p.pending.Refusals.Denying(s.Key)
	keptDomains := p.keptDomains(pod)
	if len(s.slots.Nodes)+len(s.nominated)+len(keptDomains) == 0 && s.contenders == nil && !s.slotsOnly && !s.capacityTypeRequired && !toleratesRemoval && len(deniedNodes) == 0 {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	s.pod = &podFacts{
		priority:         corehelpers.PodPriority(pod),
		critical:         slot.Critical(pod),
		requests:         cluster.Requests(pod),
		ports:            fwk.HostPortInfo{},
		hasVolumes:       cluster.HasAttachedVolumes(pod),
		hasClaims:        len(pod.Spec.ResourceClaims) > 0,
		mayTakeDevices:   device.MayAsk(pod),
		toleratesRemoval: toleratesRemoval,
		deniedNodes:      deniedNodes,
		keptDomains:      keptDomains,
	}
	for _, port := range schedulerutil.GetHostPorts(pod) {
		s.pod.ports.Add(port.HostIP, string(port.Protocol), port.HostPort)
	}
	s.pod.blockedDomains = p.blockedDomains(s, pod)
	if s.slotsOnly {
		return &fwk.PreFilterResult{NodeNames: sets.New(s.Nodes...)}, nil
	}
	return nil, nil
}

// PreFilterExtensions implements fwk.PreFilterPlugin. Filter reads the node's pods itself.
func (*Plugin) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

// Filter keeps the pod off room that is held for pods which the stock filters cannot see yet. Open slots
// and other schedulers' nominations are held against pods of the same or a lower priority, and room for
// DaemonSets against all.
//
// It errs towards holding. A pod that it rejects goes to the planner, which runs the real filters, and
// gives the pod a slot of its own if there is room after all.
func (p *Plugin) Filter(_ context.Context, state fwk.CycleState, pod *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	s := searchOf(state)
	node := info.Node()
	if s != nil && s.tolerantPod != nil && !cluster.Tolerates(s.tolerantPod, node, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute) {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonTainted)
	}
	if s == nil || s.pod == nil {
		return nil
	}
	if s.pod.toleratesRemoval && cluster.KeptOffForRemoval(pod, node) {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonNodeLeaving)
	}
	if s.pod.deniedNodes.Has(node.Name) {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonDenied)
	}
	if s.capacityTypeRequired && spotshare.CapacityTypeOf(node) != s.capacityType {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonCapacityType)
	}
	for key, domains := range s.pod.blockedDomains {
		if value, ok := node.Labels[key]; ok && domains.Has(value) {
			return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonAntiAffinity)
		}
	}
	if slices.ContainsFunc(s.pod.keptDomains, func(d domain) bool { return d.has(node) }) {
		s.yielded.Store(true)
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonPinnedReplica)
	}
	heldRoom := cluster.Resources{}
	if status := s.checkNominations(info, heldRoom); status != nil {
		return status
	}
	if status := p.checkSlots(s, info, heldRoom); status != nil {
		return status
	}
	return s.checkContenders(pod, info)
}

// fitsBeside reports whether the node's free room is enough for both the pod and heldRoom. It leaves a
// resource of which none is held to the stock filter.
func (f *podFacts) fitsBeside(heldRoom cluster.Resources, info fwk.NodeInfo) bool {
	for name, amount := range f.requests {
		if heldRoom[name] > 0 && amount+heldRoom[name] > free(info, name) {
			return false
		}
	}
	return true
}

func (f *podFacts) conflictsOnPorts(other *corev1.Pod) bool {
	return len(f.ports) > 0 && slices.ContainsFunc(schedulerutil.GetHostPorts(other), func(port corev1.ContainerPort) bool {
		return f.ports.CheckConflict(port.HostIP, string(port.Protocol), port.HostPort)
	})
}

// servedByDRA reports whether a node could meet a request for the resource only by Dynamic Resource Allocation.
func servedByDRA(info fwk.NodeInfo, name corev1.ResourceName) bool {
	return strings.Contains(string(name), "/") && info.GetAllocatable().GetScalarResources()[name] == 0
}

// takesDevices reports whether a pod would get devices on the node by Dynamic Resource Allocation.
func takesDevices(info fwk.NodeInfo, hasClaims bool, requests cluster.Resources) bool {
	for name := range requests {
		if servedByDRA(info, name) {
			return true
		}
	}
	return hasClaims
}

// free is how much of a resource none of the node's pods requests.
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
