package provisioner

import (
	"errors"
	"maps"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1alpha1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	overlaylisters "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/listers/karpenter/v1alpha1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/overlay"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// Offerings says what pools and claims can buy: the cloud's instance types, with the prices and capacities of
// the NodeOverlays. Those are resolved when they are asked for, so no plan depends on a loop having run first,
// or on the overlays' status.
type Offerings struct {
	cache *kube.Cache
	cloud cloud.Classes
	zones *ZoneHealth
	// lister is nil unless overlays are in use.
	lister    overlaylisters.NodeOverlayLister
	listeners []func()
	stale     atomic.Bool

	mu  sync.Mutex
	set *overlay.Set
	// offered has the types that each class last offered, so that a conflict between overlays is still found while the class is not ready.
	offered map[string][]offering.InstanceType
	layers  map[string]poolLayer
}

type poolLayer struct {
	pool  *karpv1.NodePool
	layer *overlay.Layer
}

// UseOverlays makes NodeOverlays count in TypesOfPool and TypesOfClaim. Call it before the caches are started.
func (o *Offerings) UseOverlays() error {
	informer := o.cache.Optional.Custom.Karpenter().V1alpha1().NodeOverlays()
	o.lister = informer.Lister()
	o.stale.Store(true)
	changed := func() {
		o.stale.Store(true)
		for _, notify := range o.listeners {
			notify()
		}
	}
	return errors.Join(
		o.cache.Optional.Register("nodeoverlays", informer.Informer()),
		kube.Watch(informer.Informer(), func(old, current *v1alpha1.NodeOverlay) {
			if old == nil || current == nil || old.Generation != current.Generation || !reflect.DeepEqual(old.Spec, current.Spec) {
				changed()
			}
		}),
		o.cache.WatchPools(func(old, pool *karpv1.NodePool) {
			if old == nil || pool == nil || !maps.Equal(old.OwnLabels(), pool.OwnLabels()) {
				changed()
			}
		}))
}

// OnOverlayChange registers a function to call when overlays may have changed a price or a capacity. The
// function must not block. Register it before the caches are started.
func (o *Offerings) OnOverlayChange(notify func()) {
	o.listeners = append(o.listeners, notify)
}

// TypesOfPool is Cloud.InstanceTypes for a pool's class, with the overlays that apply to the pool, and its failing zones marked.
func (o *Offerings) TypesOfPool(pool *karpv1.NodePool) ([]offering.InstanceType, error) {
	class := pool.Spec.Template.Spec.NodeClassRef.Name
	listed, err := o.cloud.InstanceTypes(class)
	if err != nil {
		return listed, err
	}
	if o.lister != nil {
		listed = o.layerOfPool(pool, listed).Apply(class, listed)
	}
	return o.zones.apply(pool, listed, time.Now()), nil
}

// TypesOfClaim is TypesOfPool for a claim, which may have no pool. It marks no zones.
func (o *Offerings) TypesOfClaim(claim *karpv1.NodeClaim) ([]offering.InstanceType, error) {
	class := claim.Spec.NodeClassRef.Name
	listed, err := o.cloud.InstanceTypes(class)
	if err != nil {
		return nil, err
	}
	return o.LayerOf(claim).Apply(class, listed), nil
}

// LayerOf returns the overlays that apply to a claim's pool or, without one, to the claim's own labels.
func (o *Offerings) LayerOf(claim *karpv1.NodeClaim) *overlay.Layer {
	if o.lister == nil {
		return nil
	}
	if pool := o.cache.PoolOf(claim); pool != nil {
		return o.layerOfPool(pool, nil)
	}
	ref := claim.Spec.NodeClassRef
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.resolved().Layer(labels.Merge(claim.Labels, labels.Set{karpv1.NodeClassLabel(ref): ref.Name}))
}

// OverlayStatuses says what has become of each overlay. The result is shared.
func (o *Offerings) OverlayStatuses() []overlay.Status {
	if o.lister == nil {
		return nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, pool := range o.cache.Pools() {
		class := pool.Spec.Template.Spec.NodeClassRef.Name
		listed, _ := o.cloud.InstanceTypes(class) // A class that is not ready keeps the types that it last offered.
		o.noteTypes(class, listed)
	}
	return o.resolved().Statuses
}

// layerOfPool takes the types of the pool's class, if the caller has them.
func (o *Offerings) layerOfPool(pool *karpv1.NodePool, listed []offering.InstanceType) *overlay.Layer {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.noteTypes(pool.Spec.Template.Spec.NodeClassRef.Name, listed)
	set := o.resolved()
	if o.layers[pool.Name].pool != pool {
		o.layers[pool.Name] = poolLayer{pool, set.Layer(pool.OwnLabels())}
	}
	return o.layers[pool.Name].layer
}

// noteTypes has the overlays resolved again if a class offers other things than it did. Prices and
// shortages, which change far more often, make no difference to a conflict.
func (o *Offerings) noteTypes(class string, listed []offering.InstanceType) {
	last := o.offered[class]
	if len(listed) == 0 || len(last) > 0 && &last[0] == &listed[0] {
		return
	}
	if offering.SameRange(last, listed) {
		o.offered[class] = listed
	} else {
		o.stale.Store(true)
	}
}

// resolved returns the overlays with their conflicts settled, and works that out again if it is stale. The caller holds the lock.
func (o *Offerings) resolved() *overlay.Set {
	if !o.stale.Swap(false) {
		return o.set
	}
	var pools []overlay.PoolTypes
	offered := map[string][]offering.InstanceType{}
	for _, pool := range o.cache.Pools() {
		class := pool.Spec.Template.Spec.NodeClassRef.Name
		if offered[class] == nil {
			if offered[class], _ = o.cloud.InstanceTypes(class); len(offered[class]) == 0 {
				offered[class] = o.offered[class]
			}
		}
		pools = append(pools, overlay.PoolTypes{Pool: pool, Types: offered[class]})
	}
	all, _ := o.lister.List(labels.Everything()) // Listers return no errors.
	o.set, o.offered, o.layers = overlay.Resolve(all, pools), offered, map[string]poolLayer{}
	return o.set
}
