package plugin

import (
	"iter"
	"sync"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

// tally is who is on a node, assumed pods included.
type tally struct {
	slot.PodCounts
	generation int64
}

// tallies saves counting a node's pods again until they change. It starts afresh with each board,
// and so forgets the nodes that no longer hold anything.
type tallies struct {
	mu     sync.Mutex
	board  *slot.Slots
	byNode map[string]*tally
}

func (t *tallies) of(board *slot.Slots, info fwk.NodeInfo, ledger *slot.PendingPods) *tally {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.board != board {
		t.board, t.byNode = board, map[string]*tally{}
	}
	if known := t.byNode[info.Node().Name]; known != nil && known.generation == info.GetGeneration() {
		return known
	}
	counted := &tally{generation: info.GetGeneration(), PodCounts: ledger.CountPods(podsOf(info))}
	t.byNode[info.Node().Name] = counted
	return counted
}

func podsOf(info fwk.NodeInfo) iter.Seq[*corev1.Pod] {
	return func(yield func(*corev1.Pod) bool) {
		for _, resident := range info.GetPods() {
			if !yield(resident.GetPod()) {
				return
			}
		}
	}
}
