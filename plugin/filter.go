package plugin

import (
	"context"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"
	schedulerutil "k8s.io/kubernetes/pkg/scheduler/util"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
)

// candidate is what Filter needs to know of the pod being placed.
type candidate struct {
	priority   int32
	requests   cluster.Resources
	ports      fwk.HostPortInfo
	hasVolumes bool
	// toleratesRemoval is set if taints alone do not keep the pod off a node that is marked for removal.
	toleratesRemoval bool
	// denying names the nodes that admission has denied to the pod's group.
	denying sets.Set[string]
	// shunned maps a topology key to the domains that await pods which this one must not be near.
	shunned map[string]sets.Set[string]
}

// PreFilter narrows the search to the pod's slots, on the attempt that tries those.
func (p *Plugin) PreFilter(_ context.Context, state fwk.CycleState, pod *corev1.Pod, _ []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	a := attemptOf(state)
	if a == nil || slot.TiedToNode(pod) {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	// The stock filter keeps all other pods off the nodes that are marked for removal.
	toleratesRemoval, denying := cluster.ToleratesRemoval(pod), p.ledger.Refusals.Denying(a.Key)
	if len(a.board.Holds) == 0 && !a.slotsOnly && !a.sideOnly && !toleratesRemoval && len(denying) == 0 {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	a.pod = &candidate{
		priority:         corehelpers.PodPriority(pod),
		requests:         cluster.Requests(pod),
		ports:            fwk.HostPortInfo{},
		hasVolumes:       hasVolumes(pod),
		toleratesRemoval: toleratesRemoval,
		denying:          denying,
	}
	for _, port := range schedulerutil.GetHostPorts(pod) {
		a.pod.ports.Add(port.HostIP, string(port.Protocol), port.HostPort)
	}
	if a.slotsOnly {
		return &fwk.PreFilterResult{NodeNames: sets.New(a.Nodes...)}, nil
	}
	a.pod.shunned = p.shunned(a, pod)
	return nil, nil
}

// PreFilterExtensions implements fwk.PreFilterPlugin. Filter reads the node's pods itself.
func (*Plugin) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

// Filter holds a node's open slots against pods of the same or a lower priority, and room for its
// DaemonSets against all. It errs towards holding: a pod that it turns away goes to the planner,
// which knows better and gives the pod a slot of its own if there is room after all.
func (p *Plugin) Filter(_ context.Context, state fwk.CycleState, pod *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	a := attemptOf(state)
	node := info.Node()
	if a != nil && a.tolerant != nil && !cluster.Tolerates(a.tolerant, node, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute) {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonTainted)
	}
	if a == nil || a.pod == nil {
		return nil
	}
	if a.pod.toleratesRemoval && cluster.KeptOffForRemoval(pod, node) {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonNodeLeaving)
	}
	if a.pod.denying.Has(node.Name) {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonDenied)
	}
	if a.sideOnly && spotshare.SideOf(node) != a.side {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonSide)
	}
	for key, domains := range a.pod.shunned {
		if value, ok := node.Labels[key]; ok && domains.Has(value) {
			return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonApart)
		}
	}
	hold := a.board.HoldOn(node)
	switch {
	case hold == nil && a.slotsOnly:
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonAwaitsNode)
	case hold == nil:
		return nil
	case hold.Starting:
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonStarting)
	}

	present := p.tallies.of(a.board, info, p.ledger)
	ownSlot := !a.Barred && slices.ContainsFunc(hold.Slots, func(h slot.Held) bool { return h.Group == a.Key && h.Count > present.Groups[h.Group] })
	if a.slotsOnly && !ownSlot {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonAwaitsNode)
	}
	if !ownSlot && a.pod.hasVolumes && hold.AwaitsVolumeLimits {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonVolumes)
	}
	return a.judgeRoom(info, hold, present, ownSlot)
}

