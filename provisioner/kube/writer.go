package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/utils/lru"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/patch"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// Writer changes and deletes claims, pools and nodes, and remembers its writes until the caches show them.
type Writer struct {
	clients     Clients
	claimEditor *editor[*karpv1.NodeClaim]
	poolEditor  *editor[*karpv1.NodePool]
	nodeEditor  *editor[*corev1.Node]
	// deleteReasons holds, by UID, why this process deleted a claim.
	deleteReasons *lru.Cache
	// ended holds, by the UID of a pool, the workload.Records that this process has lately removed from it or lowered.
	ended *cache.Expiring
}

func newWriter(clients Clients, cached *Cache) *Writer {
	return &Writer{
		clients:       clients,
		claimEditor:   newEditor(cached.NodeClaims.Get),
		poolEditor:    newEditor(cached.NodePools.Get),
		nodeEditor:    newEditor(cached.Nodes.Get),
		deleteReasons: lru.New(deleteReasonsRemembered),
		ended:         cache.NewExpiring(),
	}
}

// EditClaim writes what change does to a copy of the claim, if anything, and returns the result.
// Change is given the newest version known, and is called again if there proves to be a newer one.
func (w *Writer) EditClaim(ctx context.Context, claim *karpv1.NodeClaim, change func(*karpv1.NodeClaim)) (*karpv1.NodeClaim, error) {
	return w.claimEditor.edit(ctx, w.clients.Karpenter.KarpenterV1().NodeClaims(), patch.Object, claim, change, patch.OptimisticLock)
}

// EditClaimStatus is EditClaim for a claim's status.
func (w *Writer) EditClaimStatus(ctx context.Context, claim *karpv1.NodeClaim, change func(*karpv1.NodeClaim)) (*karpv1.NodeClaim, error) {
	return w.claimEditor.edit(ctx, w.clients.Karpenter.KarpenterV1().NodeClaims(), patch.Status, claim, change, patch.OptimisticLock)
}

// AddToClaim adds labels and annotations to a claim. Keys merge, so no other write conflicts with it.
func (w *Writer) AddToClaim(ctx context.Context, claim *karpv1.NodeClaim, labels, annotations map[string]string) (*karpv1.NodeClaim, error) {
	return w.claimEditor.edit(ctx, w.clients.Karpenter.KarpenterV1().NodeClaims(), patch.Object, claim, func(claim *karpv1.NodeClaim) {
		for key, value := range labels {
			metav1.SetMetaDataLabel(&claim.ObjectMeta, key, value)
		}
		for key, value := range annotations {
			metav1.SetMetaDataAnnotation(&claim.ObjectMeta, key, value)
		}
	})
}

// PatchClaim sends a merge patch, even if the newest version known makes it seem needless.
func (w *Writer) PatchClaim(ctx context.Context, name string, uid types.UID, mergePatch []byte) error {
	return w.claimEditor.write(ctx, uid, func() (*karpv1.NodeClaim, error) {
		return w.clients.Karpenter.KarpenterV1().NodeClaims().Patch(ctx, name, types.MergePatchType, mergePatch, metav1.PatchOptions{})
	})
}

// EditPool is EditClaim for a pool.
func (w *Writer) EditPool(ctx context.Context, pool *karpv1.NodePool, change func(*karpv1.NodePool)) (*karpv1.NodePool, error) {
	return w.poolEditor.edit(ctx, w.clients.Karpenter.KarpenterV1().NodePools(), patch.Object, pool, func(pool *karpv1.NodePool) {
		before := pool.Annotations[workload.Annotation]
		change(pool)
		w.noteEndedRecords(pool.UID, before, pool.Annotations[workload.Annotation])
	}, patch.OptimisticLock)
}

// EditPoolStatus is EditClaim for a pool's status.
func (w *Writer) EditPoolStatus(ctx context.Context, pool *karpv1.NodePool, change func(*karpv1.NodePool)) (*karpv1.NodePool, error) {
	return w.poolEditor.edit(ctx, w.clients.Karpenter.KarpenterV1().NodePools(), patch.Status, pool, change, patch.OptimisticLock)
}

// EditNode is EditClaim for a node.
func (w *Writer) EditNode(ctx context.Context, node *corev1.Node, change func(*corev1.Node)) (*corev1.Node, error) {
	return w.nodeEditor.edit(ctx, w.clients.Kube.CoreV1().Nodes(), patch.Object, node, change, patch.OptimisticLock)
}

// ClearDisruptionReason removes the reason for which a claim was chosen, which makes its drain a forced one.
func (w *Writer) ClearDisruptionReason(ctx context.Context, claim *karpv1.NodeClaim) (*karpv1.NodeClaim, error) {
	return w.EditClaimStatus(ctx, claim, func(claim *karpv1.NodeClaim) { condition.Remove(claim, karpv1.ConditionDisruptionReason) })
}

// NewestClaim returns a claim, which may be nil, with the edits that the cache has yet to show.
func (w *Writer) NewestClaim(claim *karpv1.NodeClaim) *karpv1.NodeClaim {
	return w.claimEditor.newest(claim)
}

// NewestPool is NewestClaim for a pool.
func (w *Writer) NewestPool(pool *karpv1.NodePool) *karpv1.NodePool { return w.poolEditor.newest(pool) }

// NewestNode is NewestClaim for a node.
func (w *Writer) NewestNode(node *corev1.Node) *corev1.Node { return w.nodeEditor.newest(node) }
