package device

import (
	"math"

	corev1 "k8s.io/api/core/v1"
)

const (
	// Unlimited is the Copies of a demand whose further pods take no further devices.
	Unlimited = math.MaxInt32
	// Whole is one device, in the units of Use.Amount.
	Whole = 1000
)

// Measurement is how some demands fit on some nodes.
type Measurement struct {
	// Supplies has one for each distinct state of a node's devices. SupplyOf has, for each node, an index into it,
	// or -1 for a node that is closed.
	Supplies []Supply
	SupplyOf []int
	// Reach has, for each demand, the selectors of the nodes that can use its remote devices. Supplies take no
	// account of them.
	Reach [][]*corev1.NodeSelector
}

// Supply is the devices that a node has left.
type Supply struct {
	// Free counts, by driver, the node's own devices that no claim has to itself.
	Free map[string]int64
	// Fits is indexed by demand.
	Fits []*Fit
}

// Fit is how the pods of one demand would fare on a node if no others came.
type Fit struct {
	// Copies is how many pods get their devices. If that is none, Objection says why.
	Copies    int64
	Objection Objection
	// Each has, by driver, what each pod takes of the node's own devices. Once has what the claims that they share take.
	Each, Once map[string]Use
	// Drivers are those of the node's own devices that the pod's claims get, in order.
	Drivers []string
	// Served are the extended resources that DRA serves on this node, in place of a device plugin.
	Served []corev1.ResourceName
}

// Use is what is taken of one driver's devices.
type Use struct {
	Devices int64
	// Amount is Whole for each device. Where devices are shared or partitioned, it is instead an equal part of all
	// the free ones for each pod that fits.
	Amount int64
}
