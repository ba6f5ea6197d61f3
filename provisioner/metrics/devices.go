package metrics

import karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"

const labelDriver = "driver"

var (
	poolDevices          = gauge("karpenter_scheduler_nodepool_devices", "Devices that a DRA driver has published on the pool's nodes.", labelPool, labelDriver)
	poolDevicesAllocated = gauge("karpenter_scheduler_nodepool_devices_allocated", "Those of a DRA driver's devices on the pool's nodes that are allocated to a claim, in whole or in part.", labelPool, labelDriver)
)

func (r *Reporter) reportDevices(s scrape) {
	type poolAndDriver struct{ pool, driver string }
	published, allocated := map[poolAndDriver]int{}, map[poolAndDriver]int{}
	for name, drivers := range r.env.Cache.Devices.Usage() {
		node, err := r.env.Cache.Nodes.Get(name)
		if err != nil || !r.env.Cache.HasPool(node.Labels[karpv1.LabelNodePool]) {
			continue
		}
		for _, usage := range drivers {
			key := poolAndDriver{node.Labels[karpv1.LabelNodePool], usage.Driver}
			published[key] += usage.Published
			allocated[key] += usage.Allocated
		}
	}
	for key, count := range published {
		s.set(poolDevices, float64(count), key.pool, key.driver)
		s.set(poolDevicesAllocated, float64(allocated[key]), key.pool, key.driver)
	}
}
