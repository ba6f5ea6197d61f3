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

func (g *Executor) watchLeftovers() error {
	return errors.Join(
		g.env.Cache.WatchClaims(func(_, claim *karpv1.NodeClaim) {
			if claim != nil {
				g.rollback.Add(claim.Name)
			}
		}),
		g.env.Cache.WatchNodesByClaim(g.rollback.Add),
	)
}

// rollBack removes what a move that no longer exists has left on a claim.
func (g *Executor) rollBack(ctx context.Context, name string) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if going, err := g.settle(ctx, name); going || err != nil {
		return 0, err
	}
	claim := g.env.Cache.Claim(name)
	if claim == nil || g.holds(claim) {
		return 0, nil
	}
	// Read again: a move lets go only once the cache shows the deletion, which may have been just now.
	if claim = g.env.Cache.Claim(name); claim == nil || claim.DeletionTimestamp != nil {
		return 0, nil
	}
	if err := g.unmark(ctx, claim); err != nil || !g.abandoned(claim) {
		return 0, kube.IgnoreNotFound(err)
	}
	again, err := g.disposeOf(ctx, claim)
	return again, kube.IgnoreNotFound(err)
}

// settle gives back the budget of a failed move's claim, once it is unmarked or the cache shows it going.
// It reports whether the claim is going unbeknown to the cache, whose next change brings another call.
func (g *Executor) settle(ctx context.Context, name string) (going bool, err error) {
	g.mu.Lock()
	uid, unsettled := g.unsettled[name]
	g.mu.Unlock()
	if !unsettled {
		return false, nil
	}
	if cached := g.env.Cache.Claim(name); cached != nil && cached.UID == uid && cached.DeletionTimestamp == nil {
		live, err := g.env.Karpenter.KarpenterV1().NodeClaims().Get(ctx, name, metav1.GetOptions{})
		if err != nil || live.UID != uid || live.DeletionTimestamp != nil {
			return true, kube.IgnoreNotFound(err)
		}
		if err := g.unmark(ctx, live); err != nil {
			return false, err
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.unsettled, name)
	g.condemned.Delete(uid)
	return false, nil
}

// unmark removes the condition last, because no new move takes a claim that has it.
func (g *Executor) unmark(ctx context.Context, claim *karpv1.NodeClaim) error {
	if node := g.env.Cache.NodeOf(claim); node != nil && cluster.MarkedForRemoval(node) {
		if _, err := g.env.Writer.EditNode(ctx, node, func(node *corev1.Node) {
			if node.DeletionTimestamp == nil && !g.holds(claim) {
				node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, cluster.IsRemovalTaint)
			}
		}); err != nil {
			return err
		}
	}
	if condition.Get(claim, karpv1.ConditionDisruptionReason) == nil {
		return nil
	}
	_, err := g.env.Writer.EditClaimStatus(ctx, claim, func(claim *karpv1.NodeClaim) {
		if claim.DeletionTimestamp == nil && !g.holds(claim) {
			condition.Remove(claim, karpv1.ConditionDisruptionReason)
		}
	})
	return err
}

// abandoned reports whether a claim was bought for a move that has failed, and serves no other.
func (g *Executor) abandoned(claim *karpv1.NodeClaim) bool {
	id, provisional := claim.Annotations[provisioner.AnnotationMove]
	if !provisional {
		return false
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.moves[id] == nil && !g.isDestination(claim)
}

// disposeOf deletes an abandoned replacement that is still on its way, and keeps one that pods have
// found. One that is up and empty is left to go through the gate like any empty node, or in a
// static pool as one too many.
func (g *Executor) disposeOf(ctx context.Context, claim *karpv1.NodeClaim) (time.Duration, error) {
	var pods []*corev1.Pod
	if node := g.env.Cache.NodeOf(claim); node != nil {
		pods = g.env.Cache.PodsOn(node.Name)
	}
	// The successor of a surge that was given up is about to be deleted, and is no reason to keep the node.
	settled := func(pod *corev1.Pod) bool {
		return workload.Movable(pod) && (surge.Ready(pod) || !g.surge.Asked(pod))
	}
	switch {
	case slices.ContainsFunc(pods, settled), provisioner.Initialized(claim) && isStatic(g.env.Cache.PoolOf(claim)):
		return 0, g.keep(ctx, claim)
	case provisioner.Initialized(claim), slices.ContainsFunc(pods, workload.Movable):
		return searchEvery, nil
	}
	// The cache may not show yet that the move was committed.
	live, err := g.env.Karpenter.KarpenterV1().NodeClaims().Get(ctx, claim.Name, metav1.GetOptions{})
	if err != nil || !g.abandoned(live) || provisioner.Initialized(live) {
		return 0, err
	}
	return 0, g.env.Writer.DeleteClaim(ctx, live, "disruption_abandoned")
}

// keep makes a replacement an ordinary claim.
func (g *Executor) keep(ctx context.Context, claim *karpv1.NodeClaim) error {
	_, err := g.env.Writer.EditClaim(ctx, claim, func(claim *karpv1.NodeClaim) { delete(claim.Annotations, provisioner.AnnotationMove) })
	return kube.IgnoreNotFound(err)
}
