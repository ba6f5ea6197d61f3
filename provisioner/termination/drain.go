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
)

const (
	// planWait bounds the wait for the pods' room to be planned, so that a drain never hangs on the
	// planner. hurriedPlanWait is for a machine that the cloud is about to take.
	planWait        = 15 * time.Second
	hurriedPlanWait = 2 * time.Second
	planPoll        = 50 * time.Millisecond
	// shortestDrain lets a binding that was under way when the node was tainted arrive and be seen.
	shortestDrain = 5 * time.Second
	// stuckAfter is how long past its deletion time a pod is waited for. Its kubelet is then taken to be dead.
	stuckAfter = time.Minute
	drainPoll  = time.Second
	// defaultPodGrace is what the API server gives a pod that names no grace period.
	defaultPodGrace = corev1.DefaultTerminationGracePeriodSeconds * time.Second
)

// empty takes a node's pods and volumes off it. It returns zero once the instance may be terminated,
// and until then how long to wait at most.
func (c *Controller) empty(ctx context.Context, m *machine) (time.Duration, error) {
	now := time.Now()
	pods := c.env.PodsOn(m.node.Name)
	step := nextStep(pods, m.deadline, now)
	if m.pastDeadline(now) {
		c.overrule(ctx, m, step)
		return 0, nil
	}
	if c.dead(ctx, m) {
		// Nothing is left to wait for, but a pod that is evicted is replaced at once.
		m.doomed = true
		_, err := c.drain(ctx, m, step, pods, now)
		return 0, err
	}
	if waited := now.Sub(m.firstSeen); m.claim != nil && waited < c.planWait(m) && slices.ContainsFunc(pods, workload.Movable) && !c.room.Planned(m.claim) {
		return max(planPoll, waited/10), nil
	}
	wait, err := c.drain(ctx, m, step, pods, now)
	if wait == 0 && err == nil {
		wait, err = c.finish(ctx, m, pods, now)
	}
	if wait > 0 && !m.deadline.IsZero() {
		wait = min(wait, m.deadline.Sub(now))
	}
	return wait, err
}

func (c *Controller) planWait(m *machine) time.Duration {
	if c.reclaimed(m) {
		return hurriedPlanWait
	}
	if !m.deadline.IsZero() {
		// The wait comes out of the pods' time to end.
		return min(planWait, m.deadline.Sub(m.firstSeen)/10)
	}
	return planWait
}

// drain returns zero if no pod is left to wait for.
func (c *Controller) drain(ctx context.Context, m *machine, step step, pods []*corev1.Pod, now time.Time) (time.Duration, error) {
	if len(step.remaining) == 0 {
		return 0, nil
	}
	if !m.deadline.IsZero() {
		c.warn(m, "TerminationGracePeriodExpiring", "All pods will be deleted by %s", m.deadline.UTC().Format(time.RFC3339))
	}
	var errs []error
	var blockers, surging []string
	for _, pod := range step.overdue {
		errs = append(errs, c.deletePod(ctx, m, pod, now))
	}
	// A CSI driver's pod has to outlive the volumes that it unmounts.
	if attached := c.awaitedVolumes(m.node, pods); len(attached) > 0 && slices.ContainsFunc(step.due, workload.Daemon) {
		blockers, step.due = append(blockers, "DaemonSet pods stay until these volumes detach: "+list(attached)), nil
	}
	for _, pod := range step.due {
		if c.env.Protected(pod, now) {
			blockers = append(blockers, fmt.Sprintf("pod %s/%s has the annotation %s", pod.Namespace, pod.Name, karpv1.AnnotationDoNotDisrupt))
		} else if awaited, err := c.awaitSuccessor(ctx, m, pod); err != nil {
			blockers = append(blockers, err.Error())
		} else if awaited != "" {
			surging = append(surging, awaited)
		} else if refusal := c.evict(ctx, m, pod, now); refusal != "" {
			blockers = append(blockers, refusal)
		}
	}
	switch {
	case len(blockers) > 0:
		c.warn(m, "FailedDraining", "The drain is waiting: %s", list(blockers))
		m.note(karpv1.ConditionDrained, metav1.ConditionUnknown, "DrainBlocked", list(blockers))
	case len(surging) > 0:
		m.note(karpv1.ConditionDrained, metav1.ConditionUnknown, "Surging", list(surging))
	case now.Sub(m.tainted) >= shortestDrain:
		// In the first seconds of a storm, the requests are better spent on the replacements.
		m.note(karpv1.ConditionDrained, metav1.ConditionUnknown, "Draining", "pods are being evicted")
	}
	return drainPoll, errors.Join(errs...)
}

