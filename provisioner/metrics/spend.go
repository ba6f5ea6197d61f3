package metrics

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/device"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spend"
)

var (
	namespaceCost = gauge("karpenter_scheduler_namespace_cost_dollars_per_hour",
		"The part of the pool's cost that the namespace's pods request. With the idle cost, the parts sum to the pool's.", labelPool, "namespace")
	idleCost = gauge("karpenter_scheduler_idle_cost_dollars_per_hour",
		"The part of the pool's cost that no pod requests, headroom and nodes that are starting included.", labelPool)
)

// requestsByNode has, by a node's name, what each namespace requests there. It lasts for one scrape.
type requestsByNode map[string]*spend.Node

// of takes nil, for an instance that has no Node.
func (r requestsByNode) of(node *corev1.Node) *spend.Node {
	if node != nil && r[node.Name] != nil {
		return r[node.Name]
	}
	return spend.NewNode(nil)
}

// addAccelerators adds those that DRA drivers publish. Claims that share one pay equal parts of it.
func (r requestsByNode) addAccelerators(inventory *device.Inventory) {
	holders := map[device.ID][]string{}
	for _, claim := range inventory.Claims() {
		for _, result := range device.Consumed(claim.Status.Allocation) {
			id := device.ID{Driver: result.Driver, Pool: result.Pool, Device: result.Device}
			holders[id] = append(holders[id], claim.Namespace)
		}
	}
	for name, node := range r {
		published := 0
		for slice, d := range inventory.Published(name).Devices() {
			if !spend.IsAcceleratorDriver(slice.Driver) {
				continue
			}
			published++
			namespaces := holders[device.ID{Driver: slice.Driver, Pool: slice.Pool.Name, Device: d.Name}]
			for _, namespace := range namespaces {
				node.AllocateDevices(namespace, 1/float64(len(namespaces)))
			}
		}
		node.PublishDevices(published)
	}
}

// bills has each pool's, by name.
type bills map[string]*spend.Bill

func (b bills) of(pool string) *spend.Bill {
	if b[pool] == nil {
		b[pool] = &spend.Bill{}
	}
	return b[pool]
}

func (b bills) report(s scrape) {
	for pool, bill := range b {
		s.set(idleCost, bill.Idle, pool)
		for namespace, cost := range bill.Namespaces {
			s.set(namespaceCost, cost, pool, namespace)
		}
	}
}
