package scheduler

import (
	"maps"
	"sync"

	corev1 "k8s.io/api/core/v1"
	schedulercache "k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// Cache reads the scheduler's cache, which also has the pods that are being bound. The nodes that it
// returns are shared between callers, so never modify them.
type Cache struct {
	takeChanges func() nodeChanges

	// mu is held from reading a node until it is stored, so that an older copy never replaces a newer one.
	mu    sync.Mutex
	nodes map[string]cluster.Node
	// generations has that of the NodeInfo which each node was made from.
	generations map[string]int64
}

// TrackCache returns a reader that copies only the nodes that have changed since it last read. All
// writes must from then on go to the returned cache, and not to the given one.
func TrackCache(source schedulercache.Cache) (*Cache, schedulercache.Cache) {
	tracking := &changeTrackingCache{Cache: source}
	return newCache(tracking.takeChanges), tracking
}

func newCache(takeChanges func() nodeChanges) *Cache {
	return &Cache{takeChanges: takeChanges, nodes: map[string]cluster.Node{}, generations: map[string]int64{}}
}

// Nodes returns all nodes and their pods at one moment, by name.
func (c *Cache) Nodes() map[string]cluster.Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refresh()
	return maps.Clone(c.nodes)
}

// Node returns one node and its pods, if it exists.
func (c *Cache) Node(name string) (cluster.Node, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refresh()
	node, exists := c.nodes[name]
	return node, exists
}

// refresh copies the nodes that have changed.
func (c *Cache) refresh() {
	changes := c.takeChanges()
	for name, info := range changes.infos {
		c.store(name, info)
	}
	if changes.complete {
		for name := range c.nodes {
			if changes.infos[name] == nil {
				c.store(name, nil)
			}
		}
	}
}

// store brings a node up to date with its NodeInfo. The scheduler keeps one without a Node for as long as
// pods name a node that is gone.
func (c *Cache) store(name string, info *framework.NodeInfo) {
	if info == nil || info.Node() == nil {
		delete(c.nodes, name)
		delete(c.generations, name)
		return
	}
	if generation, known := c.generations[name]; known && generation == info.Generation {
		return
	}
	node := cluster.Node{Node: info.Node(), Requested: cluster.Resources{
		corev1.ResourceCPU:              info.Requested.MilliCPU,
		corev1.ResourceMemory:           info.Requested.Memory,
		corev1.ResourceEphemeralStorage: info.Requested.EphemeralStorage,
		corev1.ResourcePods:             int64(len(info.Pods)),
	}}
	node.Requested.Add(info.Requested.ScalarResources, 1)
	node.Pods, node.PodIndex = cluster.NewPodIndex(info.Pods, c.nodes[name].PodIndex)
	c.nodes[name], c.generations[name] = node, info.Generation
}
