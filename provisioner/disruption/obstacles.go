package disruption

import (
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/static"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

// This file says whether a move may start. It changes nothing. The checks of a move under way are in checks.go.

// ErrBusy means that a node is part of another move, awaits pods, or backs off after a move that failed.
// It passes by itself.
var ErrBusy = errors.New("the node is busy")

// ErrBackoff is the ErrBusy of a node for which no replacement could be planned, or whose move failed. It comes
// back after each further try for as long as the cause lasts.
var ErrBackoff = fmt.Errorf("%w, since the last try to move it failed", ErrBusy)

// Check says why the claims cannot go together just now, if they cannot. It changes nothing.
func (e *Executor) Check(reason karpv1.DisruptionReason, claims ...*karpv1.NodeClaim) error {
	return e.check(e.env.Workloads.View(), Move{Reason: reason, Claims: claims})
}

func (e *Executor) check(view *workload.View, move Move) error {
	if err := e.checkNodes(view, move); err != nil {
		return err
	}
	// The budgets come last, because they take a look at every node of the pool.
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.withinBudgets(move.Reason, move.Claims, e.leaving)
}

// checkNodes says what, other than the pools' budgets, stands in the way of a move.
func (e *Executor) checkNodes(view *workload.View, move Move) error {
	if move.Reason != karpv1.DisruptionReasonEmpty && e.room.ClassesPending() || e.awaitsInheritedRoom(move.Reason) {
		return ErrBusy
	}
	for _, claim := range move.Claims {
		if err := e.ObstacleAmong(view, move.Reason, claim, move.Only); err != nil {
			return err
		}
		if err := e.checkPool(move, claim); err != nil {
			return err
		}
	}
	if move.Late != nil {
		return e.checkTurn(move.Claims[0])
	}
	return nil
}

// checkPool says what about a claim's pool, other than its budgets, stands in the way of a move.
func (e *Executor) checkPool(move Move, claim *karpv1.NodeClaim) error {
	if err := e.checkVacancy(move, claim); err != nil {
		return err
	}
	if err := e.checkStatic(move, claim); err != nil {
		return err
	}
	return e.checkPoolStarts(move.Reason, claim)
}

// Obstacles returns a function that says what a node or its pool, apart from the budgets, puts in the way of a move of
// that node alone. Use it for one pass over the nodes: it remembers the checks of pools, which look at all of their nodes.
func (e *Executor) Obstacles(view *workload.View, reason karpv1.DisruptionReason) func(*karpv1.NodeClaim) error {
	// question is all that checkPool reads of a claim.
	type question struct {
		pool                  string
		mustGo, isReplacement bool
	}
	answers := map[question]error{}
	return func(claim *karpv1.NodeClaim) error {
		if err := e.Obstacle(view, reason, claim); err != nil {
			return err
		}
		_, mustGo := provisioner.MaintenanceOf(claim)
		q := question{claim.Labels[karpv1.LabelNodePool], mustGo, claim.Annotations[cluster.AnnotationMove] != ""}
		if _, known := answers[q]; !known {
			answers[q] = e.checkPool(Move{Reason: reason}, claim)
		}
		return answers[q]
	}
}

// awaitsInheritedRoom reports whether an inherited replacement still holds the slots of the move that it was bought for.
// Until the rollback has freed them, a plan would take the node for full and buy another.
func (e *Executor) awaitsInheritedRoom(reason karpv1.DisruptionReason) bool {
	// An empty node needs no plan, and a broken one must not wait.
	if reason == karpv1.DisruptionReasonEmpty || reason == karpv1.DisruptionReasonUnhealthy {
		return false
	}
	return slices.ContainsFunc(e.inherited.claims(time.Now()), e.room.AwaitsPods)
}

// Obstacle says what about a node or its pods keeps it from going just now, if anything does. Give one
// view to all the calls of a pass, so that each workload is counted once.
func (e *Executor) Obstacle(view *workload.View, reason karpv1.DisruptionReason, claim *karpv1.NodeClaim) error {
	return e.ObstacleAmong(view, reason, claim, nil)
}

// ObstacleAmong is Obstacle for a move that evicts only these of the node's pods, or all of them if none is given.
func (e *Executor) ObstacleAmong(view *workload.View, reason karpv1.DisruptionReason, claim *karpv1.NodeClaim, only []*corev1.Pod) error {
	e.mu.Lock()
	busy := e.busy(reason, claim)
	e.mu.Unlock()
	node := e.env.Cache.NodeOf(claim)
	if busy || node == nil || node.DeletionTimestamp != nil || e.awaitsPods(reason, claim) {
		return ErrBusy
	}
	if e.backoffs.holds(reason, claim, time.Now()) {
		return ErrBackoff
	}
	pods := onlyThese(e.env.Cache.PodsOn(node.Name), only)
	if err := e.checkProtection(view, reason, claim, node, pods); err != nil {
		return err
	}
	if !ignoresPodProtection(reason, claim) && slices.ContainsFunc(pods, e.surge.Surging) {
		// A move has ended, and the pod is yet to be put back.
		return ErrBusy
	}
	return e.checkAvailability(view, reason, claim, pods)
}

// CheckPDBs says what, other than an annotation, keeps a pod on its node, given that it may surge.
func (e *Executor) CheckPDBs(pod *corev1.Pod) error { return e.surge.CheckPDBs(pod) }

// checkStatic says why a static pool cannot launch a node's replacement, if it cannot.
func (e *Executor) checkStatic(move Move, claim *karpv1.NodeClaim) error {
	pool := e.env.Cache.PoolOf(claim)
	if !isStatic(pool) || move.nodeStays() {
		return nil
	}
	counts := static.Count(pool, e.env.Cache.ClaimsOf(pool.Name))
	if counts.Surplus() > 0 || claim.Annotations[cluster.AnnotationMove] != "" {
		// The node may be one of those that go anyway.
		return ErrBusy
	}
	if !move.launchesFirst() {
		return nil
	}
	return counts.CheckReplacement()
}

func (e *Executor) awaitsPods(reason karpv1.DisruptionReason, claim *karpv1.NodeClaim) bool {
	// Pods that wait for a broken node are better off without it.
	return reason != karpv1.DisruptionReasonUnhealthy && e.room.AwaitsPods(claim) && !e.mayFixFailingSuccessors(reason, claim)
}

// mayFixFailingSuccessors reports whether the claim's node has to go anyway, and holds a successor that fails.
func (e *Executor) mayFixFailingSuccessors(reason karpv1.DisruptionReason, claim *karpv1.NodeClaim) bool {
	return workload.MotiveOf(reason) == workload.Renewal && e.env.Workloads.View().HasFailingSuccessor(e.env.Cache.PodsOn(claim.Status.NodeName))
}
