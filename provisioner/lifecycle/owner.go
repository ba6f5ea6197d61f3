package lifecycle

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// restoreOwner makes the pool that a claim's label names its owner, if no pool is. A claim loses its owner when the pool
// is deleted with --cascade=orphan, or in a restore from backup, and would then outlast the pool.
func (c *Controller) restoreOwner(ctx context.Context, claim *karpv1.NodeClaim) error {
	pool := c.env.Cache.PoolOf(claim)
	if pool == nil || pool.DeletionTimestamp != nil || isOwnedByPool(claim) {
		return nil
	}
	// The cache may not show yet that the pool is being deleted. A reference to it would then have the claim deleted too.
	pool, err := c.env.Karpenter.KarpenterV1().NodePools().Get(ctx, pool.Name, metav1.GetOptions{})
	if kube.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reading the claim's NodePool: %w", err)
	}
	if err != nil || pool.DeletionTimestamp != nil {
		return nil
	}
	// If the claim has changed meanwhile, the pool may have orphaned it. Its next sync looks at the pool again.
	version := claim.ResourceVersion
	_, err = c.env.Writer.EditClaim(ctx, claim, func(claim *karpv1.NodeClaim) {
		if claim.ResourceVersion == version {
			claim.OwnerReferences = append(claim.OwnerReferences, provisioner.OwnerReferenceTo(pool))
		}
	})
	return err
}

func isOwnedByPool(claim *karpv1.NodeClaim) bool {
	return slices.ContainsFunc(claim.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.Kind == karpv1.KindNodePool })
}

// poolChanged queues the claims that a new pool is to own.
func (c *Controller) poolChanged(old, pool *karpv1.NodePool) {
	if pool == nil || old != nil && old.UID == pool.UID {
		return
	}
	for _, claim := range c.env.Cache.ClaimsOf(pool.Name) {
		if !isOwnedByPool(claim) {
			c.loop.Add(claim.Name)
		}
	}
}
