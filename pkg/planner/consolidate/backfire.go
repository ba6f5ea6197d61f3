package consolidate

import (
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/backoff"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// A move has backfired if a node has to be bought for pods that it had found room for. The cause is something that
// plans do not see, so the move would backfire again, and the workload's pods are left alone for a while.
const (
	// backfireWindow is how long after a move's end a new node, or the pod that it is bought for, is put down to the move.
	backfireWindow = time.Minute
	// A workload is left alone for initialBackoff after its first backfire, and twice as long after each further one.
	initialBackoff, maxBackoff = 10 * time.Minute, 24 * time.Hour
)

// baseline is how many pods there were when a move was planned. It tells a backfire from a scale-up.
type baseline struct {
	// replicas counts the pods of each moved workload, in the whole cluster.
	replicas map[workload.ID]int
	// movableCount is clusterState.movableCount.
	movableCount int
}

// workloadBackoff is until when a workload's pods are not moved, and how many of its moves have backfired in a row.
type workloadBackoff struct {
	until     time.Time
	backfires int
}

// backoffUntil returns when the pod may be moved again, which may be in the past.
func (h *history) backoffUntil(pod *corev1.Pod) time.Time {
	if len(h.backoffs) == 0 {
		return time.Time{}
	}
	return h.backoffs[h.workloadOf(pod)].until
}

// findBackfires finds the nodes that were bought for moved workloads that have not grown, and backs off from those
// workloads. Each node is checked once, by the pods that it has when it is first seen with any.
func (h *history) findBackfires(c *clusterState) (backfires []Backfire) {
	checkedBefore := h.checked
	h.checked = sets.New[string]()
	if len(h.moves) == 0 {
		return nil
	}
	for _, move := range h.moves {
		h.checked.Insert(move.destinations...)
	}
	isNew := func(n *node) bool { return n.Claim != nil && n.Claim.CreationTimestamp.After(h.moves[0].started) }
	replicas := sync.OnceValue(func() map[workload.ID]int { return c.countReplicas(isNew) })
	for _, n := range c.nodes {
		if !isNew(n) || h.checked.Has(n.Claim.Name) {
			continue
		}
		if _, isReplacement := n.Claim.Annotations[cluster.AnnotationMove]; isReplacement || checkedBefore.Has(n.Claim.Name) {
			h.checked.Insert(n.Claim.Name)
			continue
		}
		for _, pod := range n.movable {
			h.checked.Insert(n.Claim.Name)
			if i := slices.IndexFunc(h.moves, func(move *moveRecord) bool { return move.caused(c, n, pod, replicas) }); i >= 0 {
				backfires = append(backfires, h.backOff(h.moves[i].workloadsToBackOff(c, pod), n, c.Now)...)
			}
		}
	}
	return backfires
}

// backOff starts the next backoff of each workload that is not in one already.
func (h *history) backOff(workloads []workload.ID, bought *node, now time.Time) (backfires []Backfire) {
	for _, id := range workloads {
		b := h.backoffs[id]
		if b.until.After(now) {
			continue
		}
		b.backfires++
		b.until = now.Add(backoff.After(b.backfires, initialBackoff, maxBackoff))
		h.backoffs[id] = b
		backfires = append(backfires, Backfire{Claim: bought.Claim.Name, Workload: string(id), Until: b.until})
	}
	return backfires
}

// caused reports whether the move is why a node was bought for the pod. replicas counts each workload's pods now.
func (m *moveRecord) caused(c *clusterState, bought *node, pod *corev1.Pod, replicas func() map[workload.ID]int) bool {
	inWindow := func(t metav1.Time) bool {
		return !t.Time.Before(m.started.Truncate(time.Second)) && (m.ended.IsZero() || t.Sub(m.ended) <= backfireWindow)
	}
	if !bought.Claim.CreationTimestamp.After(m.started) {
		return false
	}
	// Spare room is bought again whenever a pod takes it, so the move is at fault only if the cluster has no more pods than before.
	if headroom.IsSpare(pod) {
		return inWindow(bought.Claim.CreationTimestamp) && countRealPods(bought.movable) == 0 && c.movableCount <= m.baseline.movableCount
	}
	id := c.Pods.Workload(pod)
	if m.baseline.replicas[id] == 0 || !inWindow(bought.Claim.CreationTimestamp) && !inWindow(pod.CreationTimestamp) || c.Pods.Draining(pod) {
		return false
	}
	if grown, known := c.Pods.GrownSince(pod, m.started); known {
		return !grown
	}
	return replicas()[id] <= m.baseline.replicas[id]
}

// workloadsToBackOff returns those to leave alone, so that a move that had a node bought for the pod is not made again.
// Any of the moved workloads may have taken the room of a spare pod.
func (m *moveRecord) workloadsToBackOff(c *clusterState, pod *corev1.Pod) []workload.ID {
	if headroom.IsSpare(pod) {
		return slices.Sorted(maps.Keys(m.baseline.replicas))
	}
	return []workload.ID{c.Pods.Workload(pod)}
}

// countReplicas counts each workload's bound pods. On the nodes that withHeld selects, it also counts those that room is held for.
func (c *clusterState) countReplicas(withHeld func(*node) bool) map[workload.ID]int {
	counts := map[workload.ID]int{}
	for _, n := range c.nodes {
		held := withHeld(n)
		for _, pod := range c.info(n).Pods {
			if id := c.Pods.Workload(pod); id != "" && pod.DeletionTimestamp == nil && (held || pod.Spec.NodeName != "") {
				counts[id]++
			}
		}
	}
	return counts
}
