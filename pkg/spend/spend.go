// Package spend says who a node's price is spent on: the namespaces whose pods request its room, and nobody for
// the room that is idle. It also names the workloads that a node was bought for. It does no I/O.
//
// The price is first divided among the node's accelerators, CPUs and memory. A pod then pays the share of each
// that it requests of the node's allocatable.
package spend

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
)

const (
	// acceleratorShare is the part of a node's price that its accelerators stand for, if it has any. It is a share and
	// not a price for each, because it then holds for spot, and for a GPU that is advertised as many.
	acceleratorShare = 0.7
	// bytesPerCPU is the memory that costs as much as one CPU, as the prices of EC2's c, m and r families have it.
	bytesPerCPU = 8 << 30

	// The same hardware is advertised under both names.
	neuron, neuronCore corev1.ResourceName = "aws.amazon.com/neuron", "aws.amazon.com/neuroncore"
)

// Bill is a cost in dollars an hour, in parts that sum to it. The zero value is an empty bill.
type Bill struct {
	// Namespaces has an entry for each namespace with a pod, even if it requests nothing.
	Namespaces map[string]float64
	// Idle is the cost of the room that no pod requests.
	Idle float64
}

// AddPods adds a node that runs these pods.
func (b *Bill) AddPods(price float64, allocatable corev1.ResourceList, pods []*corev1.Pod) {
	node, reuse := NewNode(allocatable), corev1.ResourceList{}
	for _, pod := range pods {
		node.Request(pod.Namespace, resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{Reuse: reuse, UseStatusResources: true}))
	}
	b.Add(price, node)
}

// Add adds a node. All the price of one that has no allocatable yet is idle.
func (b *Bill) Add(price float64, node *Node) {
	if b.Namespaces == nil {
		b.Namespaces = map[string]float64{}
	}
	rates, idle := node.rates(), 1.0
	for _, each := range node.namespaces {
		share := 0.0
		for kind, amount := range each.requests {
			share += amount * rates[kind]
		}
		b.Namespaces[each.namespace] += price * share
		idle -= share
	}
	b.Idle += price * max(idle, 0) // Rounding may take a full node below zero.
}

// The kinds of room that are paid for.
const (
	cpu = iota
	memory
	accelerators
	kinds
)

// room is an amount of each kind.
type room [kinds]float64

// namespaceRequests is the sum of one namespace's requests on a node.
type namespaceRequests struct {
	namespace string
	requests  room
}

// Node collects what each namespace requests of one node. It is for callers that have the pods' requests at hand, or
// know of DRA devices; others use Bill.AddPods.
type Node struct {
	offers room
	// devicesPer has, for each resource that is an accelerator of this node, how many devices one unit is.
	devicesPer map[corev1.ResourceName]float64
	// namespaces are in the order of their first requests, so that equal inputs give equal sums.
	namespaces []namespaceRequests
	index      map[string]int
}

// NewNode returns a node with no pods.
func NewNode(allocatable corev1.ResourceList) *Node {
	n := &Node{devicesPer: map[corev1.ResourceName]float64{}, index: map[string]int{}}
	n.offers[cpu], n.offers[memory] = amount(allocatable, corev1.ResourceCPU), amount(allocatable, corev1.ResourceMemory)
	for name := range allocatable {
		switch count, chips := amount(allocatable, name), amount(allocatable, neuron); {
		case count == 0 || !IsAccelerator(name):
		case name == neuronCore && chips > 0:
			n.devicesPer[name] = chips / count
		default:
			n.devicesPer[name] = 1
			n.offers[accelerators] += count
		}
	}
	return n
}

// Request adds a pod's requests.
func (n *Node) Request(namespace string, requests corev1.ResourceList) {
	sum := n.requestsOf(namespace)
	sum[cpu] += amount(requests, corev1.ResourceCPU)
	sum[memory] += amount(requests, corev1.ResourceMemory)
	for name, devices := range n.devicesPer {
		sum[accelerators] += devices * amount(requests, name)
	}
}

// PublishDevices says how many accelerators DRA drivers publish on the node. A device plugin may advertise the same ones.
func (n *Node) PublishDevices(count int) {
	n.offers[accelerators] = max(n.offers[accelerators], float64(count))
}

// AllocateDevices adds those of the published accelerators that a namespace's claims have.
func (n *Node) AllocateDevices(namespace string, count float64) {
	n.requestsOf(namespace)[accelerators] += count
}

func (n *Node) requestsOf(namespace string) *room {
	i, known := n.index[namespace]
	if !known {
		i = len(n.namespaces)
		n.index[namespace], n.namespaces = i, append(n.namespaces, namespaceRequests{namespace: namespace})
	}
	return &n.namespaces[i].requests
}

// rates returns the share of the node's price that one unit of each kind costs.
func (n *Node) rates() (rates room) {
	var shares, requested room
	if n.offers[accelerators] > 0 {
		shares[accelerators] = acceleratorShare
	}
	if inCPUs := n.offers[cpu] + n.offers[memory]/bytesPerCPU; inCPUs > 0 {
		shares[cpu] = (1 - shares[accelerators]) * n.offers[cpu] / inCPUs
		shares[memory] = 1 - shares[accelerators] - shares[cpu]
	}
	for kind, offered := range n.offers {
		for _, each := range n.namespaces {
			requested[kind] += each.requests[kind]
		}
		// Requests exceed the allocatable when it has shrunk under running pods.
		if offered > 0 {
			rates[kind] = shares[kind] / max(offered, requested[kind])
		}
	}
	return rates
}

// IsAccelerator reports whether the resource is a GPU, a part of one, or a chip for machine learning.
func IsAccelerator(name corev1.ResourceName) bool {
	switch name {
	case "nvidia.com/gpu", "nvidia.com/gpu.shared", "amd.com/gpu", "habana.ai/gaudi", neuron, neuronCore:
		return true
	}
	return strings.HasPrefix(string(name), "nvidia.com/mig-")
}

// IsAcceleratorDriver reports whether a DRA driver's devices are accelerators, and not, say, network interfaces.
func IsAcceleratorDriver(driver string) bool {
	return strings.HasPrefix(driver, "gpu.") || strings.HasPrefix(driver, "neuron.")
}

func amount(list corev1.ResourceList, name corev1.ResourceName) float64 {
	quantity := list[name]
	// The bound keeps sums of absurd quantities finite.
	return min(max(quantity.AsApproximateFloat64(), 0), 1e30)
}
