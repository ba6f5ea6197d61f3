package kube

import (
	"errors"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/device"
)

// UseDevices sets Devices. Call it before any loop is made. The factory is Informers if the scheduler watches
// devices there, and else Optional.Kube. The templates of claims are always optional, since no scheduler reads them.
func (c *Cache) UseDevices(factory informers.SharedInformerFactory, taintRules bool) (err error) {
	resources, templates := factory.Resource().V1(), c.Optional.Kube.Resource().V1().ResourceClaimTemplates()
	caches := device.Caches{
		Classes: resources.DeviceClasses().Lister(), Claims: resources.ResourceClaims().Lister(), Templates: templates.Lister(),
		Slices: resources.ResourceSlices().Informer().GetIndexer(), Nodes: c.Nodes, Pools: c.NodePools,
	}
	c.devices = map[string]cache.SharedIndexInformer{
		"deviceclasses": resources.DeviceClasses().Informer(), "resourceclaims": resources.ResourceClaims().Informer(),
		"resourceslices": resources.ResourceSlices().Informer(), "resourceclaimtemplates": templates.Informer(),
	}
	if taintRules {
		caches.TaintRules, c.devices["devicetaintrules"] = resources.DeviceTaintRules().Lister(), resources.DeviceTaintRules().Informer()
	}
	for resource, informer := range c.devices {
		if factory == c.Optional.Kube || informer == templates.Informer() {
			err = errors.Join(err, c.Optional.Register(resource, informer))
		}
	}
	if err != nil {
		return err
	}
	if c.Devices, err = device.NewInventory(caches); err != nil {
		return err
	}
	return c.WatchNodeDevices(c.Devices.Learn)
}

// WatchNodeDevices calls changed with a node's name whenever one of its ResourceSlices comes or changes.
func (c *Cache) WatchNodeDevices(changed func(nodeName string)) error {
	if c.Devices == nil {
		return nil
	}
	return Watch(c.devices["resourceslices"], func(_, slice *resourceapi.ResourceSlice) {
		if slice != nil && slice.Spec.NodeName != nil {
			changed(*slice.Spec.NodeName)
		}
	})
}

// WatchDevices calls changed whenever a pod that could get no devices may now get some.
func (c *Cache) WatchDevices(changed func()) (err error) {
	always := cache.ResourceEventHandlerFuncs{AddFunc: func(any) { changed() }, UpdateFunc: func(_, _ any) { changed() }, DeleteFunc: func(any) { changed() }}
	for resource, informer := range c.devices {
		if resource != "resourceclaims" {
			_, failure := informer.AddEventHandler(always)
			err = errors.Join(err, failure)
			continue
		}
		// The claims that are made for each pod come and go with their pods, which is noticed anyway.
		err = errors.Join(err, Watch(informer, func(old, claim *resourceapi.ResourceClaim) {
			if claim != nil && len(claim.OwnerReferences) == 0 && (old == nil || old.Status.Allocation != nil && claim.Status.Allocation == nil) {
				changed()
			}
		}))
	}
	return err
}
