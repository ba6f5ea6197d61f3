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
	schedulermetrics "k8s.io/kubernetes/pkg/scheduler/metrics"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/contention"
)

// These end up in a pod's PodScheduled condition.
const (
	reasonNotServed              = "another scheduler holds the lease for this scheduler name"
	reasonAwaitsNode             = "waiting for the node that was planned for the pod"
	reasonProvisionFirst         = "preemption: not while a node can be bought"
	reasonNodeLeaving            = "node(s) are being removed"
	reasonStarting               = "node(s) were not initialized yet"
	reasonHeld                   = "node(s) held their room for other pods"
	reasonVolumes                = "node(s) held their volume attachments"
	reasonTainted                = "node(s) had untolerated taint(s)"
	reasonCapacityType           = "node(s) were on the wrong side of the pod's spot share"
	reasonDenied                 = "node(s) had a binding of such a pod denied by admission"
	reasonAsPlanned              = "node(s) were bought along with the pod's own, which is on its way"
	reasonNominated              = "node(s) held their room for a pod that another scheduler has nominated"
	reasonYielded                = "node(s) had room that another scheduler is about to give to its pod"
	reasonNoPreemptionAfterYield = "preemption: not while another scheduler may leave room unused"
	reasonAntiAffinity           = "node(s) awaited pods that must be kept apart from this one"
)

var errTakesNoArgs = errors.New("this plugin takes no args: it is configured by flags")

// search is one search for a pod's node. Only gaveWay changes while filters run.
type search struct {
	slot.Route
	slots *slot.Slots
	// nominated has, by node name, the pods that other schedulers have nominated.
	nominated map[string][]*corev1.Pod
	// contenders are the pods that other schedulers are placing just now. It is nil if there are none.
	contenders *contention.View
	// yieldedTooLong is set once the pod has given way for maxGivingWay.
	yieldedTooLong bool
	// yielded is set once Filter has left a node's room to a contender.
	yielded atomic.Bool
	// preempting is set once Filter judges nodes as they would be without some of their pods.
	preempting bool
	// slotsOnly is set while only the route's nodes are tried.
	slotsOnly bool
	// capacityType is the one that the pod's spot share lacks, and sideOnly is set while no other will do.
	capacityType         spotshare.CapacityType
	capacityTypeRequired bool
	// canReplaceTaintFilter is set if the profile runs both our filter and the stock one for taints.
	canReplaceTaintFilter bool
	// pod is worked out by PreFilter.
	pod *podFacts
	// tolerantPod is set by PostFilter, for as long as Filter stands in for that stock filter.
	tolerantPod *corev1.Pod
}

const searchKey fwk.StateKey = Name

func (a *search) Clone() fwk.StateData { return a }

func searchOf(state fwk.CycleState) *search {
	data, err := state.Read(searchKey)
	if err != nil {
		return nil
	}
	return data.(*search)
}

// Attach puts the plugin to work. Four things lie beyond the extension points, so it wraps the
// scheduler's own steps: trying the slots before all other nodes, overlooking our taints in every
// filter, narrowing preemption, and hearing of pods on a cluster without nodes, where PostFilter is not called.
func (p *Plugin) Attach(sched *scheduler.Scheduler, pending *slot.PendingPods, others *contention.Tracker) {
	registerMetrics()
	p.pending, p.contention = pending, others
	stockSearch, fail := sched.SchedulePod, sched.FailureHandler
	judgesTaints := map[string]bool{}
	for name, profile := range sched.Profiles {
		filters := profile.ListPlugins().Filter.Enabled
		judgesTaints[name] = lists(filters, names.TaintToleration) && lists(filters, Name)
		p.attachPreemption(profile)
	}

	sched.SchedulePod = func(ctx context.Context, profile framework.Framework, state fwk.CycleState, info *framework.QueuedPodInfo) (scheduler.ScheduleResult, error) {
		if !pending.Serves(info.Pod.Spec.SchedulerName) {
			return scheduler.ScheduleResult{}, refuse(state, info.Pod, reasonNotServed)
		}
		if err := spotshare.Check(info.Pod); err != nil && info.Attempts == 1 {
			profile.EventRecorder().WithLogger(klog.FromContext(ctx)).Eventf(info.Pod, nil, corev1.EventTypeWarning, "InvalidSpotPercent", "Scheduling", "The pod has no spot share: %v", err)
		}
		tolerant := &framework.QueuedPodInfo{PodInfo: &framework.PodInfo{Pod: slot.Overlooking(info.Pod)}, PodSignature: info.PodSignature}
		return p.findNode(state, info.Pod, func(a *search) (scheduler.ScheduleResult, error) {
			a.canReplaceTaintFilter = judgesTaints[profile.ProfileName()]
			state.Write(searchKey, a)
			return stockSearch(ctx, profile, state, tolerant)
		})
	}

	sched.FailureHandler = func(ctx context.Context, profile framework.Framework, info *framework.QueuedPodInfo, status *fwk.Status, nominating *fwk.NominatingInfo, start time.Time) {
		fit, noFit := errors.AsType[*framework.FitError](status.AsError())
		served := pending.Serves(info.Pod.Spec.SchedulerName)
		quiet := noFit && !served
		if served {
			pending.Rejected(info.Pod, rejectionOf(status, nominating))
			route := pending.Route(info.Pod)
			quiet = noFit && (route.AwaitsNode || route.Parked)
			if info.Pod.Status.NominatedNodeName != "" && !pending.NominationStands(info.Pod) {
				quiet, nominating = false, &fwk.NominatingInfo{NominatingMode: fwk.ModeOverride}
			}
		}
		if quiet {
			schedulermetrics.PodUnschedulable(profile.ProfileName(), schedulermetrics.SinceInSeconds(start))
			requeueQuietly(ctx, sched, profile, info, fit.Diagnosis)
			return
		}
		fail(ctx, profile, info, status, nominating, start)
	}
}

