package consolidate

import (
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

const (
	// aftermath is how long after a move's end a purchase, or the pod that it is for, is put down to the move.
	aftermath = time.Minute
	// After a backfire a workload rests for firstRest, and twice as long after each further one.
	firstRest, longestRest = 10 * time.Minute, 24 * time.Hour
)

// backfires finds the nodes that were bought for moved workloads that have not grown, and rests those.
// Each node is judged once, by the pods that it has when it is first seen with any.
func (h *history) backfires(r *reading) (backfires []Backfire) {
	judged := sets.New[string]()
	defer func() { h.judged = judged }()
	if len(h.records) == 0 {
		return nil
	}
	for _, rec := range h.records {
		judged.Insert(rec.destinations...)
	}
	since := func(n *node) bool { return n.Claim != nil && n.Claim.CreationTimestamp.After(h.records[0].started) }
	replicas := sync.OnceValue(func() map[workload.ID]int { return r.replicas(since) })
	for _, n := range r.nodes {
		if !since(n) || judged.Has(n.Claim.Name) {
			continue
		}
		_, replaces := n.Claim.Annotations[cluster.AnnotationMove]
		if replaces || h.judged.Has(n.Claim.Name) {
			judged.Insert(n.Claim.Name)
			continue
		}
		for _, pod := range r.view(n).Pods {
			if !r.Pods.Movable(pod) {
				continue
			}
			judged.Insert(n.Claim.Name)
			if i := slices.IndexFunc(h.records, func(rec *record) bool { return rec.blames(n, pod, replicas, r) }); i >= 0 {
				backfires = append(backfires, h.rest(h.records[i].culprits(pod, r), n, r.Now)...)
			}
		}
	}
	return backfires
}

func (h *history) rest(workloads []workload.ID, bought *node, now time.Time) (backfires []Backfire) {
	for _, w := range workloads {
		if h.rests[w].until.After(now) {
			continue
		}
		length := min(max(2*h.rests[w].length, firstRest), longestRest)
		h.rests[w] = rest{length, now.Add(length)}
		backfires = append(backfires, Backfire{Claim: bought.Claim.Name, Workload: string(w), Until: h.rests[w].until})
	}
	return backfires
}

// blames reports whether a move is why a node was bought for the pod.
func (rec *record) blames(n *node, pod *corev1.Pod, replicas func() map[workload.ID]int, r *reading) bool {
	soonAfter := func(t metav1.Time) bool {
		return !t.Time.Before(rec.started.Truncate(time.Second)) && (rec.ended.IsZero() || t.Sub(rec.ended) <= aftermath)
	}
	if !n.Claim.CreationTimestamp.After(rec.started) {
		return false
	}
	// Spare room is bought again whenever a pod takes it, so the move is at fault only if the cluster has no more pods than before.
	if headroom.IsSpare(pod) {
		return soonAfter(n.Claim.CreationTimestamp) && !slices.ContainsFunc(r.view(n).Pods, r.isRealMover) && r.demand() <= rec.demand
	}
	w := r.Pods.Workload(pod)
	if rec.replicas[w] == 0 || !soonAfter(n.Claim.CreationTimestamp) && !soonAfter(pod.CreationTimestamp) || r.Pods.Draining(pod) {
		return false
	}
	if grown, known := r.Pods.GrownSince(pod, rec.started); known {
		return !grown
	}
	return replicas()[w] <= rec.replicas[w]
}

// culprits are the workloads that must rest, so that a move that was blamed for the pod is not made again.
func (rec *record) culprits(pod *corev1.Pod, r *reading) []workload.ID {
	if !headroom.IsSpare(pod) {
		return []workload.ID{r.Pods.Workload(pod)}
	}
	return slices.Sorted(maps.Keys(rec.replicas))
}

// replicas counts each workload's bound pods, and those that room is held for on some nodes.
func (r *reading) replicas(withHeld func(*node) bool) map[workload.ID]int {
	counts := map[workload.ID]int{}
	for _, n := range r.nodes {
		held := withHeld(n)
		for _, pod := range r.view(n).Pods {
			if w := r.Pods.Workload(pod); w != "" && pod.DeletionTimestamp == nil && (held || pod.Spec.NodeName != "") {
				counts[w]++
			}
		}
	}
	return counts
}
