package disruption

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
)

// BudgetError means that a pool's disruption budgets do not allow a move just now.
type BudgetError struct {
	Pool   string
	Reason karpv1.DisruptionReason
	// Limit is how many of the pool's nodes may be disrupted at once.
	Limit int
	// Invalid is set if a budget cannot be read, which allows nothing.
	Invalid error
}

func (e *BudgetError) Error() string {
	switch {
	case e.Invalid != nil:
		return fmt.Sprintf("no node of NodePool %s is disrupted: %v", e.Pool, e.Invalid)
	case e.Limit == 0 && e.Reason == workload.ReasonUndersized:
		return fmt.Sprintf("the disruption budgets of NodePool %s, of which those for Drifted apply, allow no node to be disrupted just now", e.Pool)
	case e.Limit == 0:
		return fmt.Sprintf("the disruption budgets of NodePool %s allow no node to go for being %s just now", e.Pool, e.Reason)
	default:
		return fmt.Sprintf("%s nodes wait their turn: the disruption budgets of NodePool %s allow %d to be leaving or not ready at once", e.Reason, e.Pool, e.Limit)
	}
}

// Budget returns how many of a pool's nodes may be disrupted at once for a reason, and how many more may start now.
func (e *Executor) Budget(pool *karpv1.NodePool, reason karpv1.DisruptionReason) (limit, left int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	nodes, disrupted := e.count(pool, reason, nil, spending(reason, e.leaving))
	limit, _ = limitOf(pool, reason, nodes, time.Now())
	return limit, max(limit-disrupted, 0)
}

// Unavailable counts the pool's nodes that spend its budgets and will not give them back soon: those that are not Ready, and
// those whose drain is stuck.
func (e *Executor) Unavailable(pool *karpv1.NodePool, reason karpv1.DisruptionReason) int {
	_, nodes := e.count(pool, reason, nil, func(claim *karpv1.NodeClaim) bool { return provisioner.Leaving(claim) && stuck(claim, time.Now()) })
	return nodes
}

// withinBudgets checks that each pool can spare its share of the claims beside the others that are leaving.
func (e *Executor) withinBudgets(reason karpv1.DisruptionReason, claims []*karpv1.NodeClaim, leaving func(*karpv1.NodeClaim) bool) error {
	moving, checked := sets.New[types.UID](), sets.New[string]()
	for _, claim := range claims {
		moving.Insert(claim.UID)
	}
	mayFix := slices.ContainsFunc(claims, func(claim *karpv1.NodeClaim) bool { return e.mayFixFailingSuccessors(reason, claim) })
	for _, claim := range claims {
		pool := e.env.Cache.PoolOf(claim)
		if pool == nil {
			return fmt.Errorf("NodeClaim %s belongs to no NodePool", claim.Name)
		}
		if checked.Has(pool.Name) {
			continue
		}
		checked.Insert(pool.Name)
		nodes, disrupted := e.count(pool, reason, moving, spending(reason, leaving))
		// A pool none of whose nodes ever came up can still be repaired.
		limit, err := limitOf(pool, reason, max(nodes, 1), time.Now())
		if mayFix {
			// Drains that wait for failing successors must not keep the node that those fail on. No more are
			// left out than the budgets allow, since a replacement may fix nothing and then waits too.
			disrupted -= min(e.awaitingSuccessors(pool), limit)
		}
		if disrupted > limit {
			return &BudgetError{Pool: pool.Name, Reason: reason, Limit: limit, Invalid: err}
		}
	}
	return nil
}

// spending narrows the leaving nodes to those that spend the budgets for a reason. A node that is stuck
// may stay for days, and must not keep empty nodes, whose removal disrupts nothing.
func spending(reason karpv1.DisruptionReason, leaving func(*karpv1.NodeClaim) bool) func(*karpv1.NodeClaim) bool {
	if reason != karpv1.DisruptionReasonEmpty {
		return leaving
	}
	return func(other *karpv1.NodeClaim) bool { return leaving(other) && !stuck(other, time.Now()) }
}

