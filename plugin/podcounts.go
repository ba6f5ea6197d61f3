package plugin

import (
	"iter"
	"sync"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

// cachedPodCounts is who is on a node, assumed pods included.
type cachedPodCounts struct {
	slot.PodCounts
	generation int64
}

// podCountCache saves counting a node's pods again until they change. It starts afresh with each board,
// and so forgets the nodes that no longer hold anything.
type podCountCache struct {
	mu     sync.Mutex
	slots  *slot.Slots
	byNode map[string]*cachedPodCounts
}

func (t *podCountCache) of(published *slot.Slots, info fwk.NodeInfo, pending *slot.PendingPods) *cachedPodCounts {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.slots != published {
		t.slots, t.byNode = published, map[string]*cachedPodCounts{}
	}
	if known := t.byNode[info.Node().Name]; known != nil && known.generation == info.GetGeneration() {
		return known
	}
	counted := &cachedPodCounts{generation: info.GetGeneration(), PodCounts: pending.CountPods(podsOf(info))}
	t.byNode[info.Node().Name] = counted
	return counted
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
