package kube

import (
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/room"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

const (
	byNode       = "karpenter-scheduler/node"
	byProviderID = "karpenter-scheduler/provider-id"
	byInstanceID = "karpenter-scheduler/instance-id"
	byPool       = "karpenter-scheduler/pool"
	// waitingForRoom is both the name of an index and its only key.
	waitingForRoom = "karpenter-scheduler/waiting-for-room"

	maxMovablePodHints = 1 << 14
)

func (c *Cache) addIndexes() error {
	return errors.Join(
		c.pods.AddIndexers(cache.Indexers{
			byNode: indexBy(func(pod *corev1.Pod) string { return pod.Spec.NodeName }),
			waitingForRoom: indexBy(func(pod *corev1.Pod) string {
				if _, waits := room.WaitingSince(pod); waits {
					return waitingForRoom
				}
				return ""
			}),
		}),
		c.nodes.AddIndexers(cache.Indexers{
			byProviderID: indexBy(func(node *corev1.Node) string { return node.Spec.ProviderID }),
		}),
		c.claims.AddIndexers(cache.Indexers{
			byProviderID: indexBy(func(claim *karpv1.NodeClaim) string { return claim.Status.ProviderID }),
			byInstanceID: indexBy(func(claim *karpv1.NodeClaim) string { return cloud.InstanceID(claim.Status.ProviderID) }),
			byPool:       indexBy(func(claim *karpv1.NodeClaim) string { return claim.Labels[karpv1.LabelNodePool] }),
		}),
	)
}

// PodsOn returns the unfinished pods bound to a node, in any order.
func (c *Cache) PodsOn(nodeName string) []*corev1.Pod {
	return lookUp[corev1.Pod](c.pods, byNode, nodeName)
}

// PodsWaitingForRoom returns the pods that are unschedulable, or whose resize is deferred, in any order.
func (c *Cache) PodsWaitingForRoom() []*corev1.Pod {
	return lookUp[corev1.Pod](c.pods, waitingForRoom, waitingForRoom)
}

// HasMovablePods reports whether a pod on the node would need room elsewhere. While the pod that it
// last found is still there, it lists no others.
func (c *Cache) HasMovablePods(nodeName string) bool {
	if key, known := c.movablePodHints.Get(nodeName); known {
		object, exists, _ := c.pods.GetStore().GetByKey(key.(string)) // Stores return no errors.
		if pod, _ := object.(*corev1.Pod); exists && pod.Spec.NodeName == nodeName && workload.Movable(pod) {
			return true
		}
	}
	pods := c.PodsOn(nodeName)
	i := slices.IndexFunc(pods, workload.Movable)
	if i >= 0 {
		c.movablePodHints.Add(nodeName, cache.MetaObjectToName(pods[i]).String())
	}
	return i >= 0
}

// ClaimsOf returns a pool's claims, those being deleted included, in any order.
func (c *Cache) ClaimsOf(poolName string) []*karpv1.NodeClaim {
	return lookUp[karpv1.NodeClaim](c.claims, byPool, poolName)
}

// NodeOf returns the node of a claim's instance, or nil. Names are reused, so the provider ID decides.
func (c *Cache) NodeOf(claim *karpv1.NodeClaim) *corev1.Node {
	return first(c.NodesWithProviderID(claim.Status.ProviderID))
}

// NodesWithProviderID returns an instance's nodes. More than one is a fault of the node's set-up.
func (c *Cache) NodesWithProviderID(providerID string) []*corev1.Node {
	return lookUp[corev1.Node](c.nodes, byProviderID, providerID)
}

// ClaimOf returns the claim of a node's instance, or nil.
func (c *Cache) ClaimOf(node *corev1.Node) *karpv1.NodeClaim {
	return c.ClaimWithProviderID(node.Spec.ProviderID)
}

// ClaimWithProviderID returns an instance's claim, or nil.
func (c *Cache) ClaimWithProviderID(providerID string) *karpv1.NodeClaim {
	return first(lookUp[karpv1.NodeClaim](c.claims, byProviderID, providerID))
}

// ClaimWithInstanceID returns the claim of the instance that an interruption names, or nil.
func (c *Cache) ClaimWithInstanceID(instanceID string) *karpv1.NodeClaim {
	return first(lookUp[karpv1.NodeClaim](c.claims, byInstanceID, instanceID))
}

// Claims returns the claims whose node class is an EC2NodeClass, in any order.
func (c *Cache) Claims() []*karpv1.NodeClaim {
	var claims []*karpv1.NodeClaim
	for _, object := range c.claims.GetStore().List() {
		if claim := object.(*karpv1.NodeClaim); claim.Spec.NodeClassRef.IsEC2NodeClass() {
			claims = append(claims, claim)
		}
	}
	return claims
}

// Claim returns the named claim, or nil if it is gone or its node class is no EC2NodeClass.
func (c *Cache) Claim(name string) *karpv1.NodeClaim {
	claim, err := c.NodeClaims.Get(name)
	if err != nil || !claim.Spec.NodeClassRef.IsEC2NodeClass() {
		return nil
	}
	return claim
}

// HasClaim reports whether a claim of this name exists.
func (c *Cache) HasClaim(name string) bool {
	_, err := c.NodeClaims.Get(name)
	return err == nil
}

// HasPool reports whether a pool of this name exists.
func (c *Cache) HasPool(name string) bool {
	_, err := c.NodePools.Get(name)
	return err == nil
}

// HasPod reports whether an unfinished pod of this namespace/name exists.
func (c *Cache) HasPod(key string) bool {
	_, exists, _ := c.pods.GetStore().GetByKey(key) // Stores return no errors.
	return exists
}

// ClaimOfPod returns the claim of the node that a pod is bound to, or nil.
func (c *Cache) ClaimOfPod(pod *corev1.Pod) *karpv1.NodeClaim {
	node, err := c.Nodes.Get(pod.Spec.NodeName)
	if err != nil {
		return nil
	}
	return c.ClaimOf(node)
}

// Pools returns the pools whose node class is an EC2NodeClass, in any order.
func (c *Cache) Pools() []*karpv1.NodePool {
	pools, _ := c.NodePools.List(labels.Everything()) // Listers return no errors.
	return slices.DeleteFunc(pools, func(pool *karpv1.NodePool) bool { return !pool.Spec.Template.Spec.NodeClassRef.IsEC2NodeClass() })
}

// PoolOf returns a claim's pool, or nil.
func (c *Cache) PoolOf(claim *karpv1.NodeClaim) *karpv1.NodePool {
	pool, err := c.NodePools.Get(claim.Labels[karpv1.LabelNodePool])
	if err != nil {
		return nil
	}
	return pool
}

func indexBy[T any](key func(*T) string) cache.IndexFunc {
	return func(object any) ([]string, error) {
		if value := key(object.(*T)); value != "" {
			return []string{value}, nil
		}
		return nil, nil
	}
}

func lookUp[T any](informer cache.SharedIndexInformer, index, key string) []*T {
	// The only error is an unknown index, and newCache has added them all.
	objects, _ := informer.GetIndexer().ByIndex(index, key)
	found := make([]*T, len(objects))
	for i, object := range objects {
		found[i] = object.(*T)
	}
	return found
}

func first[T any](found []*T) *T {
	if len(found) == 0 {
		return nil
	}
	return found[0]
}
