package termination

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

const (
	// planWait bounds the wait for the pods' room to be planned, so that a drain never hangs on the
	// planner. reclaimedPlanWait is for a machine that the cloud is about to take.
	planWait          = 15 * time.Second
	reclaimedPlanWait = 2 * time.Second
	planPoll          = 50 * time.Millisecond
	// minDrain lets a binding that was under way when the node was tainted arrive and be seen.
	minDrain  = 5 * time.Second
	drainPoll = time.Second
)

// empty takes a node's pods and volumes off it. It returns zero once the instance may be terminated,
// and until then how long to wait at most.
func (c *Controller) empty(ctx context.Context, m *machine) (time.Duration, error) {
	now := time.Now()
	pods := c.env.Cache.PodsOn(m.node.Name)
	view := c.env.Workloads.View()
	step := nextStep(view, pods, m.drain)
	if m.pastDeadline(now) {
		c.endDrainAtDeadline(ctx, m, step)
		return 0, nil
	}
	if c.dead(ctx, m) {
		// Nothing is left to wait for, but a pod that is evicted is replaced at once.
		m.instanceDead = true
		_, err := c.drain(ctx, m, step, pods, now)
		return 0, err
	}
	if waited := now.Sub(m.firstSeen); m.claim != nil && waited < c.planWait(m) && slices.ContainsFunc(pods, workload.Movable) && !c.room.DrainPlanned(m.claim) {
		return max(planPoll, waited/10), nil
	}
	step.due = c.withoutUnplanned(m, view, step)
	wait, err := c.drain(ctx, m, step, pods, now)
	if wait == 0 && err == nil {
		wait, err = c.finish(ctx, m, pods, now)
	}
	if wait > 0 && !m.drain.Deadline.IsZero() {
		wait = min(wait, m.drain.Deadline.Sub(now))
	}
	return wait, err
}

// withoutUnplanned returns the pods that are due, less those that were blocked until just now and await their plan.
// No room is sought for a blocked pod, so the plan that the drain began with has left them out.
func (c *Controller) withoutUnplanned(m *machine, view *workload.View, step step) []*corev1.Pod {
	needsRoom := view.NeedsRoom(step.remaining, m.drain)
	return slices.DeleteFunc(step.due, func(pod *corev1.Pod) bool {
		if !needsRoom(pod) {
			m.withoutRoom[pod.UID] = view.Now
			return false
		}
		return m.claim != nil && view.Now.Sub(m.withoutRoom[pod.UID]) < c.planWait(m) && !c.room.PodPlanned(m.claim, pod)
	})
}

func (c *Controller) planWait(m *machine) time.Duration {
	if c.reclaimed(m) {
		return reclaimedPlanWait
	}
	if !m.drain.Deadline.IsZero() {
		// The wait comes out of the pods' time to end.
		return min(planWait, m.drain.Deadline.Sub(m.firstSeen)/10)
	}
	return planWait
}

// drain returns zero if no pod is left to wait for.
func (c *Controller) drain(ctx context.Context, m *machine, step step, pods []*corev1.Pod, now time.Time) (time.Duration, error) {
	if len(step.remaining) == 0 {
		return 0, nil
	}
	if !m.drain.Deadline.IsZero() {
		c.warn(m, "TerminationGracePeriodExpiring", "All pods will be deleted by %s", m.drain.Deadline.UTC().Format(time.RFC3339))
	}
	var errs []error
	var waits waits
	for _, pod := range step.overdue {
		errs = append(errs, c.deletePod(ctx, m, pod, now))
	}
	// A CSI driver's pod has to outlive the volumes that it unmounts.
	if attached := c.awaitedVolumes(m.node, pods); len(attached) > 0 && slices.ContainsFunc(step.due, workload.Daemon) {
		waits.blocked = append(waits.blocked, "DaemonSet pods stay until these volumes detach: "+list(attached))
		step.due = slices.DeleteFunc(step.due, workload.Daemon)
	}
	view := c.env.Workloads.View()
	var asked []*corev1.Pod
	for _, pod := range step.due {
		c.env.Events.ReportProtection(pod, now)
		if err := view.Protection(pod, m.drain.Motive); err != nil {
			waits.blocked = append(waits.blocked, err.Error())
		} else if awaited, err := c.awaitSuccessor(ctx, m, pod); err != nil {
			waits.blocked = append(waits.blocked, err.Error())
		} else if awaited != "" {
			waits.surging = append(waits.surging, awaited)
		} else if err := c.evictInTurn(ctx, m, view, pod); err != nil {
			c.await(m, pod)
			waits.addBrake(err)
		} else {
			asked = append(asked, pod)
		}
	}
	waits.blocked = append(waits.blocked, m.attempts.awaitRefusals(asked)...)
	c.report(m, waits, now)
	return drainPoll, errors.Join(errs...)
}

