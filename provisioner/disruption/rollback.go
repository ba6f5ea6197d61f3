package disruption

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

const rollbackWorkers = 10

func (e *Executor) watchLeftovers() error {
	return errors.Join(
		e.env.Cache.WatchClaims(func(_, claim *karpv1.NodeClaim) {
			if claim != nil {
				e.rollback.Add(claim.Name)
			}
		}),
		e.env.Cache.WatchNodesByClaim(e.rollback.Add),
	)
}

// rollBack removes what a move that no longer exists has left on a claim.
func (e *Executor) rollBack(ctx context.Context, name string) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if going, err := e.confirmRollback(ctx, name); going || err != nil {
		return 0, err
	}
	claim := e.env.Cache.Claim(name)
	if claim == nil || e.isInMove(claim) {
		return 0, nil
	}
	// Read again: a move ends only once the cache shows the deletion, which may have been just now.
	if claim = e.env.Cache.Claim(name); claim == nil || claim.DeletionTimestamp != nil {
		return 0, nil
	}
	if err := e.unmark(ctx, claim); err != nil || !e.abandoned(claim) {
		return 0, kube.IgnoreNotFound(err)
	}
	again, err := e.cleanUpReplacement(ctx, claim)
	return again, kube.IgnoreNotFound(err)
}

// confirmRollback gives back the budget of a failed move's claim, once it is unmarked or the cache shows it going.
// It reports whether the claim is going unbeknown to the cache, whose next change brings another call.
func (e *Executor) confirmRollback(ctx context.Context, name string) (going bool, err error) {
	e.mu.Lock()
	uid, unconfirmed := e.unconfirmed[name]
	e.mu.Unlock()
	if !unconfirmed {
		return false, nil
	}
	if cached := e.env.Cache.Claim(name); cached != nil && cached.UID == uid && cached.DeletionTimestamp == nil {
		live, err := e.env.Karpenter.KarpenterV1().NodeClaims().Get(ctx, name, metav1.GetOptions{})
		if err != nil || live.UID != uid || live.DeletionTimestamp != nil {
			return true, kube.IgnoreNotFound(err)
		}
		if err := e.unmark(ctx, live); err != nil {
			return false, err
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.unconfirmed, name)
	e.deleting.Delete(uid)
	return false, nil
}

// unmark removes the condition last, because no new move takes a claim that has it. A reboot outlasts its
// move, and keeps the marks until it has ended.
func (e *Executor) unmark(ctx context.Context, claim *karpv1.NodeClaim) error {
	if provisioner.Rebooting(claim) || provisioner.Rebooting(e.env.Writer.NewestClaim(claim)) {
		return nil
	}
	if node := e.env.Cache.NodeOf(claim); node != nil && (cluster.MarkedForRemoval(node) || provisioner.HasTaint(node, karpv1.TaintRebooting)) {
		if _, err := e.env.Writer.EditNode(ctx, node, func(node *corev1.Node) {
			if node.DeletionTimestamp == nil && !e.isInMove(claim) {
				node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, cluster.IsRemovalTaint)
				provisioner.RemoveTaint(node, karpv1.TaintRebooting)
			}
		}); err != nil {
			return err
		}
	}
	if condition.Get(claim, karpv1.ConditionDisruptionReason) == nil {
		return nil
	}
	_, err := e.env.Writer.EditClaimStatus(ctx, claim, func(claim *karpv1.NodeClaim) {
		if claim.DeletionTimestamp == nil && !e.isInMove(claim) {
			condition.Remove(claim, karpv1.ConditionDisruptionReason)
		}
	})
	return err
}

// abandoned reports whether a claim was bought for a move that has ended without using it, and serves no other.
func (e *Executor) abandoned(claim *karpv1.NodeClaim) bool {
	id, provisional := claim.Annotations[cluster.AnnotationMove]
	if !provisional {
		return false
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.moves[id] == nil && !e.isDestination(claim)
}

// cleanUpReplacement deletes an abandoned replacement that is still on its way, unless it is inherited, and keeps
// one that pods have found. One that is up and empty is left to be removed like any empty node, or in a static pool
// as one too many.
func (e *Executor) cleanUpReplacement(ctx context.Context, claim *karpv1.NodeClaim) (time.Duration, error) {
	var pods []*corev1.Pod
	if node := e.env.Cache.NodeOf(claim); node != nil {
		pods = e.env.Cache.PodsOn(node.Name)
	}
	// The successor of a surge that was given up is about to be deleted, and is no reason to keep the node.
	settled := func(pod *corev1.Pod) bool {
		return workload.Movable(pod) && (surge.Ready(pod) || !e.surge.Asked(pod))
	}
	inherited := e.inherited.has(claim.Name, time.Now())
	switch {
	case slices.ContainsFunc(pods, settled), !inherited && provisioner.Initialized(claim) && isStatic(e.env.Cache.PoolOf(claim)):
		return 0, e.adoptReplacement(ctx, claim)
	case provisioner.Initialized(claim), slices.ContainsFunc(pods, workload.Movable), inherited:
		return searchEvery, nil
	}
	// The cache may not show yet that the move was committed.
	live, err := e.env.Karpenter.KarpenterV1().NodeClaims().Get(ctx, claim.Name, metav1.GetOptions{})
	if err != nil || !e.abandoned(live) || provisioner.Initialized(live) {
		return 0, err
	}
	return 0, e.env.Writer.DeleteClaim(ctx, live, "disruption_abandoned")
}

// adoptReplacement makes a replacement an ordinary claim.
func (e *Executor) adoptReplacement(ctx context.Context, claim *karpv1.NodeClaim) error {
	_, err := e.env.Writer.EditClaim(ctx, claim, func(claim *karpv1.NodeClaim) { delete(claim.Annotations, cluster.AnnotationMove) })
	return kube.IgnoreNotFound(err)
}
