package plugin

import (
	"context"
	"errors"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	appslisters "k8s.io/client-go/listers/apps/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	karplisters "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/listers/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/contention"
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = "Karpenter"

// Plugin is one instance that all profiles share. It does nothing until Attach is called.
type Plugin struct {
	// Unsimulated names the plugins that a user has added, which the planner's simulation leaves out.
	Unsimulated []string
	// Pools tells which pools have turned the default spread off. While it is nil, none has.
	Pools karplisters.NodePoolLister

	pending      *slot.PendingPods
	nodes        corelisters.NodeLister
	pods         corelisters.PodLister
	namespaces   corelisters.NamespaceLister
	statefulSets appslisters.StatefulSetLister
	volumes      cluster.Listers
	waiting      waitingPods
	podCounts    podCountCache
	pinned       pinnedPods
	contention   *contention.Tracker
	// placeholdersOnly is the pod that is preempting just now, if it may preempt only placeholders.
	placeholdersOnly atomic.Pointer[types.UID]
}

var (
	_ fwk.PreEnqueuePlugin  = (*Plugin)(nil)
	_ fwk.EnqueueExtensions = (*Plugin)(nil)
	_ fwk.PreFilterPlugin   = (*Plugin)(nil)
	_ fwk.FilterPlugin      = (*Plugin)(nil)
	_ fwk.PostFilterPlugin  = (*Plugin)(nil)
	_ fwk.PreScorePlugin    = (*Plugin)(nil)
	_ fwk.ScorePlugin       = (*Plugin)(nil)
	_ fwk.ReservePlugin     = (*Plugin)(nil)
	_ fwk.PostBindPlugin    = (*Plugin)(nil)
)

var errTakesNoArgs = errors.New("this plugin takes no args: it is configured by flags")

// Factory is what the scheduler's registry calls for each profile.
func (p *Plugin) Factory(_ context.Context, args runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	if args != nil {
		return nil, errTakesNoArgs
	}
	core := handle.SharedInformerFactory().Core().V1()
	p.nodes, p.pods, p.namespaces = core.Nodes().Lister(), core.Pods().Lister(), core.Namespaces().Lister()
	p.volumes = cluster.Listers{VolumeClaims: core.PersistentVolumeClaims().Lister(), Volumes: core.PersistentVolumes().Lister()}
	p.statefulSets = handle.SharedInformerFactory().Apps().V1().StatefulSets().Lister()
	p.waiting = handle
	return p, nil
}

// Name implements fwk.Plugin.
func (*Plugin) Name() string { return Name }

// PreEnqueue parks a pod that awaits its node behind an older one, so that it costs nothing meanwhile.
func (p *Plugin) PreEnqueue(_ context.Context, pod *corev1.Pod) *fwk.Status {
	if !p.pending.Serves(pod.Spec.SchedulerName) {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonNotServed)
	}
	if route := p.pending.AssignRoute(pod); route.Parked && len(route.Nodes) == 0 {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, whyParked(route))
	}
	return nil
}

func whyParked(route slot.Route) string {
	if route.AwaitsGang {
		return reasonAwaitsGang
	}
	return reasonAwaitsNode
}

// EventsToRegister lists the events that may make room beside the room that is held. Changes to the slots
// are no cluster events: slot.PendingPods wakes pods for those.
func (p *Plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	unlessParked := func(_ klog.Logger, pod *corev1.Pod, _, _ any) (fwk.QueueingHint, error) {
		if p.pending.AssignRoute(pod).Parked {
			return fwk.QueueSkip, nil
		}
		return fwk.Queue, nil
	}
	return []fwk.ClusterEventWithHint{
		{Event: fwk.ClusterEvent{Resource: fwk.AssignedPod, ActionType: fwk.Delete | fwk.UpdatePodScaleDown}, QueueingHintFn: unlessParked},
		{Event: fwk.ClusterEvent{Resource: fwk.TargetPod, ActionType: fwk.Update}, QueueingHintFn: unlessParked},
		{Event: fwk.ClusterEvent{Resource: fwk.Node, ActionType: fwk.Add | fwk.UpdateNodeAllocatable | fwk.UpdateNodeTaint}, QueueingHintFn: unlessParked},
	}, nil
}

// Reserve rejects a node that has been tainted for removal since the filters ran.
//
// It runs once the scheduler's cache shows the pod on the node. Whoever taints a node for removal looks
// at that cache afterwards, so either they see the pod or we see the taint.
func (p *Plugin) Reserve(_ context.Context, _ fwk.CycleState, pod *corev1.Pod, nodeName string) *fwk.Status {
	node, err := p.nodes.Get(nodeName)
	if err == nil && cluster.KeptOffForRemoval(pod, node) {
		return fwk.NewStatus(fwk.Unschedulable, reasonNodeLeaving)
	}
	p.pending.Assume(pod, nodeName)
	p.pinned.remove(pod)
	return nil
}

// Unreserve implements fwk.ReservePlugin.
func (p *Plugin) Unreserve(_ context.Context, _ fwk.CycleState, pod *corev1.Pod, nodeName string) {
	p.pin(pod, nodeName)
	p.pending.Unassume(pod, nodeName)
	p.rejectWaitingMembers(pod)
}

// PostBind counts whether the pod went into its slot.
func (*Plugin) PostBind(_ context.Context, state fwk.CycleState, _ *corev1.Pod, _ string) {
	placement := placementFreeRoom
	if s := searchOf(state); s != nil && s.slotsOnly {
		placement = placementSlot
	}
	podsBound.WithLabelValues(placement).Inc()
}
