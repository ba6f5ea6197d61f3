package kube

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
)

// Watch calls changed whenever one of the informer's objects changes: old is nil for a new object, and current
// is nil for one that is gone.
func Watch[T any](informer cache.SharedInformer, changed func(old, current *T)) error {
	_, err := informer.AddEventHandler(reconcile.Handler(changed))
	return err
}

// WatchPods is Watch for pods.
func (c *Cache) WatchPods(changed func(old, current *corev1.Pod)) error {
	return Watch(c.pods, changed)
}

// WatchNodes is Watch for nodes.
func (c *Cache) WatchNodes(changed func(old, current *corev1.Node)) error {
	return Watch(c.nodes, changed)
}

// WatchClaims is Watch for claims.
func (c *Cache) WatchClaims(changed func(old, current *karpv1.NodeClaim)) error {
	return Watch(c.claims, changed)
}

// WatchPools is Watch for pools.
func (c *Cache) WatchPools(changed func(old, current *karpv1.NodePool)) error {
	return Watch(c.KarpenterInformers.Karpenter().V1().NodePools().Informer(), changed)
}

// WatchNodesByClaim calls changed with a claim's name whenever its node comes, changes or goes.
func (c *Cache) WatchNodesByClaim(changed func(claimName string)) error {
	return c.WatchNodes(func(old, current *corev1.Node) {
		// The two differ if a node was replaced by one of the same name while the watch was down.
		for _, node := range []*corev1.Node{old, current} {
			if node == nil {
				continue
			}
			if claim := c.ClaimOf(node); claim != nil {
				changed(claim.Name)
			}
		}
	})
}
