package slot

import (
	"sync/atomic"
	"time"
)

// slotsLifetime is how long the scheduler obeys the last Slots if the provisioner stops publishing.
const slotsLifetime = 30 * time.Second

// publishedSlots holds what the provisioner has published last. Reading it takes no lock, and it is
// written under PendingPods.mu.
type publishedSlots struct {
	// current is nil while no provisioner is at work.
	current     atomic.Pointer[Slots]
	publishedAt time.Time
	first       chan struct{}
	expected    atomic.Bool
}

var noSlots = &Slots{}

// Slots returns the current slots, which are empty while no provisioner is at work.
func (p *publishedSlots) Slots() *Slots {
	if slots := p.current.Load(); slots != nil {
		return slots
	}
	return noSlots
}

// Published is closed by the first Publish.
func (p *publishedSlots) Published() <-chan struct{} { return p.first }

// Expect says that a provisioner is starting, and is about to publish.
func (p *publishedSlots) Expect() { p.expected.Store(true) }

// Expected reports whether Expect has been called.
func (p *publishedSlots) Expected() bool { return p.expected.Load() }

func (p *publishedSlots) replaceSlots(slots *Slots, now time.Time) (previous *Slots) {
	if p.publishedAt.IsZero() {
		close(p.first)
	}
	previous, p.publishedAt = p.Slots(), now
	p.current.Store(slots)
	return previous
}

// expireSlots drops slots that are older than slotsLifetime, and reports whether that releases any room.
func (p *publishedSlots) expireSlots(now time.Time) (released bool) {
	if now.Sub(p.publishedAt) <= slotsLifetime {
		return false
	}
	previous := p.current.Swap(nil)
	return previous != nil && noSlots.holdsLessThan(previous)
}
