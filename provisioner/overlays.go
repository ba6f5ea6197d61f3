package provisioner

import (
	"errors"
	"maps"
	"reflect"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/labels"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1alpha1"
	overlaylisters "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/listers/karpenter/v1alpha1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/overlay"
)

// overlays keeps the NodeOverlays resolved. That is done when they are asked for, so no plan
// depends on a loop having run first, or on the overlays' status.
type overlays struct {
	// lister is nil unless overlays are in use.
	lister    overlaylisters.NodeOverlayLister
	listeners []func()
	stale     atomic.Bool

	mu  sync.Mutex
	set *overlay.Set
	// sold has the types that each class last offered. A conflict outlasts a class's outage.
	sold   map[string][]offering.InstanceType
	layers map[string]poolLayer
}

type poolLayer struct {
	pool  *karpv1.NodePool
	layer *overlay.Layer
}

// UseOverlays makes NodeOverlays count in TypesOfPool and TypesOfClaim. Call it before Start.
func (e *Env) UseOverlays() error {
	o, informer := &e.overlays, e.Gated.Custom.Karpenter().V1alpha1().NodeOverlays()
	o.lister = informer.Lister()
	o.stale.Store(true)
	changed := func() {
		o.stale.Store(true)
		for _, notify := range o.listeners {
			notify()
		}
	}
	return errors.Join(
		e.Gated.Await("nodeoverlays", informer.Informer()),
		Watch(informer.Informer(), func(old, current *v1alpha1.NodeOverlay) {
			if old == nil || current == nil || old.Generation != current.Generation || !reflect.DeepEqual(old.Spec, current.Spec) {
				changed()
			}
		}),
		e.WatchPools(func(old, pool *karpv1.NodePool) {
			if old == nil || pool == nil || !maps.Equal(old.OwnLabels(), pool.OwnLabels()) {
				changed()
			}
		}))
}

// OnOverlayChange registers, before Start, a function that is called and must not block when overlays
// may have changed a price or a capacity.
func (e *Env) OnOverlayChange(notify func()) {
	e.overlays.listeners = append(e.overlays.listeners, notify)
}

// TypesOfPool is Cloud.InstanceTypes for a pool's class, with the overlays that bear on the pool.
func (e *Env) TypesOfPool(pool *karpv1.NodePool) ([]offering.InstanceType, error) {
	class := pool.Spec.Template.Spec.NodeClassRef.Name
	listed, err := e.Cloud.InstanceTypes(class)
	if err != nil || e.overlays.lister == nil {
		return listed, err
	}
	return e.layerOfPool(pool, listed).Apply(class, listed), nil
}

// TypesOfClaim is TypesOfPool for a claim, which may have no pool.
func (e *Env) TypesOfClaim(claim *karpv1.NodeClaim) ([]offering.InstanceType, error) {
	class := claim.Spec.NodeClassRef.Name
	listed, err := e.Cloud.InstanceTypes(class)
	if err != nil {
		return nil, err
	}
	return e.LayerOf(claim).Apply(class, listed), nil
}

// LayerOf returns the overlays that bear on a claim's pool or, without one, on the claim's own labels.
func (e *Env) LayerOf(claim *karpv1.NodeClaim) *overlay.Layer {
	if e.overlays.lister == nil {
		return nil
	}
	if pool := e.PoolOf(claim); pool != nil {
		return e.layerOfPool(pool, nil)
	}
	ref := claim.Spec.NodeClassRef
	e.overlays.mu.Lock()
	defer e.overlays.mu.Unlock()
	return e.resolved().Layer(labels.Merge(claim.Labels, labels.Set{karpv1.NodeClassLabel(ref): ref.Name}))
}

// OverlayStatuses says what has become of each overlay. The result is shared.
func (e *Env) OverlayStatuses() []overlay.Status {
	o := &e.overlays
	if o.lister == nil {
		return nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, pool := range e.Pools() {
		class := pool.Spec.Template.Spec.NodeClassRef.Name
		listed, _ := e.Cloud.InstanceTypes(class) // A class that is not ready has no news.
		o.notice(class, listed)
	}
	return e.resolved().Verdicts
}

// layerOfPool takes the types of the pool's class, if the caller has them.
func (e *Env) layerOfPool(pool *karpv1.NodePool, listed []offering.InstanceType) *overlay.Layer {
	o := &e.overlays
	o.mu.Lock()
	defer o.mu.Unlock()
	o.notice(pool.Spec.Template.Spec.NodeClassRef.Name, listed)
	set := e.resolved()
	if o.layers[pool.Name].pool != pool {
		o.layers[pool.Name] = poolLayer{pool, set.Layer(pool.OwnLabels())}
	}
	return o.layers[pool.Name].layer
}

// notice has the overlays resolved again if a class offers other things than it did. Prices and
// shortages, which change far more often, make no difference to a conflict.
func (o *overlays) notice(class string, listed []offering.InstanceType) {
	last := o.sold[class]
	if len(listed) == 0 || len(last) > 0 && &last[0] == &listed[0] {
		return
	}
	if offering.SameRange(last, listed) {
		o.sold[class] = listed
	} else {
		o.stale.Store(true)
	}
}

// resolved needs the lock.
func (e *Env) resolved() *overlay.Set {
	o := &e.overlays
	if !o.stale.Swap(false) {
		return o.set
	}
	var markets []overlay.PoolTypes
	sold := map[string][]offering.InstanceType{}
	for _, pool := range e.Pools() {
		class := pool.Spec.Template.Spec.NodeClassRef.Name
		if sold[class] == nil {
			if sold[class], _ = e.Cloud.InstanceTypes(class); len(sold[class]) == 0 {
				sold[class] = o.sold[class]
			}
		}
		markets = append(markets, overlay.PoolTypes{Pool: pool, Types: sold[class]})
	}
	all, _ := o.lister.List(labels.Everything()) // Listers return no errors.
	o.set, o.sold, o.layers = overlay.Resolve(all, markets), sold, map[string]poolLayer{}
	return o.set
}