// findNode searches the pod's ready slots, and then all nodes.
func (p *Plugin) findNode(state fwk.CycleState, pod *corev1.Pod, run func(*search) (scheduler.ScheduleResult, error)) (result scheduler.ScheduleResult, err error) {
	route, published, nominated, contenders := p.pending.Route(pod), p.pending.Slots(), p.nominatedByOthers(), p.contention.View(time.Now())
	yieldedTooLong := contenders != nil && p.pending.YieldingFor(pod) >= maxYielding
	try := func(a *search, tried []string) {
		a.Route, a.slots, a.nominated, a.contenders, a.yieldedTooLong = route, published, nominated, contenders, yieldedTooLong
		if result, err = run(a); err == nil {
			p.pending.Placed(pod, route, result.SuggestedHost)
		} else if a.yielded.Load() {
			p.pending.Yielded(pod)
		}
		p.reportRefusals(pod, tried, err)
	}
	if len(route.Nodes) > 0 {
		try(&search{slotsOnly: true}, route.Nodes)
		if _, noFit := errors.AsType[*framework.FitError](err); !noFit || route.Parked {
			return result, err
		}
	} else if route.Parked {
		return result, refuse(state, pod, reasonAwaitsNode)
	}
	side, sideOnly := p.pending.CapacityTypeFor(pod, p.capacityTypeOf)
	try(&search{capacityType: side, capacityTypeRequired: sideOnly}, nil)
	return result, err
}

// nominatedByOthers leaves out our own nominations, which the scheduler's filters count already.
func (p *Plugin) nominatedByOthers() map[string][]*corev1.Pod {
	nominated := p.pending.Nominated()
	for node, pods := range nominated {
		if nominated[node] = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return p.pending.Serves(pod.Spec.SchedulerName) }); len(nominated[node]) == 0 {
			delete(nominated, node)
		}
	}
	return nominated
}

func rejectionOf(status *fwk.Status, nominating *fwk.NominatingInfo) slot.Rejection {
	fit, noFit := errors.AsType[*framework.FitError](status.AsError())
	rejection := slot.Rejection{NoRoom: status.IsRejected(), RoomWasHeld: noFit && fit.Diagnosis.UnschedulablePlugins.Has(Name)}
	if err := status.AsError(); !noFit && slot.IsDenial(err) {
		rejection.Denial = err.Error()
	}
	if nominating.Mode() == fwk.ModeOverride {
		rejection.Nominated, rejection.LostNomination = nominating.NominatedNodeName, nominating.NominatedNodeName == ""
	}
	return rejection
}

func (p *Plugin) capacityTypeOf(nodeName string) spotshare.CapacityType {
	node, err := p.nodes.Get(nodeName)
	if err != nil {
		return ""
	}
	return spotshare.CapacityTypeOf(node)
}

func lists(plugins []config.Plugin, name string) bool {
	return slices.ContainsFunc(plugins, func(p config.Plugin) bool { return p.Name == name })
}

// refuse ends an attempt before any PreFilter has run, whose findings a PostFilter would look for.
func refuse(state fwk.CycleState, pod *corev1.Pod, reason string) *framework.FitError {
	if cycle, ok := state.(*framework.CycleState); ok {
		cycle.SetSkipAllPostFilterPlugins(true)
	}
	statuses := framework.NewDefaultNodeToStatus()
	statuses.SetAbsentNodesStatus(fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reason))
	return &framework.FitError{Pod: pod, Diagnosis: framework.Diagnosis{
		NodeToStatus: statuses, UnschedulablePlugins: sets.New(Name), PreFilterMsg: reason,
	}}
}

// requeueQuietly leaves out the stock handler's status patch. That blocks the scheduling loop, so
// a burst of pods that only await their nodes would hold up those whose nodes have come.
func requeueQuietly(ctx context.Context, sched *scheduler.Scheduler, profile framework.Framework, info *framework.QueuedPodInfo, diagnosis framework.Diagnosis) {
	queue := sched.SchedulingQueue
	current, err := profile.SharedInformerFactory().Core().V1().Pods().Lister().Pods(info.Pod.Namespace).Get(info.Pod.Name)
	if err != nil || current.UID != info.Pod.UID || current.Spec.NodeName != "" {
		queue.Done(info.Pod.UID)
		return
	}
	info = info.DeepCopy()
	// The error is about affinity terms that the API server let through, and the filters report it.
	info.PodInfo, _ = framework.NewPodInfo(current.DeepCopy())
	info.UnschedulablePlugins, info.PendingPlugins = diagnosis.UnschedulablePlugins, diagnosis.PendingPlugins
	logger := klog.FromContext(ctx)
	if err := queue.AddUnschedulablePodIfNotPresent(logger, info, queue.SchedulingCycle()); err != nil {
		logger.Error(err, "Could not requeue a pod that awaits its node")
	}
}
