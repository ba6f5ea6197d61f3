package planner

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/device"
)

// Filters are the scheduler's own filter plugins. The planner proposes; they only ever say no.
type Filters interface {
	// View returns the pod as the filters of its profile see it.
	View(pod *corev1.Pod) View
	// Screen judges the pod by each node's labels and taints alone. It returns, for each node,
	// the objection or "". One that the pod would meet on any node ends in OnEveryNode.
	Screen(ctx context.Context, pod *corev1.Pod, nodes []*corev1.Node) ([]string, error)
	// Verify makes the assignments in order on a copy of the nodes, and returns those that a filter refused.
	Verify(ctx context.Context, nodes []cluster.Node, assignments []Assignment) ([]Refusal, error)
}

// OnEveryNode ends an objection to the pod itself, such as that its volume claim is missing.
const OnEveryNode = ", whatever the node"

// Extenders is what Filters also implement if they belong to a running scheduler. The planner does
// not use it, because it makes requests, and because an extender can judge only a node that exists.
type Extenders interface {
	// AskExtenders returns the objection of the first extender that refuses the node, or "".
	AskExtenders(pod *corev1.Pod, node *corev1.Node) (string, error)
}

// View is a pod under its profile's plugins and their arguments.
type View struct {
	// Pod has the profile's hard default spreading written out, and lacks what no plugin reads.
	Pod *corev1.Pod
	// Requests leaves out the resources that the profile ignores.
	Requests cluster.Resources
	// Added lists what the profile asks of node labels for every pod.
	Added []karpv1.Requirement
	// RequiredDrivers are the CSI drivers whose volumes are kept off the nodes that do not run them.
	RequiredDrivers []string
	// RequiredFeatures must be among the declared features of its node.
	RequiredFeatures []string
	// Unasked names a filter plugin of the profile that can be asked only as a pod binds, or is "".
	// Nothing can then show beforehand that a node will take the pod.
	Unasked string
	// Devices is what the pod asks of Dynamic Resource Allocation, or nil. Meter is set if it is.
	Devices *device.Demand
	Meter   DeviceMeter

	devices *groupDevices
}

// Assignment puts copies of a pod on a node.
type Assignment struct {
	Pod *corev1.Pod
	// Node is an index into the nodes.
	Node  int
	Count int
}

// Refusal is an assignment that could be made only in part, or not at all.
type Refusal struct {
	// Assignment is an index into the assignments.
	Assignment int
	// Count is how many of its pods were refused.
	Count  int
	Reason string
}
