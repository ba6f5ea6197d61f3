package disruption

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

const (
	// A node that has had maxReboots within rebootWindow is replaced at its next fault.
	maxReboots   = 2
	rebootWindow = 24 * time.Hour
	// issueTimeout is how long the cloud is asked for a reboot, and recoveryTimeout how long the node then has to be healthy again.
	issueTimeout    = 5 * time.Minute
	recoveryTimeout = 20 * time.Minute
	rebootPoll      = 10 * time.Second
	rebootWorkers   = 10
)

// The values of the metrics' label "result".
const (
	resultSucceeded       = "succeeded"
	resultProviderError   = "provider_error"
	resultRecoveryTimeout = "recovery_timeout"
)

// rebooter carries out the reboots that moves have requested. A reason of the condition Rebooting names each stage:
//
//	RebootRequested: drain -> store the boot ID -> ask the cloud -> RebootIssued: await a new, healthy boot -> RebootSucceeded
//	       \-> called off: the condition is removed            \______________________\-> RebootFailed
//
// Every stage is read off the claim, so a new process carries on. The node keeps the move's marks for as long as the
// condition is True, and the executor's rollback then removes them. If the node is still broken, repair replaces it.
type rebooter struct {
	executor *Executor
	env      *provisioner.Env
	// enabled is false if the gates are off. A reboot that the cloud has been asked for is then still seen to its end.
	enabled bool
	loop    *reconcile.Loop
	// evictors has an *evictor for each claim that is being drained, by name.
	evictors sync.Map
}

func newRebooter(executor *Executor, enabled bool) (*rebooter, error) {
	r := &rebooter{executor: executor, env: executor.env, enabled: enabled}
	r.loop = reconcile.NewLoop("reboot", r.sync).PruneWith(r.env.Cache.HasClaim)
	wake := func(claim *karpv1.NodeClaim) {
		if claim != nil && condition.Get(claim, karpv1.ConditionRebooting) != nil {
			r.loop.Add(claim.Name)
		}
	}
	return r, errors.Join(
		r.env.Cache.WatchClaims(func(old, claim *karpv1.NodeClaim) {
			if wake(claim); claim == nil {
				r.evictors.Delete(old.Name)
			}
		}),
		r.env.Cache.WatchNodesByClaim(func(name string) { wake(r.env.Cache.Claim(name)) }),
	)
}

// mayReboot reports whether a reboot is still worth trying: none has failed within the window, and there have not been too many.
func mayReboot(claim *karpv1.NodeClaim, now time.Time) bool {
	last := condition.Get(claim, karpv1.ConditionRebooting)
	if last != nil && last.Reason == karpv1.ReasonRebootFailed && now.Sub(last.LastTransitionTime.Time) < rebootWindow {
		return false
	}
	return provisioner.Initialized(claim) && len(recentReboots(claim, now)) < maxReboots
}

func recentReboots(claim *karpv1.NodeClaim, now time.Time) []time.Time {
	return slices.DeleteFunc(provisioner.Reboots(claim), func(at time.Time) bool { return now.Sub(at) >= rebootWindow })
}

// startReboot is start for a node that is to be rebooted. It reports false if the node's pods cannot all leave
// it without a replacement. No room is reserved for them, since the node is expected back within minutes.
func (c *Controller) startReboot(ctx context.Context, view *workload.View, move Move) (possible bool, err error) {
	claim := move.Claims[0]
	if err := c.executor.check(view, move); err != nil {
		return true, err
	}
	if move.Stranded, err = c.room.Stranded(ctx, move.Reason, claim); err != nil {
		c.executor.BackOff(claim)
		return true, err
	}
	if obstacle := c.executor.checkStranded(view, move.Reason, claim, c.env.Cache.PodsOn(claim.Status.NodeName), move.Stranded); obstacle != nil {
		c.env.Events.RemindClaimAndNode(claim, corev1.EventTypeNormal, "DisruptionBlocked", "The node is %s but is not rebooted: %v", move.Reason, obstacle)
		return false, nil
	}
	return true, c.executor.Start(ctx, move)
}

