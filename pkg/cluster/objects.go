// Package cluster describes nodes with their pods, and answers the questions about them that many packages share.
package cluster

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
)

// Objects are a cluster's nodes, pods and DaemonSets at one moment. A snapshot adds the pools and the pending pods.
// They are shared with caches: never modify one.
type Objects struct {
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
	// CSIDrivers and StorageCapacities may both be nil, if there are none.
	CSIDrivers        storagelisters.CSIDriverLister
	StorageCapacities storagelisters.CSIStorageCapacityLister
	// PoolRefusals is nil where nothing is learnt from nodes, as in a plan from files.
	PoolRefusals PoolRefusals
}

// PoolRefusals knows the pools whose new nodes have been refusing a group's pods.
type PoolRefusals interface {
	// Of returns, by the pool's name, why nothing is to be bought there for the group of this key and pod.
	Of(key string, pod *corev1.Pod) map[string]string
}
