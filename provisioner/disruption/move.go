package disruption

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
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

const (
	// moveTimeout is how long a move waits, not counting the time that its replacements take to initialise.
	moveTimeout = 10 * time.Minute
	// stepTimeout bounds each of the steps that only talk to the API server.
	stepTimeout = time.Minute
	movePoll    = 100 * time.Millisecond
	// budgetPoll is longer, because a look at the budgets takes in every node of the pool.
	budgetPoll = time.Second
	// taintPropagation lets other schedulers see the taint, and bindings that they made before it arrive.
	taintPropagation = time.Second
	// maxBudgetWaitToSave is how long a move that is only to save money waits for a spent budget of either
	// kind, which another node's drain often holds for a moment. Other moves wait to their timeout.
	maxBudgetWaitToSave = 2 * time.Minute
)

// decisionReboot is the value of the metrics' label "decision" for a reboot.
const decisionReboot = "reboot"

// move is a Move under way.
type move struct {
	Move
	id       string
	executor *Executor
	// expected are the movable pods that the replacement has room for.
	expected sets.Set[types.UID]
	tainted  time.Time
	// closed are the claims whose node the cache has shown with the taint.
	closed sets.Set[types.UID]
	// awaited is what the move last waited for, and spentSince when it first waited for a budget.
	awaited    string
	spentSince time.Time
	nextCheck  time.Time
	// deadline is when the move stops waiting.
	deadline time.Time
	// surged are the pods whose successors the move has asked for.
	surged      map[types.UID]*corev1.Pod
	surgesBegan time.Time
	// replans counts the times that room has been found anew.
	replans int
	// buys is whether any of the destinations is new.
	buys bool
	// destinations are the claims that the pods move to. Writing it needs the executor's lock.
	destinations []string
	// accepted is set once the destinations are known to take the pods.
	accepted bool
	// committed is set once a claim may have been deleted, or a pod evicted: from then on the replacements are needed.
	committed bool
}

func (m *move) begin(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	for _, claim := range m.Claims {
		if err := m.mark(ctx, claim); err != nil {
			return err
		}
	}
	m.tainted = time.Now()
	if m.Replacement == nil {
		return nil
	}
	destinations, err := m.Replacement.Reserve(ctx, m.annotations())
	m.setDestinations(destinations)
	if err != nil {
		return fmt.Errorf("reserving room for the pods: %w", err)
	}
	m.buys = m.inherits || slices.ContainsFunc(destinations, func(name string) bool {
		claim := m.executor.env.Cache.Claim(name)
		return claim == nil || claim.Annotations[cluster.AnnotationMove] == m.id
	})
	if len(destinations) > 0 {
		which := "its pods"
		if m.nodeStays() {
			which = fmt.Sprintf("%d of its pods", len(m.Only))
		}
		m.recordEvent("DisruptionLaunching", "The node is %s; %s will move to %s", m.Reason, which, strings.Join(destinations[:min(len(destinations), 5)], ", "))
	}
	return nil
}

// annotations are those of the claims that are created for the move.
func (m *move) annotations() map[string]string {
	return map[string]string{cluster.AnnotationMove: m.id}
}

func (m *move) setDestinations(names []string) {
	m.executor.mu.Lock()
	m.destinations = slices.Compact(slices.Sorted(slices.Values(names)))
	m.executor.mu.Unlock()
	m.executor.inherited.markUsed(names)
}

func (m *move) mark(ctx context.Context, claim *karpv1.NodeClaim) error {
	env := m.executor.env
	node := env.Cache.NodeOf(claim)
	if node == nil {
		return fmt.Errorf("the node of NodeClaim %s is gone", claim.Name)
	}
	if m.Replacement != nil || m.Late != nil {
		for _, pod := range env.Cache.PodsOn(node.Name) {
			m.expected.Insert(pod.UID)
		}
	}
	if _, err := env.Writer.EditClaimStatus(ctx, claim, func(claim *karpv1.NodeClaim) {
		condition.Set(claim, karpv1.ConditionDisruptionReason, metav1.ConditionTrue, string(m.Reason), m.Why, time.Now())
	}); err != nil {
		return fmt.Errorf("marking NodeClaim %s: %w", claim.Name, err)
	}
	taint := karpv1.TaintDisrupted
	if m.nodeStays() || m.executor.surge.KeepsInLoadBalancers(node.Name) {
		taint = cluster.TaintSurging
	}
	if _, err := env.Writer.EditNode(ctx, node, func(node *corev1.Node) { provisioner.AddTaint(node, taint) }); err != nil {
		return fmt.Errorf("tainting Node %s: %w", node.Name, err)
	}
	return nil
}