// judgeRoom reports whether the pod leaves a node's open slots and missing DaemonSets their room.
func (a *attempt) judgeRoom(info fwk.NodeInfo, hold *slot.Hold, present *tally, ownSlot bool) *fwk.Status {
	held := cluster.Resources{}
	for _, daemon := range hold.Daemons {
		if !present.Daemons.Has(daemon.Owner) {
			if a.pod.clashesOnPorts(daemon.Pod) {
				return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonHeld)
			}
			held.Add(daemon.Requests, 1)
		}
	}
	for i := range hold.Slots {
		h := &hold.Slots[i]
		open := h.Count - present.Groups[h.Group]
		// Pods with a slot here were planned together, so only a higher priority comes first.
		if open <= 0 || a.overrides(h) || ownSlot && corehelpers.PodPriority(h.Pod) == a.pod.priority {
			continue
		}
		if !ownSlot && a.pod.hasVolumes && hasVolumes(h.Pod) {
			return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonVolumes)
		}
		if a.pod.clashesOnPorts(h.Pod) {
			return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonHeld)
		}
		held.Add(h.Requests, open)
	}
	for name, amount := range a.pod.requests {
		if held[name] > 0 && amount+held[name] > free(info, name) {
			return fwk.NewStatus(fwk.Unschedulable, reasonHeld)
		}
	}
	return nil
}

// overrides reports whether the pod may take the room of another group's slot.
func (a *attempt) overrides(h *slot.Held) bool {
	return corehelpers.PodPriority(h.Pod) < a.pod.priority || h.Lapsed && a.Hopeless
}

func (c *candidate) clashesOnPorts(other *corev1.Pod) bool {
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

// shunned finds the domains where the pod would break, or be broken by, the required anti-affinity
// of a pod that a slot awaits. The stock filter sees only the pods that have come.
func (p *Plugin) shunned(a *attempt, pod *corev1.Pod) map[string]sets.Set[string] {
	var shunned map[string]sets.Set[string]
	keysByGroup := map[nodeless.Key][]string{}
	for _, hold := range a.board.Holds {
		for i := range hold.Slots {
			h := &hold.Slots[i]
			if !hasAntiAffinity(pod) && !hasAntiAffinity(h.Pod) || h.Group == a.Key || a.overrides(h) {
				continue
			}
			keys, known := keysByGroup[h.Group]
			if !known {
				keys = append(p.keysApart(pod, h.Pod), p.keysApart(h.Pod, pod)...)
				keysByGroup[h.Group] = keys
			}
			for _, key := range keys {
				if value, ok := hold.Node.Labels[key]; ok {
					if shunned == nil {
						shunned = map[string]sets.Set[string]{}
					}
					if shunned[key] == nil {
						shunned[key] = sets.New[string]()
					}
					shunned[key].Insert(value)
				}
			}
		}
	}
	return shunned
}

func hasAntiAffinity(pod *corev1.Pod) bool {
	return len(fwk.GetPodAntiAffinityTerms(pod.Spec.Affinity)) > 0
}

// keysApart returns the topology keys by which the pod refuses to be near the other.
func (p *Plugin) keysApart(pod, other *corev1.Pod) []string {
	// A term that does not parse keeps the pod off every node anyway.
	terms, _ := fwk.GetAffinityTerms(pod, fwk.GetPodAntiAffinityTerms(pod.Spec.Affinity))
	var namespaceLabels labels.Set
	if namespace, err := p.namespaces.Get(other.Namespace); err == nil {
		namespaceLabels = namespace.Labels
	}
	var keys []string
	for _, term := range terms {
		if term.Matches(other, namespaceLabels) {
			keys = append(keys, term.TopologyKey)
		}
	}
	return keys
}

// tally is who is on a node, assumed pods included.
type tally struct {
	slot.Headcount
	generation int64
}

// tallies saves counting a node's pods again until they change. It starts afresh with each board,
// and so forgets the nodes that no longer hold anything.
type tallies struct {
	mu     sync.Mutex
	board  *slot.Board
	byNode map[string]*tally
}

func (t *tallies) of(board *slot.Board, info fwk.NodeInfo, ledger *slot.Ledger) *tally {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.board != board {
		t.board, t.byNode = board, map[string]*tally{}
	}
	if known := t.byNode[info.Node().Name]; known != nil && known.generation == info.GetGeneration() {
		return known
	}
	counted := &tally{generation: info.GetGeneration(), Headcount: ledger.CountHeads(func(yield func(*corev1.Pod) bool) {
		for _, resident := range info.GetPods() {
			if !yield(resident.GetPod()) {
				return
			}
		}
	})}
	t.byNode[info.Node().Name] = counted
	return counted
}
