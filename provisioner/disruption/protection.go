package disruption

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/surge"
)

// checkProtection names the annotation of the node or of a pod, or the pod's work, that keeps the node, if one does.
func (e *Executor) checkProtection(view *workload.View, reason karpv1.DisruptionReason, claim *karpv1.NodeClaim, node *corev1.Node, pods []*corev1.Pod) error {
	veto := karpv1.AnnotationDoNotDisrupt
	if reason == karpv1.DisruptionReasonUnhealthy {
		veto = karpv1.AnnotationDoNotRepair
	}
	if node.Annotations[veto] == "true" {
		return fmt.Errorf("node %s has the annotation %s", node.Name, veto)
	}
	if errs := claim.Unread.Errors(); len(errs) > 0 {
		return fmt.Errorf("NodeClaim %s: %w", claim.Name, errs[0])
	}
	if ignoresPodProtection(reason, claim) {
		return nil
	}
	slices.SortFunc(pods, compare.Objects)
	for _, pod := range pods {
		e.env.Events.ReportProtection(pod, view.Now)
		if err := view.Protection(pod, workload.MotiveOf(reason)); err != nil {
			return err
		}
	}
	motive := workload.MotiveOf(reason)
	if !motive.Optional() {
		return nil
	}
	return view.CheckTolerant(slices.DeleteFunc(slices.Clone(pods), e.room.Schedules), motive)
}

// checkAvailability returns a *workload.BlockedError if a PodDisruptionBudget or the brake keeps one of the pods just now,
// or one is slow to end.
func (e *Executor) checkAvailability(view *workload.View, reason karpv1.DisruptionReason, claim *karpv1.NodeClaim, pods []*corev1.Pod) error {
	slices.SortFunc(pods, compare.Objects)
	var evicted []*corev1.Pod
	var pdbErr error
	motive := workload.MotiveOf(reason)
	mayFix := motive == workload.Renewal && view.HasFailingSuccessor(pods)
	for _, pod := range pods {
		if !workload.Evictable(pod) {
			continue
		}
		// A surge takes no replica away, so only the stop for all workloads holds it up.
		if workload.Stopped(view.Failing) != "" || !e.surge.WouldSurge(pod) {
			evicted = append(evicted, pod)
		}
		// A budget that our own evictions have spent is waited for, even with a grace period, unless the
		// move may fix the successors that keep it spent.
		heeded := !ignoresPodProtection(reason, claim)
		if view.Recovering(pod) {
			heeded = !mayFix
		}
		if heeded && pdbErr == nil {
			pdbErr = e.surge.CheckPDBs(pod)
		}
	}
	if _, inBackoff := errors.AsType[*surge.BackoffError](pdbErr); inBackoff {
		return fmt.Errorf("%w: %w", ErrBusy, pdbErr)
	}
	return cmp.Or(workload.CheckTerminating(pods, motive, view.Now), pdbErr, view.BrakeNode(evicted, motive))
}

// ignoresPodProtection takes a grace period as its owner's consent that a node which has to go will, in the end, go.
func ignoresPodProtection(reason karpv1.DisruptionReason, claim *karpv1.NodeClaim) bool {
	_, bounded := claim.Spec.TerminationGracePeriod.Get()
	return bounded && provisioner.UsesGracePeriod(reason)
}

func toSaveMoney(reason karpv1.DisruptionReason) bool {
	return workload.MotiveOf(reason) == workload.Saving
}
