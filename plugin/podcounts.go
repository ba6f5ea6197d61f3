package plugin

import (
	"iter"
	"sync"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

// cachedPodCounts is valid while the node's NodeInfo has this generation.
type cachedPodCounts struct {
	slot.PodCounts
	generation int64
}

// podCountCache saves counting a node's pods again until they change. It is emptied whenever new slots
// are published, and so forgets the nodes that no longer hold anything.
type podCountCache struct {
	mu     sync.Mutex
	slots  *slot.Slots
	byNode map[string]*cachedPodCounts
}

func (c *podCountCache) of(published *slot.Slots, info fwk.NodeInfo, pending *slot.PendingPods) slot.PodCounts {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.slots != published {
		c.slots, c.byNode = published, map[string]*cachedPodCounts{}
	}
	if known := c.byNode[info.Node().Name]; known != nil && known.generation == info.GetGeneration() {
		return known.PodCounts
	}
	counted := &cachedPodCounts{generation: info.GetGeneration(), PodCounts: pending.CountPods(podsOf(info))}
	c.byNode[info.Node().Name] = counted
	return counted.PodCounts
}

func podsOf(info fwk.NodeInfo) iter.Seq[*corev1.Pod] {
	return func(yield func(*corev1.Pod) bool) {
		for _, podInfo := range info.GetPods() {
			if !yield(podInfo.GetPod()) {
				return
			}
		}
	}
}
