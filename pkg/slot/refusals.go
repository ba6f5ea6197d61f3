package slot

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/backoff"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
)

// A refusal lasts for minRefusalTime, and twice as long each time that it is repeated after it has
// ended. Once it has been over for maxRefusalTime, the count starts again.
const (
	minRefusalTime = 5 * time.Minute
	maxRefusalTime = 30 * time.Minute
)

// Certainty is how much a refusal says of the next attempt.
type Certainty int

const (
	// Tentative is a filter's refusal. A new node may be refused only until its agents have started.
	Tentative Certainty = iota
	// Confirmed is a refusal by a node that has had the time to change its answer.
	Confirmed
	// Denied is a binding that admission has denied. No filter sees that, so the scheduler must avoid the node.
	Denied
)

// Refusal is why a node takes none of a group's pods, although they fit there in plans.
type Refusal struct {
	Reason    string
	Certainty Certainty
}

// Refusals remembers which nodes refuse which groups. The zero value is empty, and it is safe for concurrent use.
type Refusals struct {
	mu      sync.RWMutex
	byNode  map[string]map[nodeless.Key]*refusalRecord
	byGroup map[nodeless.Key]map[string]*refusalRecord
	// forgotten is set when ForgetNode drops a refusal, until takeForgotten.
	forgotten bool
}

type refusalRecord struct {
	Refusal
	// count is how often in a row the node has refused the group.
	count int
	until time.Time
	// ended is set once expire has seen that the refusal is over. The record is kept for its count.
	ended bool
}

// Add records a refusal. One that has not ended is not made longer, but may be made more certain.
func (r *Refusals) Add(key nodeless.Key, node string, refusal Refusal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now, last := time.Now(), r.byNode[node][key]
	if last != nil && now.Before(last.until) {
		if refusal.Certainty > last.Certainty {
			last.Refusal = refusal
		}
		return
	}
	record := &refusalRecord{Refusal: refusal, count: 1}
	if last != nil {
		record.count += last.count
	}
	record.until = now.Add(backoff.After(record.count, minRefusalTime, maxRefusalTime))
	put(&r.byNode, node, key, record)
	put(&r.byGroup, key, node, record)
}

func put[A, B comparable](index *map[A]map[B]*refusalRecord, outer A, inner B, record *refusalRecord) {
	if *index == nil {
		*index = map[A]map[B]*refusalRecord{}
	}
	if (*index)[outer] == nil {
		(*index)[outer] = map[B]*refusalRecord{}
	}
	(*index)[outer][inner] = record
}

// By returns the refusals of a node that have not ended, or nil.
func (r *Refusals) By(node string) map[nodeless.Key]Refusal {
	r.mu.RLock()
	defer r.mu.RUnlock()
	var active map[nodeless.Key]Refusal
	for key, record := range r.byNode[node] {
		if time.Now().Before(record.until) {
			if active == nil {
				active = map[nodeless.Key]Refusal{}
			}
			active[key] = record.Refusal
		}
	}
	return active
}

// Denying returns the nodes that the group's pods must not be bound to, or nil.
func (r *Refusals) Denying(key nodeless.Key) sets.Set[string] {
	r.mu.RLock()
	defer r.mu.RUnlock()
	var nodes sets.Set[string]
	for node, record := range r.byGroup[key] {
		if record.Certainty == Denied && time.Now().Before(record.until) {
			if nodes == nil {
				nodes = sets.New[string]()
			}
			nodes.Insert(node)
		}
	}
	return nodes
}

// ForgetNode drops the refusals of a node that is gone, or has changed so that it may answer
// otherwise. The next review wakes the pods that were kept off it.
func (r *Refusals) ForgetNode(node string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key := range r.byNode[node] {
		r.drop(key, node)
		r.forgotten = true
	}
}

// takeForgotten reports whether ForgetNode has dropped a refusal since the last call.
func (r *Refusals) takeForgotten() (forgotten bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	forgotten, r.forgotten = r.forgotten, false
	return forgotten
}

// forget drops the refusal of a node that has taken one of the group's pods.
func (r *Refusals) forget(key nodeless.Key, node string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byNode[node][key] != nil {
		r.drop(key, node)
	}
}

func (r *Refusals) drop(key nodeless.Key, node string) {
	if delete(r.byNode[node], key); len(r.byNode[node]) == 0 {
		delete(r.byNode, node)
	}
	if delete(r.byGroup[key], node); len(r.byGroup[key]) == 0 {
		delete(r.byGroup, key)
	}
}

// expire drops the records that have been over for maxRefusalTime, and reports whether a denial has ended since the last call.
func (r *Refusals) expire(now time.Time) (denialEnded bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for node, records := range r.byNode {
		for key, record := range records {
			if now.Sub(record.until) > maxRefusalTime {
				r.drop(key, node)
			} else if !record.ended && !now.Before(record.until) {
				record.ended, denialEnded = true, denialEnded || record.Certainty == Denied
			}
		}
	}
	return denialEnded
}