// awaitSuccessor surges a pod that asks for it, unless the machine cannot wait for that.
func (c *Controller) awaitSuccessor(ctx context.Context, m *machine, pod *corev1.Pod) (awaited string, err error) {
	if c.cannotWait(m) {
		return "", nil
	}
	return c.surge.Advance(ctx, pod)
}

func (c *Controller) cannotWait(m *machine) bool { return m.doomed || c.reclaimed(m) }

// finish returns zero once a node that seems drained really is, and its volumes have detached.
func (c *Controller) finish(ctx context.Context, m *machine, pods []*corev1.Pod, now time.Time) (time.Duration, error) {
	if wait := m.tainted.Add(shortestDrain).Sub(now); wait > 0 {
		return wait, nil
	}
	if attached := c.awaitedVolumes(m.node, pods); len(attached) > 0 {
		c.env.Events.Normal(m.node, "AwaitingVolumeDetachment", "The instance stays until these volumes detach: %s", list(attached))
		m.note(karpv1.ConditionDrained, metav1.ConditionTrue, "", "")
		m.note(karpv1.ConditionVolumesDetached, metav1.ConditionUnknown, "AwaitingVolumeDetachment", list(attached))
		return instancePoll, nil
	}
	live, err := c.env.LivePodsOn(ctx, m.node.Name)
	if err != nil || len(nextStep(live, m.deadline, now).remaining) > 0 {
		return drainPoll, err
	}
	m.note(karpv1.ConditionDrained, metav1.ConditionTrue, "", "")
	m.note(karpv1.ConditionVolumesDetached, metav1.ConditionTrue, "", "")
	return 0, nil
}

// overrule ends a drain whose deadline has come. A pod that cannot be deleted does not hold it up.
func (c *Controller) overrule(ctx context.Context, m *machine, step step) {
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

// step is what a drain has to do at one moment.
type step struct {
	// remaining are all the pods that the drain waits for.
	remaining []*corev1.Pod
	// due are those whose turn it is to be evicted.
	due []*corev1.Pod
	// overdue are those that must be deleted now to have their grace period before the deadline.
	overdue []*corev1.Pod
}

func nextStep(pods []*corev1.Pod, deadline, now time.Time) step {
	var s step
	for _, pod := range pods {
		stuck := pod.DeletionTimestamp != nil && now.Sub(pod.DeletionTimestamp.Time) > stuckAfter
		// Protected work is waited for even if it would never be evicted.
		protected := workload.Movable(pod) && workload.ProtectionOf(pod, now).Active
		if !stuck && (workload.Evictable(pod) || protected) {
			s.remaining = append(s.remaining, pod)
		}
	}
	slices.SortFunc(s.remaining, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(group(a), group(b)), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	for _, pod := range s.remaining {
		switch {
		case pod.DeletionTimestamp != nil:
		case !deadline.IsZero() && !now.Before(deadline.Add(-podGrace(pod))):
			s.overdue = append(s.overdue, pod)
		case group(pod) == group(s.remaining[0]):
			s.due = append(s.due, pod)
		}
	}
	return s
}

// group orders a drain: ordinary pods, DaemonSet pods, critical pods, critical DaemonSet pods.
func group(pod *corev1.Pod) int {
	group := 0
	if workload.Daemon(pod) {
		group++
	}
	if class := pod.Spec.PriorityClassName; class == "system-cluster-critical" || class == "system-node-critical" {
		group += 2
	}
	return group
}

func podGrace(pod *corev1.Pod) time.Duration {
	const longest = 100 * 365 * 24 * 60 * 60 // seconds; keeps the product below from overflowing
	if seconds := pod.Spec.TerminationGracePeriodSeconds; seconds != nil {
		return time.Duration(min(*seconds, longest)) * time.Second
	}
	return defaultPodGrace
}

// list joins the first few items, so that an event stays short.
func list(items []string) string {
	const most = 3
	if len(items) <= most {
		return strings.Join(items, "; ")
	}
	return fmt.Sprintf("%s; and %d more", strings.Join(items[:most], "; "), len(items)-most)
}
