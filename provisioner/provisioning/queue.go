package provisioning

import (
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

const (
	// minBatchTime lets events that come together, such as a zone's failed launches, share a plan.
	minBatchTime = 100 * time.Millisecond
	// largeBatch pods fill many nodes, so the room left over on the last is a small part of their cost.
	largeBatch = 500
)

// Queue decides when to plan, and for which groups. It is guarded by the state lock, so that it changes
// in one step with the slots. A method that does not say otherwise needs its caller to hold that lock.
type Queue struct {
	options Options
	cache   *kube.Cache
	state   *state.Cluster
	wake    chan struct{}

	batch batch
	// aheadOf is set while a slow batch of this urgency is being solved. The groups that exceed it then gather in urgent.
	aheadOf *urgency
	urgent  batch
	// unschedulable has the groups that the planner could not place.
	unschedulable map[nodeless.Key]*unschedulableResult
	// hasUnneeded is set when some starting node is no longer needed. It needs no lock.
	hasUnneeded atomic.Bool
}

// batch is the time in which pods gather for the next plan.
type batch struct {
	// opened is zero while no pod waits for a plan.
	opened, closes time.Time
	// notBefore is set once the batch has been extended.
	notBefore time.Time
}

// NewQueue returns an empty queue.
func NewQueue(cache *kube.Cache, cluster *state.Cluster, options Options) *Queue {
	registerMetrics()
	return &Queue{options: options, cache: cache, state: cluster, wake: make(chan struct{}, 1), unschedulable: map[nodeless.Key]*unschedulableResult{}}
}

// Wake makes the provisioning loop run. It needs no lock, and never blocks.
func (q *Queue) Wake() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// Update opens a batch for the groups that need planning, or moves its close, and returns those groups.
// It also notices the starting nodes that no pod needs.
func (q *Queue) Update(nodes []*state.Node, groups state.Groups, now time.Time) map[nodeless.Key]bool {
	if slices.ContainsFunc(nodes, func(n *state.Node) bool { return isUnneeded(q.cache, n, now) }) {
		q.hasUnneeded.Store(true)
		q.Wake()
	}
	maps.DeleteFunc(q.unschedulable, func(key nodeless.Key, result *unschedulableResult) bool {
		return (groups[key] == nil || groups[key].Unserved() == 0) && now.Sub(result.at) >= maxRequeueDelay && !now.Before(result.backoffUntil)
	})
	measureUnserved(groups)
	dueGroups := q.due(groups, now)
	q.batch.update(q.options, dueGroups, now)
	if q.aheadOf != nil {
		q.urgent.update(q.options, q.aheadOf.exceededBy(dueGroups), now)
	}
	due := make(map[nodeless.Key]bool, len(dueGroups))
	for key := range dueGroups {
		due[key] = true
	}
	if len(due) > 0 {
		q.Wake()
	}
	return due
}

// due returns the groups that need planning.
func (q *Queue) due(groups state.Groups, now time.Time) state.Groups {
	due := state.Groups{}
	for key, g := range groups {
		if q.isDue(key, g, now) {
			due[key] = g
		}
	}
	return due
}

// next returns the groups of the batch that closes next.
func (q *Queue) next(groups state.Groups, now time.Time) state.Groups {
	if q.aheadOf != nil {
		return q.aheadOf.exceededBy(q.due(groups, now))
	}
	return q.due(groups, now)
}

// admitAhead starts to gather the groups that exceed the urgency, or with nil stops. It takes the state lock.
func (q *Queue) admitAhead(of *urgency) {
	defer q.state.Lock().Unlock()
	q.aheadOf, q.urgent = of, batch{}
}

// update opens the batch, moves its close or, if there are no groups, ends it.
func (b *batch) update(options Options, groups state.Groups, now time.Time) {
	if len(groups) == 0 {
		*b = batch{}
		return
	}
	if b.opened.IsZero() {
		b.opened = now
	}
	length := batchLength(options, b.opened, slices.Collect(maps.Values(groups)))
	b.closes = b.opened.Add(max(length, b.notBefore.Sub(b.opened)))
}

// batchLength is how long a batch of these groups stays open.
func batchLength(options Options, opened time.Time, groups []*state.Group) time.Duration {
	minLength, maxLength := min(minBatchTime, options.BatchIdle), options.BatchMax
	var pods int
	var lastArrival time.Time
	priorities := sets.New[int32]()
	for _, g := range groups {
		if len(g.Draining) > 0 || slot.Critical(g.Example()) {
			return minLength
		}
		pods += g.Unserved()
		priorities.Insert(corehelpers.PodPriority(g.Example()))
		if g.Pending.Latest.After(lastArrival) {
			lastArrival = g.Pending.Latest
		}
	}
	if pods >= largeBatch || len(priorities) > 1 {
		// More pods would save little, or would keep more important ones waiting.
		maxLength = min(max(options.BatchMax/2, options.BatchIdle), options.BatchMax)
	}
	return min(max(minLength, lastArrival.Add(options.BatchIdle).Sub(opened)), maxLength)
}

// closeBatch reports whether the batch has closed. It extends the batch instead, once, if room is about
// to be released at the given time. The batch's pods are often the reason for that: they are the victims
// of a pod that gave up its slot, or successors that admission has changed.
func (q *Queue) closeBatch(moreRoomAt time.Time) bool {
	b := &q.batch
	if q.aheadOf != nil {
		b = &q.urgent
	}
	if moreRoomAt.IsZero() || !b.notBefore.IsZero() || b.opened.IsZero() {
		*b = batch{}
		return true
	}
	b.notBefore, b.closes = moreRoomAt, moreRoomAt
	q.Wake()
	return false
}

// urgentBatchCloses takes the state lock.
func (q *Queue) urgentBatchCloses() (closes time.Time, open bool) {
	defer q.state.Lock().Unlock()
	return q.urgent.closes, !q.urgent.opened.IsZero()
}

// batchCloses takes the state lock.
func (q *Queue) batchCloses() (closes time.Time, open bool) {
	defer q.state.Lock().Unlock()
	return q.batch.closes, !q.batch.opened.IsZero()
}
