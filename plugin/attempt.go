package plugin

import (
	"context"
	"errors"
	"slices"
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
)

// These end up in a pod's PodScheduled condition.
const (
	reasonNotServed   = "another scheduler holds the lease for this scheduler name"
	reasonAwaitsNode  = "waiting for the node that was planned for the pod"
	reasonBuysFirst   = "preemption: not while a node can be bought"
	reasonNodeLeaving = "node(s) are being removed"
	reasonStarting    = "node(s) were not initialized yet"
	reasonHeld        = "node(s) held their room for other pods"
	reasonVolumes     = "node(s) held their volume attachments"
	reasonTainted     = "node(s) had untolerated taint(s)"
	reasonSide        = "node(s) were on the wrong side of the pod's spot share"
	reasonDenied      = "node(s) had a binding of such a pod denied by admission"
	reasonApart       = "node(s) awaited pods that must be kept apart from this one"
)

var errTakesNoArgs = errors.New("this plugin takes no args: it is configured by flags")

// attempt is one search for a pod's node. It does not change while filters run.
type attempt struct {
	slot.Route
	board *slot.Board
	// slotsOnly is set while only the route's nodes are tried.
	slotsOnly bool
	// side is the one that the pod's spot share lacks, and sideOnly is set while no other will do.
	side     spotshare.Side
	sideOnly bool
	// judgesTaints is set if the profile runs both our filter and the stock one for taints.
	judgesTaints bool
	// pod is worked out by PreFilter.
	pod *candidate
	// tolerant is set by PostFilter, for as long as Filter stands in for that stock filter.
	tolerant *corev1.Pod
}

const attemptKey fwk.StateKey = Name

func (a *attempt) Clone() fwk.StateData { return a }

func attemptOf(state fwk.CycleState) *attempt {
	data, err := state.Read(attemptKey)
	if err != nil {
		return nil
	}
	return data.(*attempt)
}

// Attach puts the plugin to work. Three things lie beyond the extension points, so it wraps the
// scheduler's own steps: trying the slots before all other nodes, overlooking our taints in every
// filter, and hearing of pods on a cluster without nodes, where PostFilter is not called.
func (p *Plugin) Attach(sched *scheduler.Scheduler, ledger *slot.Ledger) {
	registerMetrics()
	p.ledger = ledger
	search, fail := sched.SchedulePod, sched.FailureHandler
	judgesTaints := map[string]bool{}
	for name, profile := range sched.Profiles {
		filters := profile.ListPlugins().Filter.Enabled
		judgesTaints[name] = lists(filters, names.TaintToleration) && lists(filters, Name)
	}

	sched.SchedulePod = func(ctx context.Context, profile framework.Framework, state fwk.CycleState, info *framework.QueuedPodInfo) (scheduler.ScheduleResult, error) {
		if !ledger.Serves(info.Pod.Spec.SchedulerName) {
			return scheduler.ScheduleResult{}, refuse(state, info.Pod, reasonNotServed)
		}
		if err := spotshare.Check(info.Pod); err != nil && info.Attempts == 1 {
			profile.EventRecorder().WithLogger(klog.FromContext(ctx)).Eventf(info.Pod, nil, corev1.EventTypeWarning, "InvalidSpotPercent", "Scheduling", "The pod has no spot share: %v", err)
		}
		route, board := ledger.Route(info.Pod), ledger.Board()
		tolerant := &framework.QueuedPodInfo{PodInfo: &framework.PodInfo{Pod: slot.Overlooking(info.Pod)}, PodSignature: info.PodSignature}
		if len(route.Nodes) > 0 {
			state.Write(attemptKey, &attempt{Route: route, board: board, slotsOnly: true})
			result, err := search(ctx, profile, state, tolerant)
			if err == nil {
				// Before the cache shows the slot taken, lest the group seem to be a place short.
				ledger.Assume(info.Pod, true)
			}
			p.reportRefusals(info.Pod, route.Nodes, err)
			if _, noFit := errors.AsType[*framework.FitError](err); !noFit || route.Only {
				return result, err
			}
		} else if route.Only {
			return scheduler.ScheduleResult{}, refuse(state, info.Pod, reasonAwaitsNode)
		}
		side, sideOnly := ledger.Side(info.Pod, p.sideOf)
		state.Write(attemptKey, &attempt{Route: route, board: board, side: side, sideOnly: sideOnly, judgesTaints: judgesTaints[profile.ProfileName()]})
		result, err := search(ctx, profile, state, tolerant)
		p.reportRefusals(info.Pod, nil, err)
		return result, err
	}

	sched.FailureHandler = func(ctx context.Context, profile framework.Framework, info *framework.QueuedPodInfo, status *fwk.Status, nominating *fwk.NominatingInfo, start time.Time) {
		fit, noFit := errors.AsType[*framework.FitError](status.AsError())
		served := ledger.Serves(info.Pod.Spec.SchedulerName)
		if served {
			var denial string
			if err := status.AsError(); !noFit && slot.IsDenial(err) {
				denial = err.Error()
			}
			ledger.Rejected(info.Pod, slot.Rejection{
				Denial:     denial,
				NoRoom:     status.IsRejected(),
				TurnedAway: noFit && fit.Diagnosis.UnschedulablePlugins.Has(Name),
				Nominated:  nominating.Mode() == fwk.ModeOverride && nominating.NominatedNodeName != "",
			})
		}
		if noFit && (!served || ledger.Route(info.Pod).Only) {
			schedulermetrics.PodUnschedulable(profile.ProfileName(), schedulermetrics.SinceInSeconds(start))
			requeueQuietly(ctx, sched, profile, info, fit.Diagnosis)
			return
		}
		fail(ctx, profile, info, status, nominating, start)
	}
}

func (p *Plugin) sideOf(nodeName string) spotshare.Side {
	node, err := p.nodes.Get(nodeName)
	if err != nil {
		return ""
	}
	return spotshare.SideOf(node)
}

func lists(plugins []config.Plugin, name string) bool {
	return slices.ContainsFunc(plugins, func(p config.Plugin) bool { return p.Name == name })
}

// overlookInPreemption has Filter judge taints in place of the stock filter. Preemption reads the
// pod afresh, without the tolerations that we add, and would find no node with one of our taints.
func (a *attempt) overlookInPreemption(state fwk.CycleState, pod *corev1.Pod) {
	if a == nil || !a.judgesTaints {
		return
	}
	a.tolerant = slot.Overlooking(pod)
	state.SetSkipFilterPlugins(state.GetSkipFilterPlugins().Clone().Delete(Name).Insert(names.TaintToleration))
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