func (m *move) run(ctx context.Context) {
	failure := reconcile.Safely(func() error { return m.complete(ctx) })
	if failure != nil && ctx.Err() == nil {
		meter.Abandoned.WithLabelValues(m.labels()...).Inc()
	}
	m.end(ctx, failure)
	if m.Done == nil {
		return
	}
	if err := reconcile.Safely(func() error { m.Done(failure); return nil }); err != nil {
		klog.FromContext(ctx).Error(err, "Could not report the end of a disruption")
	}
}

// labels are the move's decision, reason and consolidation_type.
func (m *move) labels() []string {
	decision, kind := "delete", ""
	switch {
	case m.nodeStays():
		decision = "evict"
	case m.Reboot:
		decision = decisionReboot
	case m.Late != nil:
		decision = "terminate-first"
	case m.buys:
		decision = "replace"
	}
	switch {
	case m.Reason == karpv1.DisruptionReasonEmpty:
		kind = "empty"
	case m.Reason == karpv1.DisruptionReasonUnderutilized && len(m.Claims) == 1:
		kind = "single"
	case m.Reason == karpv1.DisruptionReasonUnderutilized:
		kind = "multi"
	}
	return []string{decision, reasonLabel(m.Reason), kind}
}

func (m *move) complete(ctx context.Context) error {
	began := time.Now()
	m.closed, m.surged, m.deadline = sets.New[types.UID](), map[types.UID]*corev1.Pod{}, began.Add(moveTimeout)
	err := wait.PollUntilContextCancel(ctx, movePoll, false, func(ctx context.Context) (bool, error) {
		if !time.Now().Before(m.deadline) {
			return false, fmt.Errorf("after %s, %s", m.deadline.Sub(began).Round(time.Second), m.awaited)
		}
		ctx, cancel := context.WithTimeout(ctx, stepTimeout)
		defer cancel()
		return m.ready(ctx)
	})
	if err != nil {
		return err
	}
	if err := m.commit(ctx); err != nil || !m.nodeStays() {
		return err
	}
	return m.evictPods(ctx)
}

// podsOf returns the pods of a claim's node that the move concerns.
func (m *move) podsOf(claim *karpv1.NodeClaim) []*corev1.Pod {
	return onlyThese(m.executor.env.Cache.PodsOn(claim.Status.NodeName), m.Only)
}

// ready reports whether the claims can be deleted. An error means that waiting is of no use.
func (m *move) ready(ctx context.Context) (bool, error) {
	claims := m.remaining()
	if err := m.clearReasonOfDeleted(ctx); err != nil {
		return false, err
	}
	if len(claims) == 0 {
		// Something else is removing the nodes, and their pods need the replacements all the same.
		return true, nil
	}
	closed, sourcesErr := m.sourcesClosed(claims)
	// These come first, because destinationsOpen may buy nodes.
	if err := cmp.Or(m.failedSurge(), sourcesErr); err != nil {
		return false, err
	}
	if open, err := m.destinationsOpen(ctx, claims); err != nil || !closed || !open || time.Now().Before(m.nextCheck) {
		return false, err
	}
	err := m.lastCheck(ctx, claims)
	if errors.Is(err, errSurging) {
		return false, nil
	}
	if !isTemporary(err) || len(m.destinations)+len(m.surged) == 0 {
		return true, err
	}
	if m.awaited = err.Error(); m.spentSince.IsZero() {
		m.spentSince = time.Now()
	}
	if toSaveMoney(m.Reason) && time.Since(m.spentSince) >= maxBudgetWaitToSave {
		return false, err
	}
	return false, nil
}

// isTemporary reports whether an obstacle is a budget that others have spent and will give back.
func isTemporary(obstacle error) bool {
	var blocked *workload.BlockedError
	var budget *BudgetError
	return errors.As(obstacle, &blocked) && !blocked.Lasting || errors.As(obstacle, &budget) && budget.Limit > 0
}

// clearReasonOfDeleted takes the move's reason off the claims that someone else has deleted, so that they are not drained as though by choice.
func (m *move) clearReasonOfDeleted(ctx context.Context) error {
	for _, was := range m.Claims {
		if claim := m.executor.env.Cache.Claim(was.Name); claim != nil && claim.UID == was.UID && claim.DeletionTimestamp != nil {
			if _, err := m.executor.env.Writer.ClearDisruptionReason(ctx, claim); kube.IgnoreNotFound(err) != nil {
				return fmt.Errorf("unmarking NodeClaim %s: %w", claim.Name, err)
			}
		}
	}
	return nil
}

