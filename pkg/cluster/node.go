package cluster

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
)

// Node is a node and what takes room on it.
type Node struct {
	// Node is the node as it will be once it takes pods. For one on its way that is a made-up
	// object with the expected labels and allocatable, and without the taints that will go.
	Node *corev1.Node
	// Pods are those bound or assumed, and a stand-in (a pod of the same group) for each pod that room is held for.
	// One stand-in may be listed many times.
	Pods []*corev1.Pod
	// PodIndex, if set, saves reading the pods again.
	PodIndex PodIndex
	// Requested is the sum of the pods' requests. If nil, it is worked out from Pods.
	Requested Resources
	// VolumeLimits is how many volumes of each CSI driver the node can attach; others are unbounded.
	VolumeLimits map[string]int32
	// CSINode is the real one of a node whose storage drivers have had time to start. If it is nil, every driver is taken to be on its way.
	CSINode *storagev1.CSINode
	// Refuses has, by the group's key, why the node takes none of a group's pods although they may pass the filters.
	Refuses map[string]string
	// AwaitsDaemons holds room for the DaemonSets that belong here and have no pod in Pods yet.
	AwaitsDaemons bool
	// Closed nodes take no more pods, but still count as topology domains. A node being emptied
	// is closed, and lists only the pods that will stay.
	Closed bool
}

// Used is the sum of the pods' requests. Do not modify it.
func (n *Node) Used() Resources {
	if n.Requested != nil {
		return n.Requested
	}
	used := Resources{}
	for _, pod := range n.Pods {
		used.Add(Requests(pod), 1)
	}
	return used
}

// AwaitsDrivers reports whether the node is so new that its drivers, for storage or for devices, may be yet to start.
func (n *Node) AwaitsDrivers() bool { return n.CSINode == nil }

// LacksDriver reports whether a CSI driver is known not to run on the node.
func (n *Node) LacksDriver(name string) bool {
	return n.CSINode != nil && !slices.ContainsFunc(n.CSINode.Spec.Drivers, func(driver storagev1.CSINodeDriver) bool { return driver.Name == name })
}

// NodeSignature is equal for nodes that agree on these labels and on their taints.
func NodeSignature(node *corev1.Node, keys []string) string {
	var text strings.Builder
	for _, key := range keys {
		if value, ok := node.Labels[key]; ok {
			text.WriteByte('=')
			text.WriteString(value)
		}
		text.WriteByte(0)
	}
	for _, taint := range node.Spec.Taints {
		text.WriteString(taint.Key + "=" + taint.Value + ":" + string(taint.Effect) + ",")
	}
	if node.Spec.Unschedulable {
		text.WriteByte('!')
	}
	return text.String()
}
