package disruption

import (
	"slices"
	"sync"
	"time"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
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

// isUsable is false in a static pool, where a move always launches a node of its own. It is also false once the claim
// is older than a move would wait, so that a node that never starts holds nothing up.
func (r *inheritedReplacements) isUsable(claim *karpv1.NodeClaim, now time.Time) bool {
	_, isReplacement := claim.Annotations[cluster.AnnotationMove]
	return isReplacement && claim.DeletionTimestamp == nil && !isStatic(r.cache.PoolOf(claim)) && now.Sub(claim.CreationTimestamp.Time) < moveTimeout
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
