package trend

import (
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// Load is an amount of CPU and memory.
type Load struct{ MilliCPU, Memory int64 }

// LoadOf picks the CPU and the memory from some resources.
func LoadOf(resources cluster.Resources) Load {
	return Load{resources[corev1.ResourceCPU], resources[corev1.ResourceMemory]}
}

func (l Load) minus(other Load) Load {
	return Load{l.MilliCPU - other.MilliCPU, l.Memory - other.Memory}
}

// History records the load of each pool: the sum of the requests of the pods that run on its nodes or have a slot
// there. It is safe for concurrent use, and its zero value remembers nothing.
type History struct {
	mu       sync.Mutex
	pods     map[types.NamespacedName]placement
	pools    map[string]*poolHistory
	bootTime time.Duration
}

type placement struct {
	pool string
	load Load
}

type poolHistory struct {
	cpu, memory, pods series
	peaks             peaks
	// began is when it got its first pod.
	began time.Time
	// changes counts the pods that have come or gone, other than for the removal of a node.
	changes series
	// lastDeparture is when such a pod last went, and lastQueued when the pool's limits last kept a pod waiting.
	lastDeparture, lastQueued time.Time
}

// Place records that a pod runs in a pool, or is planned to. A later call for the same pod replaces the earlier one.
func (h *History) Place(pod types.NamespacedName, pool string, requests Load, now time.Time) {
	h.PlaceSince(pod, pool, requests, now, now)
}

// PlaceSince is Place for a pod that may have come earlier. Its load counts from now, but its arrival from then. So a new
// leader can tell from the pods' ages that a pool is not at rest.
func (h *History) PlaceSince(pod types.NamespacedName, pool string, requests Load, since, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	earlier, known := h.pods[pod]
	if known {
		h.pool(earlier.pool).add(earlier.load, -1, now)
	}
	p := h.pool(pool)
	if p.add(requests, 1, now); !known && now.Sub(since) <= intervals*turnoverInterval {
		p.changes = p.changes.addSince(1, since, now)
	}
	h.pods[pod] = placement{pool, requests}
}

// Remove records that a pod takes no room any more, and whether that is because its node is being drained. It ignores a
// pod that was never placed.
func (h *History) Remove(pod types.NamespacedName, drained bool, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	earlier, known := h.pods[pod]
	if !known {
		return
	}
	delete(h.pods, pod)
	p := h.pool(earlier.pool)
	if p.add(earlier.load, -1, now); drained {
		// This cancels the arrival of its successor, or consolidation would take its own moves for a change of the load.
		p.changes = p.changes.add(-1, now)
	} else {
		p.changes, p.lastDeparture = p.changes.add(1, now), now
	}
}

// Queue records that only the pool's limits keep a pod from getting a node there.
func (h *History) Queue(pool string, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.pool(pool).lastQueued = now
}

// SetBootTime says how long a new node takes to start. Until it is called, no growth is expected.
func (h *History) SetBootTime(bootTime time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.bootTime = bootTime
}

// Forget drops what is known of a pool that has been deleted.
func (h *History) Forget(pool string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.pools, pool)
	maps.DeleteFunc(h.pods, func(_ types.NamespacedName, p placement) bool { return p.pool == pool })
}

func (h *History) pool(name string) *poolHistory {
	if h.pools == nil {
		h.pods, h.pools = map[types.NamespacedName]placement{}, map[string]*poolHistory{}
	}
	if h.pools[name] == nil {
		h.pools[name] = &poolHistory{}
	}
	return h.pools[name]
}

func (p *poolHistory) add(load Load, sign int64, now time.Time) {
	if p.began.IsZero() {
		p.began = now
	}
	before := p.load(now)
	p.cpu, p.memory, p.pods = p.cpu.add(sign*load.MilliCPU, now), p.memory.add(sign*load.Memory, now), p.pods.add(sign, now)
	p.peaks = p.peaks.note(before.max(p.load(now)), now)
}

func (p *poolHistory) load(now time.Time) Load {
	return Load{p.cpu.at(now), p.memory.at(now)}
}