// awaitingSuccessors counts the pool's drains that the brake holds because successors fail.
func (e *Executor) awaitingSuccessors(pool *karpv1.NodePool) (drains int) {
	for _, claim := range e.env.Cache.ClaimsOf(pool.Name) {
		if drainReason(claim) == provisioner.ReasonAwaitingSuccessors && !condition.IsTrue(claim, karpv1.ConditionInstanceTerminating) {
			drains++
		}
	}
	return drains
}

// stuck reports whether a claim's drain is blocked, or the claim has been leaving for longer than a move should take.
func stuck(claim *karpv1.NodeClaim, now time.Time) bool {
	since := claim.DeletionTimestamp
	if chosen := condition.Get(claim, karpv1.ConditionDisruptionReason); chosen != nil {
		since = &chosen.LastTransitionTime
	}
	reason := drainReason(claim)
	return reason == provisioner.ReasonDrainBlocked || reason == provisioner.ReasonAwaitingSuccessors || since != nil && now.Sub(since.Time) > moveTimeout
}

func drainReason(claim *karpv1.NodeClaim) string {
	if drained := condition.Get(claim, karpv1.ConditionDrained); drained != nil {
		return drained.Reason
	}
	return ""
}

// count returns the nodes that a pool's percentages are of, and those that spend its budgets.
func (e *Executor) count(pool *karpv1.NodePool, reason karpv1.DisruptionReason, moving sets.Set[types.UID], leaving func(*karpv1.NodeClaim) bool) (nodes, disrupted int) {
	for _, claim := range e.env.Cache.ClaimsOf(pool.Name) {
		if condition.IsTrue(claim, karpv1.ConditionInstanceTerminating) {
			continue
		}
		spends := moving.Has(claim.UID) || leaving(claim)
		if provisioner.Initialized(claim) {
			nodes++
			spends = spends || reason != karpv1.DisruptionReasonUnhealthy && reason != karpv1.DisruptionReasonEmpty && !provisioner.NodeReady(e.env.Cache.NodeOf(claim))
		} else {
			// It serves no pods yet, but its repair takes a turn like any other.
			spends = spends && claim.DeletionTimestamp == nil
		}
		if spends {
			disrupted++
		}
	}
	return nodes, disrupted
}

func (e *Executor) reportLimits(report meter.Report) {
	for _, pool := range e.env.Cache.Pools() {
		nodes, _ := e.count(pool, karpv1.DisruptionReasonUnhealthy, nil, provisioner.Leaving)
		for _, reason := range []karpv1.DisruptionReason{
			karpv1.DisruptionReasonUnderutilized, karpv1.DisruptionReasonEmpty, karpv1.DisruptionReasonDrifted, karpv1.DisruptionReasonUnhealthy,
		} {
			limit, _ := limitOf(pool, reason, nodes, time.Now())
			report(float64(limit), pool.Name, string(reason))
		}
	}
}

// limitOf is Limit for a pool's budgets. A pool that this release understands only in part allows nothing.
func limitOf(pool *karpv1.NodePool, reason karpv1.DisruptionReason, nodes int, now time.Time) (int, error) {
	if errs := pool.Unrecognized(); len(errs) > 0 {
		return 0, errs[0]
	}
	return Limit(pool.Spec.Disruption.Budgets, reason, nodes, now)
}

// Limit is cluster.AllowedDisruptions for any reason that a move may have.
func Limit(budgets []karpv1.Budget, reason karpv1.DisruptionReason, nodes int, now time.Time) (int, error) {
	if reason == workload.ReasonUndersized {
		reason = karpv1.DisruptionReasonDrifted
	}
	return cluster.AllowedDisruptions(budgets, reason, nodes, now)
}

// NotReady counts the pool's nodes that spend its budgets for a reason by not being Ready.
func (e *Executor) NotReady(pool *karpv1.NodePool, reason karpv1.DisruptionReason) int {
	_, nodes := e.count(pool, reason, nil, func(*karpv1.NodeClaim) bool { return false })
	return nodes
}
