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
	// A pod that has been moved stays for leftAlone, and is more reluctant to move for recentlyMoved.
	leftAlone, recentlyMoved = 3 * time.Minute, time.Hour
)

// history is the moves of the last hour, and what came of them.
type history struct {
	records []*record
	// workloadOf is Pods.Workload of the current pass.
	workloadOf func(*corev1.Pod) workload.ID
	// judged are the claims that are known to be backfires, or not to be.
	judged     sets.Set[string]
	byWorkload map[workload.ID][]*record
	// receiving are the claims that moves under way send pods to.
	receiving sets.Set[string]
	rests     map[workload.ID]rest
}

type record struct {
	*Move
	// destinations are claims.
	destinations []string
	// ended is zero while one of the nodes is there.
	started, ended time.Time
}

type rest struct {
	length time.Duration
	until  time.Time
}

// Started tells the search that one of the last report's moves has begun, and the names of the
// claims, old and new, that its pods go to.
func (s *Search) Started(move *Move, destinations []string, now time.Time) {
	kept := &Move{Nodes: move.Nodes, replicas: move.replicas, demand: move.demand, unsteered: move.unsteered}
	s.history.records = append(s.history.records, &record{Move: kept, destinations: destinations, started: now})
	if move.unsteered {
		s.lastUnsteered = now
	}
}

// review notes which moves have ended, and forgets those that were dropped or are long past.
func (h *history) review(r *reading) {
	h.records = slices.DeleteFunc(h.records, func(rec *record) bool {
		if !rec.ended.IsZero() {
			// The stepped toll looks back by up to lapseStep.
			return r.Now.Sub(rec.ended) > recentlyMoved+lapseStep
		}
		there := slices.DeleteFunc(slices.Clone(rec.Nodes), func(name string) bool { return r.byName[name] == nil })
		if len(there) == 0 {
			rec.ended = r.Now
		}
		return len(there) > 0 && !slices.ContainsFunc(there, func(name string) bool { return r.view(r.byName[name]).Closed })
	})
	h.byWorkload, h.receiving = map[workload.ID][]*record{}, sets.New[string]()
	for _, rec := range h.records {
		for w := range rec.replicas {
			h.byWorkload[w] = append(h.byWorkload[w], rec)
		}
		if rec.ended.IsZero() {
			h.receiving.Insert(rec.destinations...)
		}
	}
	maps.DeleteFunc(h.rests, func(_ workload.ID, rest rest) bool { return r.Now.Sub(rest.until) > longestRest })
}

func (h *history) receives(claim string) bool { return h.receiving.Has(claim) }

func (h *history) restsUntil(pod *corev1.Pod) time.Time {
	if len(h.rests) == 0 {
		return time.Time{}
	}
	return h.rests[h.workloadOf(pod)].until
}

// movedWithin reports whether the pod is a recent successor of one that was evicted. Pods do not
// say whom they succeed, so it is any that its controller created during the move.
func (h *history) movedWithin(pod *corev1.Pod, span time.Duration, now time.Time) bool {
	born := pod.CreationTimestamp.Time
	if len(h.records) == 0 || now.Sub(born) >= span {
		return false
	}
	return slices.ContainsFunc(h.byWorkload[h.workloadOf(pod)], func(rec *record) bool { return rec.during(born) })
}

func (rec *record) during(t time.Time) bool {
	return t.After(rec.started) && (rec.ended.IsZero() || !t.After(rec.ended))
}