// requestReboot is the last step of a move that reboots. It hands the claim to the rebooter.
func (m *move) requestReboot(ctx context.Context, claim *karpv1.NodeClaim) error {
	env := m.executor.env
	claim, err := forgetBootID(ctx, env, claim)
	if err == nil {
		_, err = env.Writer.EditClaimStatus(ctx, claim, func(claim *karpv1.NodeClaim) {
			condition.Set(claim, karpv1.ConditionRebooting, metav1.ConditionTrue, karpv1.ReasonRebootRequested, m.Why, time.Now())
		})
	}
	if err != nil {
		return fmt.Errorf("requesting the reboot of node %s: %w", m.Claims[0].Status.NodeName, err)
	}
	m.recordEvent(karpv1.ReasonRebootRequested, "The node is drained and rebooted, because %s", m.Why)
	return nil
}

func forgetBootID(ctx context.Context, env *provisioner.Env, claim *karpv1.NodeClaim) (*karpv1.NodeClaim, error) {
	return env.Writer.EditClaim(ctx, claim, func(claim *karpv1.NodeClaim) {
		if !provisioner.Rebooting(claim) {
			delete(claim.Annotations, karpv1.AnnotationRebootPreBootID)
		}
	})
}

func (r *rebooter) sync(ctx context.Context, name string) (time.Duration, error) {
	claim := r.env.Writer.NewestClaim(r.env.Cache.Claim(name))
	if claim == nil {
		return 0, nil
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	again, err := r.advance(ctx, claim)
	return again, kube.IgnoreNotFound(err)
}

func (r *rebooter) advance(ctx context.Context, claim *karpv1.NodeClaim) (time.Duration, error) {
	if !provisioner.Rebooting(claim) {
		r.evictors.Delete(claim.Name)
		_, err := forgetBootID(ctx, r.env, claim)
		return 0, err
	}
	if claim.DeletionTimestamp != nil {
		// Something else is removing the node, so it is not to be drained as though by choice.
		_, err := r.env.Writer.EditClaimStatus(ctx, claim, func(claim *karpv1.NodeClaim) {
			condition.Remove(claim, karpv1.ConditionRebooting)
			condition.Remove(claim, karpv1.ConditionDisruptionReason)
		})
		return 0, err
	}
	node := r.env.Cache.NodeOf(claim)
	if node == nil {
		return 0, r.fail(ctx, claim, resultRecoveryTimeout, "its Node is gone")
	}
	node, err := r.env.Writer.EditNode(ctx, node, func(node *corev1.Node) {
		provisioner.AddTaint(node, karpv1.TaintRebooting)
		if !r.executor.surge.KeepsInLoadBalancers(node.Name) {
			provisioner.AddTaint(node, karpv1.TaintDisrupted)
		}
	})
	if err != nil {
		return 0, err
	}
	_, drained := claim.Annotations[karpv1.AnnotationRebootPreBootID]
	switch {
	case condition.Get(claim, karpv1.ConditionRebooting).Reason == karpv1.ReasonRebootIssued:
		return r.awaitRecovery(ctx, claim, node)
	case drained:
		return r.issue(ctx, claim, node)
	default:
		return r.drain(ctx, claim, node)
	}
}

// drain evicts the pods other than DaemonSets', which start again in place. Those that are left when the claim's
// terminationGracePeriod ends go through the reboot. Without a grace period, a drain that is held up is called off.
func (r *rebooter) drain(ctx context.Context, claim *karpv1.NodeClaim, node *corev1.Node) (time.Duration, error) {
	if cause := r.reasonToStop(node); cause != nil {
		return 0, r.callOff(ctx, claim, cause)
	}
	requested, view := condition.Get(claim, karpv1.ConditionRebooting), r.env.Workloads.View()
	stored, _ := r.evictors.LoadOrStore(claim.Name, newEvictor(r.env, claim, karpv1.DisruptionReasonUnhealthy, "it is rebooted", requested.LastTransitionTime.Time))
	e := stored.(*evictor)
	pods := awaitedByReboot(view, r.env.Cache.PodsOn(node.Name), e.drain)
	if len(pods) == 0 {
		live, err := r.env.LivePodsOn(ctx, node.Name)
		if err != nil {
			return 0, err
		}
		pods = awaitedByReboot(view, live, e.drain)
	}
	grace, bounded := claim.Spec.TerminationGracePeriod.Get()
	waited := view.Now.Sub(e.drain.Began)
	if len(pods) == 0 || bounded && waited >= grace {
		return evictionPoll, r.storeBootID(ctx, claim, node)
	}
	var obstacle error
	for _, pod := range pods {
		if pod.DeletionTimestamp == nil && !e.evicted.Has(pod.UID) {
			if err := r.evict(ctx, e, view, pod); err != nil {
				obstacle = err
			}
		}
	}
	if obstacle != nil && !bounded && waited >= moveTimeout {
		return 0, r.callOff(ctx, claim, fmt.Errorf("after %s, not all pods are evicted: %w", moveTimeout, obstacle))
	}
	return evictionPoll, nil
}

// evict says why the pod stays, if it does.
func (r *rebooter) evict(ctx context.Context, e *evictor, view *workload.View, pod *corev1.Pod) error {
	if err := view.Protection(pod, e.drain.Motive); err != nil {
		return err
	}
	if awaited, err := r.executor.surge.Advance(ctx, pod); err != nil {
		return err
	} else if awaited != "" {
		return errors.New(awaited)
	}
	if err := e.evict(ctx, view, pod); err != nil || e.evicted.Has(pod.UID) {
		return err
	}
	return e.waitsFor
}

func awaitedByReboot(view *workload.View, pods []*corev1.Pod, drain workload.Drain) []*corev1.Pod {
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		return !workload.Evictable(pod) || workload.PerNode(pod) || view.CameBack(pod, drain) || pod.DeletionTimestamp != nil && !workload.Ending(pod, view.Now)
	})
	slices.SortFunc(pods, compare.Objects)
	return pods
}

