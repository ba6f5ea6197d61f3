package reconcile

import (
	"maps"
	"sync"
	"time"
)

// minSweep is the size below which a backlog is not worth sweeping.
const minSweep = 64

// backlog holds the keys of a loop that does not run yet. A work queue would not do: no key can be
// taken out of one.
type backlog struct {
	// exists is nil if the keys are few and fixed.
	exists func(key string) bool

	mu    sync.Mutex
	ended bool
	due   map[string]time.Time
	// swept is how many keys the last sweep left. The next comes at twice that, so a key costs constant time.
	swept int
}

// hold reports false once the backlog has ended.
func (b *backlog) hold(key string, delay time.Duration) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ended {
		return false
	}
	if b.due == nil {
		b.due = map[string]time.Time{}
	}
	if b.exists != nil && len(b.due) >= max(2*b.swept, minSweep) {
		maps.DeleteFunc(b.due, func(key string, _ time.Time) bool { return !b.exists(key) })
		b.swept = len(b.due)
	}
	due := time.Now().Add(delay)
	if earlier, held := b.due[key]; !held || due.Before(earlier) {
		b.due[key] = due
	}
	return true
}

// end returns when each key is due.
func (b *backlog) end() map[string]time.Time {
	b.mu.Lock()
	defer b.mu.Unlock()
	due := b.due
	b.due, b.ended = nil, true
	return due
}
