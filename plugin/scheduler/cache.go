package scheduler

import (
	"maps"
	"sync"

	corev1 "k8s.io/api/core/v1"
	schedulercache "k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// Cache reads the scheduler's cache, which has the pods that it is binding too. What it returns is
// shared between callers until the node or its pods change.
type Cache struct {
	cache schedulercache.Cache

	mu    sync.Mutex
	views map[string]view
}

type view struct {
	cluster.Node
	generation int64
}

// CacheOf returns a reader of the cache.
func CacheOf(cache schedulercache.Cache) *Cache {
	return &Cache{cache: cache, views: map[string]view{}}
}

// Nodes returns the scheduler's view of all nodes at one moment.
func (c *Cache) Nodes() map[string]cluster.Node {
	// UpdateSnapshot would be cheaper, but it consumes changes that the scheduler's own snapshot needs.
	dump := c.cache.Dump()
	c.mu.Lock()
	defer c.mu.Unlock()
	nodes := make(map[string]cluster.Node, len(dump.Nodes))
	for name, info := range dump.Nodes {
		if info.Node() != nil {
			nodes[name] = c.convert(name, info)
		}
	}
	if len(c.views) > len(nodes) {
		maps.DeleteFunc(c.views, func(name string, _ view) bool { return nodes[name].Node == nil })
	}
	return nodes
}

// Node returns the scheduler's view of one node.
func (c *Cache) Node(name string) (cluster.Node, bool) {
	info, err := c.cache.GetNode(name)
	if err != nil || info.Node() == nil {
		return cluster.Node{}, false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.convert(name, info), true
}

func (c *Cache) convert(name string, info *framework.NodeInfo) cluster.Node {
	last, known := c.views[name]
	if known && last.generation == info.Generation {
		return last.Node
	}
	node := cluster.Node{Node: info.Node(), Requested: cluster.Resources{
		corev1.ResourceCPU:              info.Requested.MilliCPU,
		corev1.ResourceMemory:           info.Requested.Memory,
		corev1.ResourceEphemeralStorage: info.Requested.EphemeralStorage,
		corev1.ResourcePods:             int64(len(info.Pods)),
	}}
	node.Requested.Add(info.Requested.ScalarResources, 1)
	node.Pods, node.PodIndex = cluster.NewPodIndex(info.Pods, last.PodIndex)
	c.views[name] = view{node, info.Generation}
	return node
}