func (r *rebooter) reasonToStop(node *corev1.Node) error {
	switch {
	case !r.enabled:
		return errors.New("repair by reboot is turned off")
	case node.Annotations[karpv1.AnnotationDoNotRepair] == "true":
		return fmt.Errorf("it has the annotation %s", karpv1.AnnotationDoNotRepair)
	case faultOf(node, r.env.Cloud.RepairPolicies()) == nil:
		return errors.New("the node has recovered")
	}
	return nil
}

// storeBootID comes before the call to the cloud, so that a new process can tell whether the node has booted since.
func (r *rebooter) storeBootID(ctx context.Context, claim *karpv1.NodeClaim, node *corev1.Node) error {
	var times []string
	for _, at := range append(recentReboots(claim, time.Now()), time.Now()) {
		times = append(times, at.UTC().Format(time.RFC3339))
	}
	_, err := r.env.Writer.EditClaim(ctx, claim, func(claim *karpv1.NodeClaim) {
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, karpv1.AnnotationRebootPreBootID, node.Status.NodeInfo.BootID)
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, provisioner.AnnotationReboots, strings.Join(times, ","))
	})
	return err
}

// issue may ask twice if a process dies after the call. The node is drained by then, so that does no harm.
func (r *rebooter) issue(ctx context.Context, claim *karpv1.NodeClaim, node *corev1.Node) (time.Duration, error) {
	if !hasBootedAgain(claim, node) {
		err := r.env.Cloud.Reboot(ctx, claim.Status.ProviderID)
		final := errors.Is(err, cloud.ErrRebootRefused) || errors.Is(err, cloud.ErrInstanceNotFound)
		if final || err != nil && time.Since(issuedAt(claim)) >= issueTimeout {
			return 0, r.fail(ctx, claim, resultProviderError, err.Error())
		} else if err != nil {
			r.env.Events.Remind(claim, corev1.EventTypeWarning, "RebootDelayed", "The instance could not be rebooted, and that is tried again: %v", err)
			return rebootPoll, nil
		}
	}
	_, err := r.env.Writer.EditClaimStatus(ctx, claim, func(claim *karpv1.NodeClaim) {
		if provisioner.Rebooting(claim) {
			why := condition.Get(claim, karpv1.ConditionRebooting).Message
			condition.Set(claim, karpv1.ConditionRebooting, metav1.ConditionTrue, karpv1.ReasonRebootIssued, why, time.Now())
		}
	})
	return rebootPoll, err
}

