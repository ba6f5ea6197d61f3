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

// OptionalInformers holds the caches that only some features need. They are separate from the others,
// so that a missing CRD or permission costs that feature alone.
type OptionalInformers struct {
	// Custom is for custom resources, and Kube for Kubernetes' own kinds.
	Custom externalversions.SharedInformerFactory
	Kube   informers.SharedInformerFactory

	registered map[string]*optionalCache
}

type optionalCache struct {
	synced cache.InformerSynced
	// refusal is the latest error with which the API server has refused to list the resource.
	refusal atomic.Pointer[error]
}

func newOptionalInformers(clients Clients) *OptionalInformers {
	return &OptionalInformers{
		Custom:     externalversions.NewSharedInformerFactory(clients.Karpenter, 0),
		Kube:       informers.NewSharedInformerFactory(clients.Kube, 0),
		registered: map[string]*optionalCache{},
	}
}

// Register makes Cache.WaitForSync wait until an informer of these factories has synced, or until the API server
// has refused to list the resource. That is logged once; the cache is then empty, and fills if the
// refusal ends. Call it before the caches are started. Features may share a resource.
func (o *OptionalInformers) Register(resource string, informer cache.SharedInformer) error {
	if o.registered[resource] != nil {
		return nil
	}
	c := &optionalCache{synced: informer.HasSynced}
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
	o.registered[resource] = c
	return nil
}

func (o *OptionalInformers) syncedOrRefused() bool {
	for _, c := range o.registered {
		if !c.synced() && c.refusal.Load() == nil {
			return false
		}
	}
	return true
}

// Forbidden names, sorted, the resources whose caches are empty for want of a permission.
func (o *OptionalInformers) Forbidden() (resources []string) {
	for resource, c := range o.registered {
		if refusal := c.refusal.Load(); !c.synced() && refusal != nil && apierrors.IsForbidden(*refusal) {
			resources = append(resources, resource)
		}
	}
	slices.Sort(resources)
	return resources
}

func (o *OptionalInformers) start(ctx context.Context) {
	o.Custom.Start(ctx.Done())
	o.Kube.Start(ctx.Done())
}
