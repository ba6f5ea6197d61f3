package kube

import (
	"context"
	"errors"
	"sync/atomic"

	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	policylisters "k8s.io/client-go/listers/policy/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/lru"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/device"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/informers/externalversions"
	karplisters "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/listers/karpenter/v1"
)

// Cache answers questions about the cluster from informers, without I/O. Its objects are shared: never modify one.
type Cache struct {
	// Informers is the scheduler's factory, which the scheduler starts. Its pods exclude finished ones.
	Informers informers.SharedInformerFactory
	// KarpenterInformers is separate from the scheduler's factory, so that missing CRDs never stop scheduling.
	KarpenterInformers externalversions.SharedInformerFactory
	// Optional is for the kinds that a cluster may lack, or that we may not be allowed to read.
	Optional *OptionalInformers

	Pods       corelisters.PodLister
	Nodes      corelisters.NodeLister
	PDBs       policylisters.PodDisruptionBudgetLister
	NodePools  karplisters.NodePoolLister
	NodeClaims karplisters.NodeClaimLister
	// Devices is nil, and so knows of none, unless UseDevices is called. devices has its informers, by resource.
	Devices *device.Inventory
	devices map[string]cache.SharedIndexInformer

	pods, nodes, claims, pdbs cache.SharedIndexInformer
	claimCount                atomic.Int64
	// movablePodHints holds, by node name, the key of the movable pod that was last found there.
	movablePodHints *lru.Cache
}

func newCache(clients Clients, shared informers.SharedInformerFactory) (*Cache, error) {
	custom := externalversions.NewSharedInformerFactory(clients.Karpenter, 0)
	core, policy, karpenter := shared.Core().V1(), shared.Policy().V1(), custom.Karpenter().V1()
	c := &Cache{
		Informers:          shared,
		KarpenterInformers: custom,
		Optional:           newOptionalInformers(clients),
		Pods:               core.Pods().Lister(),
		Nodes:              core.Nodes().Lister(),
		PDBs:               policy.PodDisruptionBudgets().Lister(),
		NodePools:          karpenter.NodePools().Lister(),
		NodeClaims:         karpenter.NodeClaims().Lister(),
		pods:               core.Pods().Informer(),
		nodes:              core.Nodes().Informer(),
		claims:             karpenter.NodeClaims().Informer(),
		pdbs:               policy.PodDisruptionBudgets().Informer(),
		movablePodHints:    lru.New(maxMovablePodHints),
	}
	return c, errors.Join(c.addIndexes(), c.WatchClaims(c.countClaim), c.pdbs.AddIndexers(cache.Indexers{byPodLabel: indexBy(indexKeyOfPDB)}))
}

// Start starts the informers that are not the scheduler's. It does not wait.
func (c *Cache) Start(ctx context.Context) {
	c.KarpenterInformers.Start(ctx.Done())
	c.Optional.start(ctx)
}

// WaitForSync waits until every cache has synced, which takes for ever while the CRD of pools, claims
// or node classes is missing. It reports false if the context ended first.
func (c *Cache) WaitForSync(ctx context.Context) bool {
	c.KarpenterInformers.WaitForCacheSync(ctx.Done())
	c.Informers.WaitForCacheSync(ctx.Done())
	return cache.WaitForCacheSync(ctx.Done(), c.pods.HasSynced, c.nodes.HasSynced, c.claims.HasSynced, c.Optional.syncedOrRefused) && ctx.Err() == nil
}
