package consolidate

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

const (
	// A node keeps a pod that was moved to it for justMovedTime at least.
	justMovedTime = 3 * time.Minute
	// For recentlyMovedTime after its move, a pod has a higher disruption cost.
	recentlyMovedTime = time.Hour
	// A move counts as ended once its nodes have been draining for maxDrainTime. Its workloads' later pods are hardly its successors.
	maxDrainTime = 30 * time.Minute
)

// history is the moves of about the last hour, and what came of them.
type history struct {
	// moves are in the order in which they started, and byWorkload has them by the workloads that they moved.
	moves      []*moveRecord
	byWorkload map[workload.ID][]*moveRecord
	// receiving are the NodeClaims that the moves under way send pods to.
	receiving sets.Set[string]
	// lastOtherSchedulerMove is when the last move of another scheduler's pods started.
	lastOtherSchedulerMove time.Time
	// checked are the NodeClaims that are known to be backfires, or not to be.
	checked sets.Set[string]
	// backoffs are for the workloads whose moves have backfired.
	backoffs map[workload.ID]workloadBackoff
	// workloadOf is Pods.Workload of the current pass.
	workloadOf func(*corev1.Pod) workload.ID
}

// moveRecord is a move that has started.
type moveRecord struct {
	// nodes are those that it removes, and destinations the NodeClaims that their pods go to.
	nodes, destinations []string
	// next is its Move.Next.
	next []string
	// ended is zero while one of the nodes exists, unless its drain is stuck.
	started, ended time.Time
	// otherScheduler is set if another scheduler places some of its pods.
	otherScheduler bool
	baseline       baseline
}

// Started tells the search that one of the last report's moves has begun, and the names of the
// NodeClaims, old and new, that its pods go to.
func (s *Search) Started(move *Move, destinations []string, now time.Time) {
	record := &moveRecord{nodes: move.Nodes, destinations: destinations, next: move.Next, started: now,
		otherScheduler: hasOtherSchedulersPods(move.placements), baseline: move.baseline}
	s.history.moves = append(s.history.moves, record)
	if record.otherScheduler {
		s.history.lastOtherSchedulerMove = now
	}
}

// update notes which moves have ended, and forgets those that were rolled back or are long past.
func (h *history) update(c *clusterState) {
	h.moves = slices.DeleteFunc(h.moves, func(move *moveRecord) bool {
		if !move.ended.IsZero() {
			// The coarse minimum saving looks back by up to coarseTimeStep.
			return c.Now.Sub(move.ended) > recentlyMovedTime+coarseTimeStep
		}
		remaining := slices.DeleteFunc(slices.Clone(move.nodes), func(name string) bool { return c.byName[name] == nil })
		isUnderWay := func(name string) bool {
			claim := c.byName[name].Claim
			return claim == nil || claim.DeletionTimestamp == nil || c.Now.Sub(claim.DeletionTimestamp.Time) < maxDrainTime
		}
		if !slices.ContainsFunc(remaining, isUnderWay) {
			move.ended = c.Now
			return false
		}
		// If none of its nodes is still leaving, it was rolled back.
		return !slices.ContainsFunc(remaining, func(name string) bool { return c.info(c.byName[name]).Closed })
	})
	h.byWorkload, h.receiving = map[workload.ID][]*moveRecord{}, sets.New[string]()
	for _, move := range h.moves {
		for id := range move.baseline.replicas {
			h.byWorkload[id] = append(h.byWorkload[id], move)
		}
		if move.ended.IsZero() {
			h.receiving.Insert(move.destinations...)
		}
	}
	maps.DeleteFunc(h.backoffs, func(_ workload.ID, b workloadBackoff) bool { return c.Now.Sub(b.until) > maxBackoff })
}

// isBoughtForNext reports whether a move bought the node, with room for the pods of nodes that are yet to follow.
func (h *history) isBoughtForNext(c *clusterState, n *node) bool {
	return n.Claim != nil && slices.ContainsFunc(h.moves, func(move *moveRecord) bool {
		return slices.ContainsFunc(move.next, func(name string) bool { return c.byName[name] != nil }) &&
			slices.Contains(move.destinations, n.Claim.Name) && !n.Claim.CreationTimestamp.Time.Before(move.started.Truncate(time.Second))
	})
}

func (h *history) movesUnderWay() bool { return len(h.receiving) > 0 }

// movedWithin reports whether the pod is the successor of one that a move evicted, and is younger than maxAge. Pods do
// not say which they succeed, so a successor is any pod that its controller created during the move.
func (h *history) movedWithin(pod *corev1.Pod, maxAge time.Duration, now time.Time) bool {
	created := pod.CreationTimestamp.Time
	if len(h.moves) == 0 || now.Sub(created) >= maxAge {
		return false
	}
	return slices.ContainsFunc(h.byWorkload[h.workloadOf(pod)], func(move *moveRecord) bool {
		return created.After(move.started) && (move.ended.IsZero() || !created.After(move.ended))
	})
}
