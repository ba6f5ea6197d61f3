package consolidate

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

const (
	// A pod that has been moved stays for leftAlone, and is more reluctant to move for recentlyMoved.
	leftAlone, recentlyMoved = 3 * time.Minute, time.Hour
	// A successor that is not Ready after startTime keeps the other pods of its workload where they are.
	startTime = time.Minute
	// When those of manyWorkloads have not even started, the fault is taken for the cluster's, and every pod stays.
	manyWorkloads = 10
	// aftermath is how long after a move's end a purchase is put down to it.
	aftermath = time.Minute
	// After a backfire a workload rests for firstRest, and twice as long after each further one.
	firstRest, longestRest = 10 * time.Minute, 24 * time.Hour
)

// history is the moves of the last hour, and what came of them.
type history struct {
	records    []*record
	byWorkload map[workload][]*record
	// receiving are the claims that moves under way send pods to.
	receiving sets.Set[string]
	rests     map[workload]rest
	// stragglers has, for each workload, a successor that is slow to get Ready.
	stragglers map[workload]*corev1.Pod
	// unstarted is how many workloads have a straggler that is still Pending.
	unstarted int
}

type record struct {
	*Move
	// destinations are claims. blamed are those that have been counted as backfires.
	destinations, blamed []string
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
	kept := &Move{Nodes: move.Nodes, replicas: move.replicas, demand: move.demand}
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
	h.byWorkload, h.receiving = map[workload][]*record{}, sets.New[string]()
	for _, rec := range h.records {
		for w := range rec.replicas {
			h.byWorkload[w] = append(h.byWorkload[w], rec)
		}
		if rec.ended.IsZero() {
			h.receiving.Insert(rec.destinations...)
		}
	}
	maps.DeleteFunc(h.rests, func(_ workload, rest rest) bool { return r.Now.Sub(rest.until) > longestRest })
	h.findStragglers(r)
}

// findStragglers notices when moved pods do not come back, as when their images cannot be pulled.
// Without a PodDisruptionBudget, nothing else would stop the next move.
func (h *history) findStragglers(r *reading) {
	h.stragglers = map[workload]*corev1.Pod{}
	unstarted := sets.New[workload]()
	for _, n := range r.nodes {
		for _, pod := range r.view(n).Pods {
			if !h.straggles(pod, r.Now) {
				continue
			}
			w := workloadOf(pod)
			if h.stragglers[w] == nil || pod.Name < h.stragglers[w].Name {
				h.stragglers[w] = pod
			}
			if pod.Status.Phase == corev1.PodPending {
				unstarted.Insert(w)
			}
		}
	}
	h.unstarted = unstarted.Len()
}

func (h *history) straggles(pod *corev1.Pod, now time.Time) bool {
	starting := pod.Status.Phase == corev1.PodPending || pod.Status.Phase == corev1.PodRunning && !cluster.PodReady(pod)
	return starting && pod.DeletionTimestamp == nil && now.Sub(pod.CreationTimestamp.Time) >= startTime && h.movedWithin(pod, recentlyMoved, now)
}

func (h *history) stragglerOf(pod *corev1.Pod) *corev1.Pod {
	if len(h.stragglers) == 0 {
		return nil
	}
	return h.stragglers[workloadOf(pod)]
}

func (h *history) receives(claim string) bool { return h.receiving.Has(claim) }

func (h *history) restsUntil(pod *corev1.Pod) time.Time {
	if len(h.rests) == 0 {
		return time.Time{}
	}
	return h.rests[workloadOf(pod)].until
}

// movedWithin reports whether the pod is a recent successor of one that was evicted. Pods do not
// say whom they succeed, so it is any that its controller created during the move.
func (h *history) movedWithin(pod *corev1.Pod, span time.Duration, now time.Time) bool {
	born := pod.CreationTimestamp.Time
	if len(h.records) == 0 || now.Sub(born) >= span {
		return false
	}
	return slices.ContainsFunc(h.byWorkload[workloadOf(pod)], func(rec *record) bool {
		return born.After(rec.started) && (rec.ended.IsZero() || !born.After(rec.ended))
	})
}

// backfires finds the nodes that were bought for moved workloads that have not grown, and rests those.
func (h *history) backfires(r *reading) []Backfire {
	fresh := slices.DeleteFunc(slices.Clone(h.records), func(rec *record) bool { return !rec.ended.IsZero() && r.Now.Sub(rec.ended) > aftermath })
	if len(fresh) == 0 {
		return nil
	}
	planned := sets.New[string]()
	for _, rec := range h.records {
		planned.Insert(rec.destinations...).Insert(rec.blamed...)
	}
	var backfires []Backfire
	var replicas map[workload]int
	for _, n := range r.nodes {
		if n.Claim == nil || !n.Claim.CreationTimestamp.After(fresh[0].started) || planned.Has(n.Claim.Name) {
			continue
		}
		if replicas == nil {
			replicas = r.replicas(func(at *node) bool { return at.Claim != nil && at.Claim.CreationTimestamp.After(fresh[0].started) })
		}
		for _, pod := range r.view(n).Pods {
			i := slices.IndexFunc(fresh, func(rec *record) bool {
				return n.Claim.CreationTimestamp.After(rec.started) && rec.blames(n, pod, replicas, r)
			})
			if i < 0 {
				continue
			}
			fresh[i].blamed = append(fresh[i].blamed, n.Claim.Name)
			for _, w := range fresh[i].culprits(pod) {
				if h.rests[w].until.After(r.Now) {
					continue
				}
				length := min(max(2*h.rests[w].length, firstRest), longestRest)
				h.rests[w] = rest{length, r.Now.Add(length)}
				backfires = append(backfires, Backfire{Claim: n.Claim.Name, Workload: w.String(), Until: h.rests[w].until})
			}
		}
	}
	return backfires
}

// replicas counts each workload's bound pods, and those that room is held for on some nodes.
func (r *reading) replicas(withHeld func(*node) bool) map[workload]int {
	counts := map[workload]int{}
	for _, n := range r.nodes {
		held := withHeld(n)
		for _, pod := range r.view(n).Pods {
			if w := workloadOf(pod); w != (workload{}) && pod.DeletionTimestamp == nil && (held || pod.Spec.NodeName != "") {
				counts[w]++
			}
		}
	}
	return counts
}
