package metrics

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
)

var (
	typeCPU    = gauge("karpenter_cloudprovider_instance_type_cpu_cores", "vCPUs of an instance type.", labelInstanceType)
	typeMemory = gauge("karpenter_cloudprovider_instance_type_memory_bytes", "Memory that a node of the instance type has.", labelInstanceType)
	available  = gauge("karpenter_cloudprovider_instance_type_offering_available",
		"1 if a pool's node class can launch the offering just now, and 0 while it is sold out or barred.", labelInstanceType, labelCapacityType, labelZone)
	priceEstimate = gauge("karpenter_cloudprovider_instance_type_offering_price_estimate",
		"The offering's price in dollars an hour, without NodeOverlays.", labelInstanceType, labelCapacityType, labelZone)
)

// reportOfferings merges the pools' classes: an offering is available if any can launch it, at the lowest of their prices.
// A region has tens of thousands of offerings, so those of a type that is not in use are reported only while they are unavailable.
func (r *Reporter) reportOfferings(s scrape) {
	type key struct{ instanceType, capacityType, zone string }
	type offer struct {
		price     float64
		available bool
	}
	classes, seen, offers := sets.New[string](), sets.New[string](), map[key]offer{}
	for _, pool := range r.env.Cache.Pools() {
		classes.Insert(pool.Spec.Template.Spec.NodeClassRef.Name)
	}
	inUse := r.typesInUse()
	wanted := func(instanceType string) bool { return r.options.AllOfferings || inUse.Has(instanceType) }
	for _, class := range sets.List(classes) {
		instanceTypes, _ := r.env.Cloud.InstanceTypes(class) // A class that is not ready sells nothing.
		for _, t := range instanceTypes {
			if wanted(t.Name) && !seen.Has(t.Name) {
				seen.Insert(t.Name)
				s.set(typeCPU, amount(*t.Capacity.Cpu()), t.Name)
				s.set(typeMemory, amount(*t.Capacity.Memory()), t.Name)
			}
			for _, o := range t.Offerings {
				k, merged := key{t.Name, string(o.CapacityType), o.Zone}, offer{o.Price, o.Unavailable == ""}
				if other, twice := offers[k]; twice {
					merged = offer{min(merged.price, other.price), merged.available || other.available}
				}
				offers[k] = merged
			}
		}
	}
	for k, o := range offers {
		if wanted(k.instanceType) || !o.available {
			s.set(available, oneIf(o.available), k.instanceType, k.capacityType, k.zone)
		}
		if wanted(k.instanceType) {
			s.set(priceEstimate, o.price, k.instanceType, k.capacityType, k.zone)
		}
	}
}

// typesInUse includes those of nodes that no pool owns, since dashboards join any node with its price.
func (r *Reporter) typesInUse() sets.Set[string] {
	types := sets.New[string]()
	nodes, _ := r.env.Cache.Nodes.List(labels.Everything()) // Listers return no errors.
	for _, node := range nodes {
		types.Insert(node.Labels[corev1.LabelInstanceTypeStable])
	}
	for _, claim := range r.env.Cache.Claims() {
		types.Insert(claim.Labels[corev1.LabelInstanceTypeStable])
	}
	return types
}