// remaining returns the move's claims that are not being deleted, as the cache has them now.
func (m *move) remaining() []*karpv1.NodeClaim {
	var claims []*karpv1.NodeClaim
	for _, was := range m.Claims {
		if claim := m.executor.env.Cache.Claim(was.Name); claim != nil && claim.UID == was.UID && claim.DeletionTimestamp == nil {
			claims = append(claims, claim)
		}
	}
	return claims
}

func (m *move) commit(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	env := m.executor.env
	var together map[workload.ID]int
	if m.Replacement != nil {
		together = m.Replacement.Together()
	} else if m.Late != nil {
		together = m.Late.Together
	}
	if err := recordWorkloads(ctx, env, m.remaining(), m.Only, together); err != nil {
		return err
	}
	for _, name := range m.destinations {
		if claim := env.Cache.Claim(name); claim != nil {
			if err := m.executor.adoptReplacement(ctx, claim); err != nil {
				return fmt.Errorf("keeping the replacement %s: %w", name, err)
			}
		}
	}
	m.committed = true
	if m.nodeStays() {
		if m.Replacement != nil {
			m.Replacement.AdmitSuccessors(ctx, m.Only)
		}
		return nil
	}
	if m.Reboot {
		return m.handOverReboot(ctx)
	}
	return m.deleteClaims(ctx)
}

// handOverReboot returns once the cache shows the request, which spends the budget and keeps the marks from then on.
func (m *move) handOverReboot(ctx context.Context) error {
	for _, claim := range m.remaining() {
		if err := m.requestReboot(ctx, claim); err != nil {
			return err
		}
	}
	// A reboot that has been called off already is not waited for.
	unseen := func(claim *karpv1.NodeClaim) bool {
		return !provisioner.Rebooting(claim) && provisioner.Rebooting(m.executor.env.Writer.NewestClaim(claim))
	}
	return wait.PollUntilContextCancel(ctx, movePoll, true, func(context.Context) (bool, error) { return !slices.ContainsFunc(m.remaining(), unseen), nil })
}

func (m *move) deleteClaims(ctx context.Context) error {
	env := m.executor.env
	for _, claim := range m.remaining() {
		if m.Late != nil {
			if err := m.executor.recordVacancy(ctx, claim); err != nil {
				return err
			}
		}
		if err := env.Writer.DeleteClaim(ctx, claim, reasonLabel(m.Reason)); err != nil {
			return err
		}
		m.executor.env.Events.OnClaimAndNode(claim, corev1.EventTypeNormal, "DisruptionTerminating", "The node is being removed as %s, because %s", m.Reason, m.Why)
		if m.Reason == provisioner.ReasonExpired {
			env.Events.Normal(claim, "Expired", "The node is replaced ahead of its expireAfter of %s", claim.Spec.ExpireAfter)
		}
	}
	// Were the claims let go before the cache shows their deletion, they would be rolled back.
	return wait.PollUntilContextCancel(ctx, movePoll, true, func(context.Context) (bool, error) { return len(m.remaining()) == 0, nil })
}

// end hands whatever the move leaves behind to the rollback loop.
func (m *move) end(ctx context.Context, failure error) {
	if failure != nil && ctx.Err() == nil {
		m.backOff()
		klog.FromContext(ctx).Info("Abandoned a disruption", "reason", m.Reason, "nodeClaims", klog.KObjSlice(m.Claims), "cause", failure)
		m.recordEvent("DisruptionBlocked", "The node is %s but stays: %v", m.Reason, failure)
		if m.Replacement != nil && !m.committed {
			releasing, cancel := context.WithTimeout(ctx, stepTimeout)
			defer cancel()
			if err := reconcile.Safely(func() error { return m.Replacement.Release(releasing) }); err != nil {
				klog.FromContext(ctx).Error(err, "Room held for an abandoned disruption stays held until it expires")
			}
		}
	}
	m.executor.forget(m, failure != nil)
	for _, claim := range m.Claims {
		m.executor.rollback.Add(claim.Name)
	}
	if m.Replacement != nil {
		// Not by the destinations: a Reserve that failed midway may have named none, and a new plan may have left some out.
		for _, claim := range m.executor.env.Cache.Claims() {
			if claim.Annotations[cluster.AnnotationMove] == m.id {
				m.executor.rollback.Add(claim.Name)
			}
		}
	}
}

func (m *move) backOff() {
	m.executor.BackOff(m.Claims...)
	if m.Reason == karpv1.DisruptionReasonUnderutilized && len(m.surged) > 0 {
		for _, claim := range m.Claims {
			m.executor.backoffs.noteFailedConsolidationSurge(claim, time.Now())
		}
	}
}

func (m *move) recordEvent(reason, format string, args ...any) {
	for _, claim := range m.Claims {
		m.executor.env.Events.OnClaimAndNode(claim, corev1.EventTypeNormal, reason, format, args...)
	}
}
