// Package cluster holds the snapshot that plans are made on.
package cluster

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
)

// Snapshot is a cluster at one moment. Its objects are shared with caches: never modify one.
type Snapshot struct {
	// Nodes are those that exist and those on their way, in any order.
	Nodes      []Node
	DaemonSets []*appsv1.DaemonSet
	Listers
}

// Listers find the objects that pods refer to.
type Listers struct {
	Namespaces     corelisters.NamespaceLister
	VolumeClaims   corelisters.PersistentVolumeClaimLister
	Volumes        corelisters.PersistentVolumeLister
	StorageClasses storagelisters.StorageClassLister
	// PoolRefusals is nil where nothing is learnt from nodes, as in a plan from files.
	PoolRefusals PoolRefusals
}

// PoolRefusals knows the pools whose new nodes have been refusing a group's pods.
type PoolRefusals interface {
	// Of returns, by the pool's name, why nothing is to be bought there for the group of this key and pod.
	Of(key string, pod *corev1.Pod) map[string]string
}

// Node is a node and what takes room on it.
type Node struct {
	// Node is the node as it will be once it takes pods. For one on its way that is a made-up
	// object with the expected labels and allocatable, and without the taints that will go.
	Node *corev1.Node
	// Pods are those bound or assumed, and a stand-in for each pod that room is held for.
	// One stand-in may be listed many times.
	Pods []*corev1.Pod
	// PodIndex, if set, saves reading the pods again.
	PodIndex PodIndex
	// Requested is the sum of the pods' requests. If nil, it is worked out from Pods.
	Requested Resources
	// VolumeLimits is how many volumes of each CSI driver the node can attach; others are unbounded.
	VolumeLimits map[string]int32
	// CSINode is the real one of a node that has settled. If it is nil, every driver is taken to be on its way.
	CSINode *storagev1.CSINode
	// Refuses has, by the group's key, why the node takes none of a group's pods although they may pass the filters.
	Refuses map[string]string
	// AwaitsDaemons holds room for the DaemonSets that belong here and have no pod in Pods yet.
	AwaitsDaemons bool
	// Closed nodes take no more pods, but still count as topology domains. A node being emptied
	// is closed, and lists only the pods that will stay.
	Closed bool
}

// LacksDriver reports whether a CSI driver is known not to run on the node.
func (n *Node) LacksDriver(name string) bool {
	return n.CSINode != nil && !slices.ContainsFunc(n.CSINode.Spec.Drivers, func(driver storagev1.CSINodeDriver) bool { return driver.Name == name })
}