// waits is what a drain waits for, with a sentence for each cause.
type waits struct {
	blocked, braked, surging []string
	// failing is set if the brake holds pods because successors fail, and not only until their turn.
	failing bool
}

func (w *waits) addBrake(err error) {
	if !slices.Contains(w.braked, err.Error()) {
		w.braked = append(w.braked, err.Error())
	}
	if b, is := errors.AsType[*workload.BlockedError](err); is && (b.Lasting || b.Cause != workload.CauseUnavailable) {
		w.failing = true
	}
}

func (c *Controller) report(m *machine, w waits, now time.Time) {
	all := list(slices.Concat(w.braked, w.blocked))
	if w.failing || len(w.blocked) > 0 {
		c.warn(m, "FailedDraining", "The drain is waiting: %s", all)
	}
	switch {
	case w.failing:
		m.note(karpv1.ConditionDrained, metav1.ConditionUnknown, provisioner.ReasonAwaitingSuccessors, all)
	case len(w.blocked) > 0:
		m.note(karpv1.ConditionDrained, metav1.ConditionUnknown, provisioner.ReasonDrainBlocked, all)
	case len(w.surging) > 0:
		m.note(karpv1.ConditionDrained, metav1.ConditionUnknown, "Surging", list(w.surging))
	case now.Sub(m.tainted) >= minDrain:
		// In the first seconds of a storm, the requests are better spent on the replacements.
		m.note(karpv1.ConditionDrained, metav1.ConditionUnknown, "Draining", cmp.Or(all, "pods are being evicted"))
	}
}

// awaitSuccessor surges a pod that asks for it, unless the machine cannot wait for that.
func (c *Controller) awaitSuccessor(ctx context.Context, m *machine, pod *corev1.Pod) (awaited string, err error) {
	if c.cannotWait(m) {
		return "", nil
	}
	return c.surge.Advance(ctx, pod)
}

func (c *Controller) cannotWait(m *machine) bool { return m.instanceDead || c.reclaimed(m) }

// finish returns zero once a node that seems drained really is, and its volumes have detached.
func (c *Controller) finish(ctx context.Context, m *machine, pods []*corev1.Pod, now time.Time) (time.Duration, error) {
	if wait := m.tainted.Add(minDrain).Sub(now); wait > 0 {
		return wait, nil
	}
	if attached := c.awaitedVolumes(m.node, pods); len(attached) > 0 {
		c.env.Events.Normal(m.node, "AwaitingVolumeDetachment", "The instance stays until these volumes detach: %s", list(attached))
		m.note(karpv1.ConditionDrained, metav1.ConditionTrue, "", "")
		m.note(karpv1.ConditionVolumesDetached, metav1.ConditionUnknown, "AwaitingVolumeDetachment", list(attached))
		return instancePoll, nil
	}
	live, err := c.env.LivePodsOn(ctx, m.node.Name)
	if err != nil {
		return drainPoll, err
	}
	view := c.env.Workloads.View()
	step := nextStep(view, live, m.drain)
	if len(step.remaining) > 0 {
		return drainPoll, nil
	}
	if refusal := c.evictTogether(ctx, m, view, step.cameBack); refusal != "" {
		c.report(m, waits{blocked: []string{"successors have come back to this node, and must all go at once: " + refusal}}, now)
		return instancePoll, nil
	}
	m.note(karpv1.ConditionDrained, metav1.ConditionTrue, "", "")
	m.note(karpv1.ConditionVolumesDetached, metav1.ConditionTrue, "", "")
	return 0, nil
}

// endDrainAtDeadline ends a drain whose deadline has come. A pod that cannot be deleted does not hold it up.
func (c *Controller) endDrainAtDeadline(ctx context.Context, m *machine, step step) {
	for _, pod := range step.overdue {
		if err := c.deletePod(ctx, m, pod, time.Now()); err != nil {
			c.warn(m, "FailedDraining", "%v", err)
		}
	}
	const elapsed, message = "TerminationGracePeriodElapsed", "the node's deadline has passed"
	if len(step.remaining) > 0 {
		m.note(karpv1.ConditionDrained, metav1.ConditionFalse, elapsed, message)
	} else if len(c.awaitedVolumes(m.node, nil)) > 0 {
		m.note(karpv1.ConditionVolumesDetached, metav1.ConditionFalse, elapsed, message)
	}
}

// list joins the first few items, so that an event stays short.
func list(items []string) string {
	const maxListed = 3
	if len(items) <= maxListed {
		return strings.Join(items, "; ")
	}
	return fmt.Sprintf("%s; and %d more", strings.Join(items[:maxListed], "; "), len(items)-maxListed)
}
