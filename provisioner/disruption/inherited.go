package disruption

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// inheritedReplacements are the nodes that an earlier leader bought for moves that it did not live to finish.
//
// Those moves are rolled back, but they did not fail, and this leader will most likely choose the same nodes again.
// So the replacements are kept for its plans to use, and are not deleted and bought a second time.
type inheritedReplacements struct {
	cache *kube.Cache

	mu sync.Mutex
	// names is read from the cache on first use, which comes before this leader's first move.
	names  []string
	loaded bool
}

// claims returns the replacements that no move of this leader has used, and that are still worth keeping for one.
func (r *inheritedReplacements) claims(now time.Time) []*karpv1.NodeClaim {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.loaded {
		r.loaded = true
		for _, claim := range r.cache.Claims() {
			if r.isUsable(claim, now) {
				r.names = append(r.names, claim.Name)
			}
		}
	}
	var claims []*karpv1.NodeClaim
	for _, name := range r.names {
		if claim := r.cache.Claim(name); claim != nil && r.isUsable(claim, now) {
			claims = append(claims, claim)
		}
	}
	return claims
}

// isUsable is false once the claim is older than a move would wait, so that a node that never starts holds nothing up.
func (r *inheritedReplacements) isUsable(claim *karpv1.NodeClaim, now time.Time) bool {
	_, isReplacement := claim.Annotations[cluster.AnnotationMove]
	return isReplacement && claim.DeletionTimestamp == nil && now.Sub(claim.CreationTimestamp.Time) < moveTimeout && !r.isOutdated(claim)
}

// isOutdated reports whether a static pool's replacement has drifted itself, or was launched for drift that has since
// been undone. Nothing else would remove it, since such a pool keeps its empty nodes.
func (r *inheritedReplacements) isOutdated(claim *karpv1.NodeClaim) bool {
	pool := r.cache.PoolOf(claim)
	if !isStatic(pool) {
		return false
	}
	forDrift := provisioner.WhyBought(claim) == reasonLabel(karpv1.DisruptionReasonDrifted)
	return isDrifted(claim) || provisioner.TemplateChanged(pool, claim) || forDrift && !slices.ContainsFunc(r.cache.ClaimsOf(pool.Name), isDrifted)
}

func (r *inheritedReplacements) has(name string, now time.Time) bool {
	return slices.ContainsFunc(r.claims(now), func(claim *karpv1.NodeClaim) bool { return claim.Name == name })
}

// markUsed says that a move of this leader sends pods to these claims. If it fails, they are rolled back with it.
func (r *inheritedReplacements) markUsed(names []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.names = slices.DeleteFunc(r.names, func(name string) bool { return slices.Contains(names, name) })
}

// Inherited names the claims that an earlier leader bought for moves with this reason, and that no move has used yet.
func (e *Executor) Inherited(reason karpv1.DisruptionReason) sets.Set[string] {
	names := sets.New[string]()
	for _, claim := range e.inherited.claims(time.Now()) {
		if provisioner.WhyBought(claim) == reasonLabel(reason) {
			names.Insert(claim.Name)
		}
	}
	return names
}

// startOnInherited is start for a node of a static pool, where a move otherwise launches a node of its own. It
// reports false if the pool has no inherited replacement that holds the node's pods.
func (c *Controller) startOnInherited(ctx context.Context, view *workload.View, move Move, of candidate) (possible bool, err error) {
	replacements := slices.DeleteFunc(c.executor.inherited.claims(time.Now()), func(claim *karpv1.NodeClaim) bool {
		return claim.Labels[karpv1.LabelNodePool] != of.pool.Name
	})
	if !isStatic(of.pool) || len(replacements) == 0 {
		return false, nil
	}
	if slices.ContainsFunc(replacements, c.room.AwaitsPods) {
		// It still has the slots of the earlier move, and would seem full.
		return true, ErrBusy
	}
	move.inherits = true
	if err := c.executor.check(view, move); err != nil {
		return true, err
	}
	slices.SortFunc(replacements, compare.Objects)
	for _, replacement := range replacements {
		if move.Replacement, err = c.room.PlanOnto(ctx, move.Reason, of.claim, replacement); err == nil {
			return true, c.executor.Start(ctx, move)
		}
	}
	return false, nil
}
