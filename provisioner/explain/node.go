package explain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/room"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spend"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/provisioning"
)

// Node explains a node, given its name or its claim's. The whole cluster is searched, since nodes go together.
func (e *Explainer) Node(ctx context.Context, name string) (*report.Node, error) {
	claim, node, err := e.resolve(name)
	if err != nil {
		return nil, err
	}
	answer := &report.Node{NodeSummary: e.summaryOf(claim, node)}
	if claim != nil {
		answer.BoughtFor = spend.BoughtForOf(claim)
	}
	if node != nil {
		answer.Devices = e.env.Cache.Devices.Usage()[node.Name]
	}
	switch {
	case claim == nil:
		answer.Cause, answer.Message = consolidate.Unmanaged, "it has no NodeClaim"
		return answer, nil
	case !claim.Spec.NodeClassRef.IsEC2NodeClass():
		ref := claim.Spec.NodeClassRef
		answer.Cause, answer.Message = consolidate.Unmanaged, fmt.Sprintf("its node class is a %s of %s, which another controller serves", ref.Kind, ref.Group)
		return answer, nil
	case node != nil:
		answer.Protections, answer.Surges = e.protections(claim, node), e.describeSurges(node)
		waits, err := e.roomWaits(ctx, func(need room.Need) bool { return need.Node == node.Name })
		if err != nil {
			return nil, err
		}
		answer.Room = waits
	}
	if counts, isStatic := e.staticCounts(e.env.Cache.PoolOf(claim)); isStatic {
		answer.Static = counts.String()
	}
	answer.Vacancy, answer.Reboots = e.disrupter.Executor().Vacancy(e.env.Cache.PoolOf(claim)), provisioner.Reboots(claim)
	if claim.DeletionTimestamp != nil {
		answer.Cause, answer.Message = consolidate.Leaving, "its NodeClaim has been deleted"+progress(claim)
		if deadline, bounded := provisioner.Deadline(claim); bounded {
			answer.DrainEndsAt = new(deadline.UTC())
		}
		return answer, nil
	}
	switch reboot := condition.Get(claim, karpv1.ConditionRebooting); {
	case provisioner.Rebooting(claim):
		stage := "drained for a reboot"
		if reboot.Reason == karpv1.ReasonRebootIssued {
			stage = "rebooted"
		}
		answer.Cause, answer.Message = consolidate.Busy, fmt.Sprintf("it is being %s: %s", stage, reboot.Message)
		return answer, nil
	case reboot != nil && reboot.Reason == karpv1.ReasonRebootFailed:
		answer.RebootFailure = reboot.Message
	}
	if provisioner.DisruptionReasonOf(claim) == workload.ReasonUndersized {
		answer.Cause, answer.Message = consolidate.Busy, "it is being cleared or replaced: "+condition.Get(claim, karpv1.ConditionDisruptionReason).Message
		return answer, nil
	}
	if life, finite := claim.Spec.ExpireAfter.Get(); finite {
		answer.ExpiresAt = new(claim.CreationTimestamp.Add(life).UTC())
	}

	savings, err := e.Savings(ctx)
	if err != nil {
		return nil, err
	}
	answer.AddSavings(savings)
	if drift := condition.Get(claim, karpv1.ConditionDrifted); condition.IsTrue(claim, karpv1.ConditionDrifted) {
		answer.Drift = drift.Reason
		if drift.Message != "" {
			answer.Drift += ": " + drift.Message
		}
		if err := e.driftBlocker(ctx, claim); err != nil {
			answer.DriftBlocker, answer.TerminateFirst = err.Error(), e.terminateFirst(ctx, claim, err)
		}
	}
	return answer, nil
}

// driftBlocker makes the checks that the disruption loop makes before it replaces a drifted node.
func (e *Explainer) driftBlocker(ctx context.Context, claim *karpv1.NodeClaim) error {
	if provisioner.Leaving(claim) {
		return nil
	}
	if err := e.disrupter.Executor().Check(karpv1.DisruptionReasonDrifted, claim); err != nil {
		return err
	}
	return provisioning.CheckMove(ctx, e.env.Cluster, e.state, karpv1.DisruptionReasonDrifted, []*karpv1.NodeClaim{claim})
}

// terminateFirst says what the gate TerminateFirstDrift does for a drifted node that the blocker keeps, if it does anything.
func (e *Explainer) terminateFirst(ctx context.Context, claim *karpv1.NodeClaim, blocker error) string {
	late, err := e.disrupter.CheckTerminatingFirst(ctx, karpv1.DisruptionReasonDrifted, claim)
	switch {
	case errors.Is(err, provisioner.ErrTerminationFreesNothing), err != nil && err.Error() == blocker.Error():
		return ""
	case err != nil:
		return "it stays too: " + err.Error()
	}
	return fmt.Sprintf("it is terminated first if %s, and %d of its pods have no room until it is replaced", late.Cause.Describe(), len(late.Stranded))
}

// progress says which step of its termination a claim is at.
func progress(claim *karpv1.NodeClaim) string {
	if condition.IsTrue(claim, karpv1.ConditionInstanceTerminating) {
		return ", and its instance is shutting down"
	}
	for _, step := range []string{karpv1.ConditionDrained, karpv1.ConditionVolumesDetached} {
		if found := condition.Get(claim, step); found != nil && !condition.IsTrue(claim, step) {
			return fmt.Sprintf(", and it is not %s yet: %s", step, found.Message)
		}
	}
	return ""
}

func (e *Explainer) describeSurges(node *corev1.Node) (all []string) {
	for _, pod := range byName(e.env.Cache.PodsOn(node.Name)) {
		if text := e.disrupter.Surge().Describe(pod); text != "" {
			all = append(all, text)
		}
	}
	return all
}

// nodeProtection returns "" unless the node's own annotation keeps it.
func nodeProtection(node *corev1.Node) string {
	if node.Annotations[karpv1.AnnotationDoNotDisrupt] != "true" {
		return ""
	}
	return fmt.Sprintf("node %s has the annotation %s", node.Name, karpv1.AnnotationDoNotDisrupt)
}

// protections lists all that would keep the node, or hold up its drain.
func (e *Explainer) protections(claim *karpv1.NodeClaim, node *corev1.Node) (all []string) {
	if text := nodeProtection(node); text != "" {
		all = append(all, text)
	}
	view := e.env.Workloads.View()
	drain := workload.Drain{Motive: workload.Saving, Began: view.Now}
	if claim.DeletionTimestamp != nil {
		drain = provisioner.DrainOf(claim, view.Now)
	}
	for _, pod := range byName(e.env.Cache.PodsOn(node.Name)) {
		errs := []error{view.Protection(pod, drain.Motive), workload.CheckTerminating([]*corev1.Pod{pod}, drain.Motive, view.Now)}
		if workload.Evictable(pod) {
			errs = append(errs, e.disrupter.Surge().CheckPDBs(pod), view.Brake(pod, drain))
		}
		for _, err := range errs {
			if err == nil {
				continue
			}
			text := err.Error()
			if blocked, is := errors.AsType[*workload.BlockedError](err); is && !blocked.Until.IsZero() {
				text += ", until " + blocked.Until.UTC().Format(time.RFC3339)
			}
			if !slices.Contains(all, text) {
				all = append(all, text)
			}
		}
	}
	return all
}
