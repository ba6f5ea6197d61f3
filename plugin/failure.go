package plugin

import (
	"context"
	"errors"
	"time"

	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	schedulermetrics "k8s.io/kubernetes/pkg/scheduler/metrics"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

// wrapFailureHandler reports how each failed attempt ended, which no plugin is told: what preemption
// found, and why a binding failed.
//
// It also hands over the unschedulable pods that PostFilter has not. Those are the pods that tried
// preemption first, and those for which the scheduler does not call our PostFilter:
//   - any pod, while the cluster has no nodes;
//   - the members of a gang;
//   - a pod that was rejected at Reserve, Permit or PreBind, or before any search (see rejectUnsearched);
//   - a pod for which an earlier PostFilter plugin, such as DynamicResources, gave a final answer.
func (p *Plugin) wrapFailureHandler(sched *scheduler.Scheduler) {
	stock := sched.FailureHandler
	sched.FailureHandler = func(ctx context.Context, profile framework.Framework, info *framework.QueuedPodInfo, status *fwk.Status, nominating *fwk.NominatingInfo, start time.Time) {
		pod := info.Pod
		// A pod that another scheduler serves for now can only wait, and its status is not ours to write.
		onlyWaits := true
		if p.pending.Serves(pod.Spec.SchedulerName) {
			p.pending.Rejected(pod, rejectionOf(status, nominating))
			route := p.pending.AssignRoute(pod)
			// A gang's member is tried only once its room is ready. The stock handler has to remove the nomination
			// that it was given while it waited at Permit.
			onlyWaits = (route.AwaitsNode || route.Parked) && cluster.GangOf(pod).IsZero()
			if pod.Status.NominatedNodeName != "" && !p.pending.Nominations.Stands(pod) {
				// Have the stock handler remove a nomination that has come to nothing.
				onlyWaits, nominating = false, &fwk.NominatingInfo{NominatingMode: fwk.ModeOverride}
			}
		}
		if fit, noFit := errors.AsType[*framework.FitError](status.AsError()); noFit && onlyWaits {
			schedulermetrics.PodUnschedulable(profile.ProfileName(), schedulermetrics.SinceInSeconds(start))
			requeueWithoutStatusUpdate(ctx, sched, profile, info, fit.Diagnosis)
			return
		}
		stock(ctx, profile, info, status, nominating, start)
	}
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

// requeueWithoutStatusUpdate puts a pod back in the queue, as the stock handler does, but writes no status
// or event. The status patch blocks the scheduling loop, so a burst of pods that only await their
// nodes would hold up those whose nodes have come.
func requeueWithoutStatusUpdate(ctx context.Context, sched *scheduler.Scheduler, profile framework.Framework, info *framework.QueuedPodInfo, diagnosis framework.Diagnosis) {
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
