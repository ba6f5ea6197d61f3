package safety

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

const (
	// These are reasons of a claim's condition Drained.
	drainBlocked, awaitingSuccessors = "DrainBlocked", "AwaitingSuccessors"
	// longLeaving is how long a node that leaves may hold up the removal of empty ones.
	longLeaving = 10 * time.Minute
)

// poolState is what a pool's budgets are judged against.
type poolState struct {
	claims []karpv1.NodeClaim
	// readiness has each node's condition Ready, by the node's name.
	readiness map[string]corev1.NodeCondition
	// pastDrains has the reasons that the claims' condition Drained had in the last few seconds.
	pastDrains sets.Set[drainState]
	// mends is set if the node that is to be disrupted holds a pod that is not Ready.
	mends bool
}

// budgetBreach says why the pool's budgets forbid starting to disrupt the claim, or returns "".
//
// The order of the choices matters, since the reasons count different nodes, and a write that is throttled can be overtaken. So
// this claim is judged without those that were chosen after it, and those are judged again with it.
func budgetBreach(pool *karpv1.NodePool, starting *karpv1.NodeClaim, state poolState, now time.Time) string {
	if breach := breachWhenChosen(pool, starting, state, now); breach != "" {
		return breach
	}
	state.claims = append(slices.DeleteFunc(slices.Clone(state.claims), func(claim karpv1.NodeClaim) bool { return claim.Name == starting.Name }), *starting)
	// Whether a later claim's node holds a pod that is not Ready was known only when that claim was first judged.
	state.mends = true
	for i := range state.claims {
		if later := &state.claims[i]; chosenAfter(later, starting) {
			if breach := breachWhenChosen(pool, later, state, now); breach != "" {
				return fmt.Sprintf("claim %s was chosen next, and %s", later.Name, breach)
			}
		}
	}
	return ""
}

func chosenAfter(claim, other *karpv1.NodeClaim) bool {
	since, _ := leavingSince(claim)
	otherSince, _ := leavingSince(other)
	return voluntaryReason(claim) != "" && since.After(otherSince)
}

func breachWhenChosen(pool *karpv1.NodePool, starting *karpv1.NodeClaim, state poolState, now time.Time) string {
	reason := voluntaryReason(starting)
	total, disrupted := 0, 1
	for i := range state.claims {
		claim := &state.claims[i]
		if !countsInBudgets(claim) {
			continue
		}
		total++
		if claim.Name != starting.Name && !chosenAfter(claim, starting) && state.spends(claim, reason, now) {
			disrupted++
		}
	}
	if allowed := allowedDisruptions(pool.Spec.Disruption.Budgets, reason, max(total, 1), now); disrupted > allowed {
		return fmt.Sprintf("it makes %d of %d nodes disrupted, and the budgets allow %d for the reason %s", disrupted, total, allowed, reason)
	}
	return ""
}

func countsInBudgets(claim *karpv1.NodeClaim) bool {
	return condition.IsTrue(claim, karpv1.ConditionInitialized) && !condition.IsTrue(claim, karpv1.ConditionInstanceTerminating)
}

// spends reports whether the product must know that a claim spends the budget for a reason.
func (s poolState) spends(claim *karpv1.NodeClaim, reason karpv1.DisruptionReason, now time.Time) bool {
	since, leaving := leavingSince(claim)
	leaving = leaving && (voluntaryReason(claim) != "" || now.Sub(since) > noticeTime)
	ready, known := s.readiness[claim.Status.NodeName]
	notReady, justChanged := known && ready.Status != corev1.ConditionTrue, known && now.Sub(ready.LastTransitionTime.Time) <= noticeTime
	drains := func(why string) bool {
		return drainReason(claim) == why || s.pastDrains.Has(drainState{claim.Name, why})
	}
	switch {
	case reason == karpv1.DisruptionReasonEmpty:
		return leaving && !notReady && !justChanged && !drains(drainBlocked) && !drains(awaitingSuccessors) && now.Sub(since) < longLeaving-noticeTime
	case reason != karpv1.DisruptionReasonUnderutilized && s.mends && drains(awaitingSuccessors):
		return false
	default:
		return leaving || notReady && !justChanged && reason != karpv1.DisruptionReasonUnhealthy
	}
}

func allowedDisruptions(budgets []karpv1.Budget, reason karpv1.DisruptionReason, nodes int, now time.Time) int {
	if reason == reasonUndersized {
		reason = karpv1.DisruptionReasonDrifted
	}
	allowed := math.MaxInt
	for _, budget := range budgets {
		if budget.Schedule != "" {
			schedule, err := budget.ParseSchedule()
			if err != nil {
				return 0
			}
			if length, _ := budget.Duration.Get(); schedule.Next(now.UTC().Add(-length)).After(now) {
				continue
			}
		}
		if len(budget.Reasons) > 0 && !slices.Contains(budget.Reasons, reason) {
			continue
		}
		// A count that cannot be read comes back as 0, which allows nothing.
		count, _ := intstr.GetScaledValueFromIntOrPercent(new(intstr.Parse(budget.Nodes)), nodes, true)
		allowed = min(allowed, count)
	}
	return allowed
}

func (w *Watcher) judgeDisruption(ctx context.Context, claim *karpv1.NodeClaim) error {
	// The product cannot have known what happens while the reads below take their time.
	now := time.Now()
	pool, claims, err := w.poolOf(ctx, claim)
	if pool == nil {
		return err
	}
	nodes, err := w.sandbox.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: karpv1.LabelNodePool + "=" + pool.Name})
	if err != nil {
		return err
	}
	state := poolState{claims: claims, readiness: map[string]corev1.NodeCondition{}, pastDrains: w.drains.recent(now)}
	for _, node := range nodes.Items {
		for _, c := range node.Status.Conditions {
			if c.Type == corev1.NodeReady {
				state.readiness[node.Name] = c
			}
		}
	}
	if budgetBreach(pool, claim, state, now) != "" && claim.Status.NodeName != "" {
		pods, err := w.podsOn(ctx, claim.Status.NodeName)
		if err != nil {
			return err
		}
		state.mends = slices.ContainsFunc(pods, func(pod corev1.Pod) bool {
			return !hasFinished(&pod) && (!isReady(&pod) || now.Sub(readyChanged(&pod)) <= noticeTime)
		})
	}
	w.count(Budgets, pool.Name)
	if breach := budgetBreach(pool, claim, state, now); breach != "" {
		w.record(Budgets, pool.Name, "claim %s began to be disrupted although %s", claim.Name, breach)
	}
	return nil
}
