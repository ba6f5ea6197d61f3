// Package provisioner holds what the loops that buy and remove nodes share.
package provisioner

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	policylisters "k8s.io/client-go/listers/policy/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/utils/lru"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/clientset/versioned"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/informers/externalversions"
	karplisters "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/listers/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
)

// Clients are the provisioner's own connections, so that it never spends the scheduler's rate limit.
type Clients struct {
	Kube      kubernetes.Interface
	Karpenter versioned.Interface
	// EventSink writes events. It has a rate limit apart, so that a storm of them delays no work.
	EventSink kubernetes.Interface
}

// Connect makes clients with the given rate limit from the scheduler's configuration.
func Connect(config *rest.Config, qps float32, burst int) (Clients, error) {
	config = rest.AddUserAgent(rest.CopyConfig(config), "provisioner")
	limited := func() *rest.Config {
		own := rest.CopyConfig(config)
		own.RateLimiter = laneLimiter{flowcontrol.NewTokenBucketRateLimiter(qps, burst)}
		return own
	}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return laneKeeper{requestMeter{next}} })
	kube, kubeErr := kubernetes.NewForConfig(limited())
	sink, sinkErr := kubernetes.NewForConfig(limited())
	// Custom resources are not served as protocol buffers, which the scheduler asks for.
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	karpenter, karpenterErr := versioned.NewForConfig(limited())
	if err := errors.Join(kubeErr, sinkErr, karpenterErr); err != nil {
		return Clients{}, fmt.Errorf("making the provisioner's API clients: %w", err)
	}
	return Clients{Kube: kube, Karpenter: karpenter, EventSink: sink}, nil
}

// Env is the world as the loops see it. Objects from its caches are shared: never modify one.
type Env struct {
	Clients
	// Informers is the scheduler's factory, which the scheduler starts. Its pods exclude finished ones.
	Informers informers.SharedInformerFactory
	// KarpenterInformers is apart from the scheduler's, so that missing CRDs never stop scheduling.
	KarpenterInformers externalversions.SharedInformerFactory
	// Gated is for the kinds that a cluster may lack.
	Gated *Gated
	// Cloud is set after NewEnv, since a provider is built on the fields above, and before any loop is made.
	Cloud     cloud.Provider
	Events    *Recorder
	Workloads *Workloads

	Pods       corelisters.PodLister
	Nodes      corelisters.NodeLister
	PDBs       policylisters.PodDisruptionBudgetLister
	NodePools  karplisters.NodePoolLister
	NodeClaims karplisters.NodeClaimLister

	pods, nodes, claims cache.SharedIndexInformer
	pdbs                cache.SharedIndexInformer
	claimEditor         *editor[*karpv1.NodeClaim]
	poolEditor          *editor[*karpv1.NodePool]
	nodeEditor          *editor[*corev1.Node]
	claimCount          atomic.Int64
	// witnesses holds, by node name, the key of the movable pod that was last found there.
	witnesses *lru.Cache
	// causes holds, by UID, why this process deleted a claim.
	causes   *lru.Cache
	overlays overlays
}

// NewEnv registers the informers and indexes that all loops use. It starts nothing.
func NewEnv(clients Clients, shared informers.SharedInformerFactory) (*Env, error) {
	meter.Register()
	custom := externalversions.NewSharedInformerFactory(clients.Karpenter, 0)
	core, karpenter := shared.Core().V1(), custom.Karpenter().V1()
	env := &Env{
		Clients:            clients,
		Informers:          shared,
		KarpenterInformers: custom,
		Gated:              newGated(clients),
		Events:             newRecorder(),
		Pods:               core.Pods().Lister(),
		Nodes:              core.Nodes().Lister(),
		PDBs:               shared.Policy().V1().PodDisruptionBudgets().Lister(),
		NodePools:          karpenter.NodePools().Lister(),
		NodeClaims:         karpenter.NodeClaims().Lister(),
		pods:               core.Pods().Informer(),
		nodes:              core.Nodes().Informer(),
		claims:             karpenter.NodeClaims().Informer(),
		pdbs:               shared.Policy().V1().PodDisruptionBudgets().Informer(),
		witnesses:          lru.New(witnessesRemembered),
		causes:             lru.New(causesRemembered),
	}
	env.claimEditor, env.poolEditor, env.nodeEditor = newEditor(env.NodeClaims.Get), newEditor(env.NodePools.Get), newEditor(env.Nodes.Get)
	workloads, workloadsErr := newWorkloads(env)
	env.Workloads = workloads
	if err := errors.Join(workloadsErr, env.addIndexes(), env.WatchClaims(env.countClaim), env.pdbs.AddIndexers(cache.Indexers{byPodLabel: indexBy(fileUnder)})); err != nil {
		return nil, fmt.Errorf("indexing the provisioner's caches: %w", err)
	}
	return env, nil
}

// Start starts the Karpenter informers and the writing of events, which both end with the context.
// Call it once, on every replica, after all loops are made. It does not wait.
func (e *Env) Start(ctx context.Context) {
	e.Events.start(ctx, e.EventSink.CoreV1().Events(corev1.NamespaceAll))
	e.KarpenterInformers.Start(ctx.Done())
	e.Gated.Start(ctx)
}

// WaitForCaches waits until every cache is full, which takes for ever while the CRD of pools, claims
// or node classes is missing. It reports false if the context ended first.
func (e *Env) WaitForCaches(ctx context.Context) bool {
	e.KarpenterInformers.WaitForCacheSync(ctx.Done())
	e.Informers.WaitForCacheSync(ctx.Done())
	return cache.WaitForCacheSync(ctx.Done(), e.pods.HasSynced, e.nodes.HasSynced, e.claims.HasSynced, e.Gated.settled) && ctx.Err() == nil
}