// awaitRecovery keeps pods off the node until its fault has cleared. A new boot alone does not show that it is mended.
func (r *rebooter) awaitRecovery(ctx context.Context, claim *karpv1.NodeClaim, node *corev1.Node) (time.Duration, error) {
	awaited := "it has not booted again"
	if hasBootedAgain(claim, node) {
		r.env.Events.Remind(claim, corev1.EventTypeNormal, "RebootObserved", "The node has booted again")
		fault := faultOf(node, r.env.Cloud.RepairPolicies())
		switch {
		case fault != nil:
			awaited = fault.String()
		case !provisioner.NodeReady(node):
			awaited = "it is not Ready"
		default:
			return 0, r.succeed(ctx, claim)
		}
	}
	if time.Since(issuedAt(claim)) >= recoveryTimeout {
		return 0, r.fail(ctx, claim, resultRecoveryTimeout, fmt.Sprintf("after %s, %s", recoveryTimeout, awaited))
	}
	return rebootPoll, nil
}

func hasBootedAgain(claim *karpv1.NodeClaim, node *corev1.Node) bool {
	return node.Status.NodeInfo.BootID != claim.Annotations[karpv1.AnnotationRebootPreBootID]
}

// issuedAt is when the cloud was first asked. Of a reboot that Karpenter began, only the time of the request is known.
func issuedAt(claim *karpv1.NodeClaim) time.Time {
	at := condition.Get(claim, karpv1.ConditionRebooting).LastTransitionTime.Time
	for _, reboot := range provisioner.Reboots(claim) {
		at = latest(at, reboot)
	}
	return at
}

func (r *rebooter) succeed(ctx context.Context, claim *karpv1.NodeClaim) error {
	if err := r.finish(ctx, claim, resultSucceeded, karpv1.ReasonRebootSucceeded, "the node has booted again and is healthy"); err != nil {
		return err
	}
	meter.RebootRecovery.WithLabelValues().Observe(time.Since(issuedAt(claim)).Seconds())
	r.env.Events.OnClaimAndNode(claim, corev1.EventTypeNormal, karpv1.ReasonRebootSucceeded, "The node has booted again and is healthy")
	return nil
}

func (r *rebooter) fail(ctx context.Context, claim *karpv1.NodeClaim, result, cause string) error {
	if err := r.finish(ctx, claim, result, karpv1.ReasonRebootFailed, cause); err != nil {
		return err
	}
	r.env.Events.OnClaimAndNode(claim, corev1.EventTypeWarning, karpv1.ReasonRebootFailed, "The reboot has failed, so the node is to be replaced: %s", cause)
	return nil
}

func (r *rebooter) finish(ctx context.Context, claim *karpv1.NodeClaim, result, reason, message string) error {
	took := time.Since(condition.Get(claim, karpv1.ConditionRebooting).LastTransitionTime.Time)
	if _, err := r.env.Writer.EditClaimStatus(ctx, claim, func(claim *karpv1.NodeClaim) {
		condition.SetFalse(claim, karpv1.ConditionRebooting, reason, message, time.Now())
	}); err != nil {
		return err
	}
	meter.Reboots.WithLabelValues(result).Inc()
	meter.RebootDuration.WithLabelValues(result).Observe(took.Seconds())
	return nil
}

// callOff ends a reboot that the cloud has not been asked for.
func (r *rebooter) callOff(ctx context.Context, claim *karpv1.NodeClaim, cause error) error {
	r.executor.BackOff(claim)
	if _, err := r.env.Writer.EditClaimStatus(ctx, claim, func(claim *karpv1.NodeClaim) { condition.Remove(claim, karpv1.ConditionRebooting) }); err != nil {
		return err
	}
	r.evictors.Delete(claim.Name)
	meter.Abandoned.WithLabelValues(decisionReboot, reasonLabel(karpv1.DisruptionReasonUnhealthy), "").Inc()
	r.env.Events.OnClaimAndNode(claim, corev1.EventTypeNormal, "DisruptionBlocked", "The node is not rebooted after all: %v", cause)
	return nil
}
