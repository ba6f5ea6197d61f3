package cluster

import (
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
)

// Resources are amounts in the scheduler's units: thousandths of a CPU, and whole units of the rest.
type Resources map[corev1.ResourceName]int64

// maxAmount leaves room to add up absurd requests without overflow.
const maxAmount = math.MaxInt64 >> 10

// Amount converts a quantity to the scheduler's units.
func Amount(name corev1.ResourceName, quantity resource.Quantity) int64 {
	// An exact comparison would first write out a quantity such as 1e9999999 in full.
	roughly := quantity.AsApproximateFloat64()
	if name == corev1.ResourceCPU {
		if roughly > maxAmount/1000 {
			return maxAmount
		}
		return quantity.MilliValue()
	}
	if roughly > maxAmount {
		return maxAmount
	}
	return quantity.Value()
}

// Quantity is the reverse of Amount.
func Quantity(name corev1.ResourceName, amount int64) resource.Quantity {
	switch {
	case name == corev1.ResourceCPU:
		return *resource.NewMilliQuantity(amount, resource.DecimalSI)
	case amount >= 1<<20 && amount%(1<<10) == 0:
		return *resource.NewQuantity(amount, resource.BinarySI)
	default:
		return *resource.NewQuantity(amount, resource.DecimalSI)
	}
}

// Requests is what the scheduler counts for a pod, its place among the node's pods included.
func Requests(pod *corev1.Pod) Resources {
	requests := Resources{corev1.ResourcePods: 1}
	options := resourcehelper.PodResourcesOptions{UseStatusResources: pod.Spec.NodeName != "", InPlacePodLevelResourcesVerticalScalingEnabled: true}
	for name, quantity := range resourcehelper.PodRequests(pod, options) {
		if amount := Amount(name, quantity); amount > 0 {
			requests[name] = amount
		}
	}
	return requests
}

// Add adds other, the given number of times.
func (r Resources) Add(other Resources, times int) {
	for name, amount := range other {
		r[name] += amount * int64(times)
	}
}

// List converts to the API's form.
func (r Resources) List() corev1.ResourceList {
	list := make(corev1.ResourceList, len(r))
	for name, amount := range r {
		list[name] = Quantity(name, amount)
	}
	return list
}
