package kube

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/informers/externalversions"
)

// Gated holds the caches that only a feature behind a gate needs. They are apart from the others,
// so that a missing CRD or permission costs that feature alone.
type Gated struct {
	Custom externalversions.SharedInformerFactory
	Kube   informers.SharedInformerFactory

	awaited map[string]*gatedCache
}

type gatedCache struct {
	synced cache.InformerSynced
	// refusal is the API server's latest.
	refusal atomic.Pointer[error]
}

func newGated(clients Clients) *Gated {
	return &Gated{
		Custom:  externalversions.NewSharedInformerFactory(clients.Karpenter, 0),
		Kube:    informers.NewSharedInformerFactory(clients.Kube, 0),
		awaited: map[string]*gatedCache{},
	}
}

// Await makes Cache.WaitForSync wait until an informer of these factories is full, or until the API server
// has refused to list the resource. That is logged once; the cache is then empty, and fills if the
// refusal ends. Call it before the caches are started. Features may share a resource.
func (g *Gated) Await(resource string, informer cache.SharedInformer) error {
	if g.awaited[resource] != nil {
		return nil
	}
	c := &gatedCache{synced: informer.HasSynced}
	err := informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, reflector *cache.Reflector, err error) {
		var remedy string
		switch {
		case apierrors.IsNotFound(err):
			remedy = "install its CRD"
		case apierrors.IsForbidden(err):
			remedy = "allow list and watch on it"
		default:
			cache.DefaultWatchErrorHandler(ctx, reflector, err)
			return
		}
		if c.refusal.Swap(&err) == nil {
			klog.FromContext(ctx).Error(err, "A resource cannot be read, so its feature is idle; everything else goes on", "resource", resource, "remedy", remedy)
		}
	})
	if err != nil {
		return fmt.Errorf("watching %s: %w", resource, err)
	}
	g.awaited[resource] = c
	return nil
}

func (g *Gated) settled() bool {
	for _, c := range g.awaited {
		if !c.synced() && c.refusal.Load() == nil {
			return false
		}
	}
	return true
}

// Forbidden names, sorted, the resources whose caches are empty for want of a permission.
func (g *Gated) Forbidden() (resources []string) {
	for resource, c := range g.awaited {
		if refusal := c.refusal.Load(); !c.synced() && refusal != nil && apierrors.IsForbidden(*refusal) {
			resources = append(resources, resource)
		}
	}
	slices.Sort(resources)
	return resources
}

func (g *Gated) start(ctx context.Context) {
	g.Custom.Start(ctx.Done())
	g.Kube.Start(ctx.Done())
}
