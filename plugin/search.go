package plugin

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/contention"
)

// search is the plugin's cycle state for one pass of the filters and scores. A scheduling attempt has up
// to two: one over the nodes of the pod's slots, and one over all nodes.
//
// Filter runs in parallel for many nodes, and changes nothing but yielded.
type search struct {
	slot.Route
	slots *slot.Slots
	// slotsOnly is set if only the route's nodes are tried.
	slotsOnly bool
	// gang is the pod's, if it has one. inGroupCycle is set if kube-scheduler may be trying it with other members.
	gang         cluster.GangID
	inGroupCycle bool
	// capacityType is the one that the pod's spot share lacks, if any. Score prefers it, and Filter
	// insists on it if it is required.
	capacityType         spotshare.CapacityType
	capacityTypeRequired bool

	// nominated has, by node name, the pods that other schedulers have nominated.
	nominated map[string][]*corev1.Pod
	// contenders are the pods that other schedulers are placing just now. It is nil if there are none.
	contenders *contention.View
	// yieldedTooLong is set if the pod's attempts have yielded to contenders for maxYielding.
	yieldedTooLong bool
	// yielded is set once Filter has left a node to a contender or a pinned replica. The pod is then tried again shortly.
	yielded atomic.Bool

	// pod is set by PreFilter, unless Filter has nothing to check.
	pod *podFacts

	// preempting is set by PostFilter. Filter then sees nodes as they would be without some of their pods.
	preempting bool
	// canReplaceTaintFilter is set if the profile runs both our filter and TaintToleration.
	canReplaceTaintFilter bool
	// tolerantPod is set while Filter checks taints in place of TaintToleration: see prepareForPreemption.
	tolerantPod *corev1.Pod
}

const searchKey fwk.StateKey = Name

// Clone implements fwk.StateData. Preemption's copies of the cycle state share the search.
func (s *search) Clone() fwk.StateData { return s }

// searchOf returns nil if the plugin is called outside a search.
func searchOf(state fwk.CycleState) *search {
	data, err := state.Read(searchKey)
	if err != nil {
		return nil
	}
	return data.(*search)
}

// wrapSchedulePod has the stock search run as findNode says, and for a copy of the pod that tolerates the
// reserved and exclusive taints. A plugin can neither repeat a search nor change the pod that other plugins see.
func (p *Plugin) wrapSchedulePod(sched *scheduler.Scheduler) {
	canReplaceTaintFilter := map[string]bool{}
	for name, profile := range sched.Profiles {
		filters := profile.ListPlugins().Filter.Enabled
		canReplaceTaintFilter[name] = hasPlugin(filters, names.TaintToleration) && hasPlugin(filters, Name)
	}
	stock := sched.SchedulePod
	sched.SchedulePod = func(ctx context.Context, profile framework.Framework, state fwk.CycleState, info *framework.QueuedPodInfo) (scheduler.ScheduleResult, error) {
		// PreEnqueue checks this too, but the lease may have been lost since.
		if !p.pending.Serves(info.Pod.Spec.SchedulerName) {
			return scheduler.ScheduleResult{}, rejectUnsearched(state, info.Pod, reasonNotServed)
		}
		if err := spotshare.Check(info.Pod); err != nil && info.Attempts == 1 {
			profile.EventRecorder().WithLogger(klog.FromContext(ctx)).Eventf(info.Pod, nil, corev1.EventTypeWarning, "InvalidSpotPercent", "Scheduling", "The pod has no spot share: %v", err)
		}
		tolerant := &framework.QueuedPodInfo{PodInfo: &framework.PodInfo{Pod: slot.ToleratingOurTaints(info.Pod)}, PodSignature: info.PodSignature}
		return p.findNode(state, info.Pod, func(s *search) (scheduler.ScheduleResult, error) {
			s.canReplaceTaintFilter = canReplaceTaintFilter[profile.ProfileName()]
			state.Write(searchKey, s)
			return stock(ctx, profile, state, tolerant)
		})
	}
}

// findNode searches the nodes of the pod's ready slots, and then, unless the pod is parked, all nodes.
func (p *Plugin) findNode(state fwk.CycleState, pod *corev1.Pod, run func(*search) (scheduler.ScheduleResult, error)) (scheduler.ScheduleResult, error) {
	route := p.pending.AssignRoute(pod)
	if route.Parked && len(route.Nodes) == 0 {
		return scheduler.ScheduleResult{}, rejectUnsearched(state, pod, whyParked(route))
	}
	slots, nominated, contenders := p.pending.Slots(), p.NominatedByOthers(), p.contention.View(time.Now())
	yieldedTooLong := contenders != nil && p.pending.YieldingFor(pod) >= maxYielding
	try := func(s *search, slotNodes []string) (scheduler.ScheduleResult, error) {
		s.Route, s.slots, s.nominated, s.contenders, s.yieldedTooLong = route, slots, nominated, contenders, yieldedTooLong
		s.gang, s.inGroupCycle = cluster.GangOf(pod), pod.Spec.SchedulingGroup != nil
		result, err := run(s)
		if err == nil {
			p.pending.Placed(pod, route, result.SuggestedHost)
			return result, nil
		}
		if s.yielded.Load() {
			p.pending.Yielded(pod)
		}
		p.reportRefusals(pod, slotNodes, err)
		return result, err
	}

	if len(route.Nodes) > 0 {
		result, err := try(&search{slotsOnly: true}, route.Nodes)
		if _, noFit := errors.AsType[*framework.FitError](err); !noFit || route.Parked {
			return result, err
		}
	}
	capacityType, required := p.pending.AssignCapacityType(pod, p.capacityTypeOf)
	return try(&search{capacityType: capacityType, capacityTypeRequired: required}, nil)
}

// rejectUnsearched ends an attempt before any PreFilter has run. It has PostFilter skipped, since the
// stock plugins would look there for what their PreFilter has left in the cycle state.
func rejectUnsearched(state fwk.CycleState, pod *corev1.Pod, reason string) *framework.FitError {
	if cycle, ok := state.(*framework.CycleState); ok {
		cycle.SetSkipAllPostFilterPlugins(true)
	}
	statuses := framework.NewDefaultNodeToStatus()
	statuses.SetAbsentNodesStatus(fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reason))
	return &framework.FitError{Pod: pod, Diagnosis: framework.Diagnosis{
		NodeToStatus: statuses, UnschedulablePlugins: sets.New(Name), PreFilterMsg: reason,
	}}
}

func (p *Plugin) capacityTypeOf(nodeName string) spotshare.CapacityType {
	node, err := p.nodes.Get(nodeName)
	if err != nil {
		return ""
	}
	return spotshare.CapacityTypeOf(node)
}

func hasPlugin(plugins []config.Plugin, name string) bool {
	return slices.ContainsFunc(plugins, func(p config.Plugin) bool { return p.Name == name })
}
