package provisioner

import (
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

const (
	byNode       = "karpenter-scheduler/node"
	byProviderID = "karpenter-scheduler/provider-id"
	byInstanceID = "karpenter-scheduler/instance-id"
	byPool       = "karpenter-scheduler/pool"

	witnessesRemembered = 1 << 14
)

func (e *Env) addIndexes() error {
	return errors.Join(
		e.pods.AddIndexers(cache.Indexers{
			byNode: indexBy(func(pod *corev1.Pod) string { return pod.Spec.NodeName }),
		}),
		e.nodes.AddIndexers(cache.Indexers{
			byProviderID: indexBy(func(node *corev1.Node) string { return node.Spec.ProviderID }),
		}),
		e.claims.AddIndexers(cache.Indexers{
			byProviderID: indexBy(func(claim *karpv1.NodeClaim) string { return claim.Status.ProviderID }),
			byInstanceID: indexBy(func(claim *karpv1.NodeClaim) string { return cloud.InstanceID(claim.Status.ProviderID) }),
			byPool:       indexBy(func(claim *karpv1.NodeClaim) string { return claim.Labels[karpv1.LabelNodePool] }),
		}),
	)
}

// PodsOn returns the unfinished pods bound to a node, in any order.
func (e *Env) PodsOn(nodeName string) []*corev1.Pod {
	return lookUp[corev1.Pod](e.pods, byNode, nodeName)
}

// HasMovablePods reports whether a pod on the node would need room elsewhere. While the pod that it
// last found is still there, it lists no others.
func (e *Env) HasMovablePods(nodeName string) bool {
	if key, known := e.witnesses.Get(nodeName); known {
		object, exists, _ := e.pods.GetStore().GetByKey(key.(string)) // Stores return no errors.
		if pod, _ := object.(*corev1.Pod); exists && pod.Spec.NodeName == nodeName && workload.Movable(pod) {
			return true
		}
	}
	pods := e.PodsOn(nodeName)
	i := slices.IndexFunc(pods, workload.Movable)
	if i >= 0 {
		e.witnesses.Add(nodeName, cache.MetaObjectToName(pods[i]).String())
	}
	return i >= 0
}

// ClaimsOf returns a pool's claims, those being deleted included, in any order.
func (e *Env) ClaimsOf(poolName string) []*karpv1.NodeClaim {
	return lookUp[karpv1.NodeClaim](e.claims, byPool, poolName)
}

// NodeOf returns the node of a claim's instance, or nil. Names are reused, so the provider ID decides.
func (e *Env) NodeOf(claim *karpv1.NodeClaim) *corev1.Node {
	return first(e.NodesWithProviderID(claim.Status.ProviderID))
}

// NodesWithProviderID returns an instance's nodes. More than one is a fault of the node's set-up.
func (e *Env) NodesWithProviderID(providerID string) []*corev1.Node {
	return lookUp[corev1.Node](e.nodes, byProviderID, providerID)
}

// ClaimOf returns the claim of a node's instance, or nil.
func (e *Env) ClaimOf(node *corev1.Node) *karpv1.NodeClaim {
	return e.ClaimWithProviderID(node.Spec.ProviderID)
}

// ClaimWithProviderID returns an instance's claim, or nil.
func (e *Env) ClaimWithProviderID(providerID string) *karpv1.NodeClaim {
	return first(lookUp[karpv1.NodeClaim](e.claims, byProviderID, providerID))
}

// ClaimWithInstanceID returns the claim of the instance that an interruption names, or nil.
func (e *Env) ClaimWithInstanceID(instanceID string) *karpv1.NodeClaim {
	return first(lookUp[karpv1.NodeClaim](e.claims, byInstanceID, instanceID))
}

// Claims returns the claims whose node class is of our cloud, in any order.
func (e *Env) Claims() []*karpv1.NodeClaim {
	var claims []*karpv1.NodeClaim
	for _, object := range e.claims.GetStore().List() {
		if claim := object.(*karpv1.NodeClaim); e.Manages(claim) {
			claims = append(claims, claim)
		}
	}
	return claims
}

// Claim returns the named claim, or nil if it is gone or its node class is of another cloud.
func (e *Env) Claim(name string) *karpv1.NodeClaim {
	claim, err := e.NodeClaims.Get(name)
	if err != nil || !e.Manages(claim) {
		return nil
	}
	return claim
}

// HasClaim reports whether a claim of this name exists.
func (e *Env) HasClaim(name string) bool {
	_, err := e.NodeClaims.Get(name)
	return err == nil
}

// HasPool reports whether a pool of this name exists.
func (e *Env) HasPool(name string) bool {
	_, err := e.NodePools.Get(name)
	return err == nil
}

// HasPod reports whether an unfinished pod of this namespace/name exists.
func (e *Env) HasPod(key string) bool {
	_, exists, _ := e.pods.GetStore().GetByKey(key) // Stores return no errors.
	return exists
}

// Manages reports whether the claim's node class is of our cloud. All other claims are left alone.
func (e *Env) Manages(claim *karpv1.NodeClaim) bool {
	return e.Cloud.Supports(claim.Spec.NodeClassRef)
}

// ClaimOfPod returns the claim of the node that a pod is bound to, or nil.
func (e *Env) ClaimOfPod(pod *corev1.Pod) *karpv1.NodeClaim {
	node, err := e.Nodes.Get(pod.Spec.NodeName)
	if err != nil {
		return nil
	}
	return e.ClaimOf(node)
}

// Pools returns the pools whose node class is of our cloud, in any order.
func (e *Env) Pools() []*karpv1.NodePool {
	pools, _ := e.NodePools.List(labels.Everything()) // Listers return no errors.
	return slices.DeleteFunc(pools, func(pool *karpv1.NodePool) bool { return !e.Cloud.Supports(pool.Spec.Template.Spec.NodeClassRef) })
}

// PoolOf returns a claim's pool, or nil.
func (e *Env) PoolOf(claim *karpv1.NodeClaim) *karpv1.NodePool {
	pool, err := e.NodePools.Get(claim.Labels[karpv1.LabelNodePool])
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
	// The only error is an unknown index, and NewEnv has added them all.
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
