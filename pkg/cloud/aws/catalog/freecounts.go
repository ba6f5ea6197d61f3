package catalog

import (
	"math/bits"
	"time"
)

// FreeCounts tracks the free addresses of subnets and the free instances of capacity reservations, by ID.
//
// EC2's counts are fetched only about once a minute, and lag behind launches. So each launch puts a
// hold on what it will use, and the hold is subtracted until a count arrives that includes it.
type FreeCounts struct {
	counts map[string]*freeCount
	holds  map[string]hold
	// version grows whenever a count has changed by enough to show in an offering.
	version uint64
}

type freeCount struct {
	// reported is EC2's count as of fetchedAt, and held is the sum of the holds on it.
	reported, held int
	fetchedAt      time.Time
	// exhaustedUntil is set when a launch has found nothing free, whatever the count says.
	exhaustedUntil time.Time
}

type hold struct {
	id     string
	amount int
	// countedFrom is the time from which EC2's counts include the amount. It is zero while that is not known.
	countedFrom time.Time
}

func newFreeCounts() FreeCounts {
	return FreeCounts{counts: map[string]*freeCount{}, holds: map[string]hold{}}
}

// Hold sets aside an amount of a subnet or a reservation, in place of whatever the holder held before.
func (f *FreeCounts) Hold(holder, id string, amount int) {
	f.Release(holder)
	f.holds[holder] = hold{id: id, amount: amount}
	f.change(id, func(count *freeCount) { count.held += amount })
}

// Release gives back at once what a holder holds, because it will not be used.
func (f *FreeCounts) Release(holder string) {
	if h, found := f.holds[holder]; found {
		delete(f.holds, holder)
		f.change(h.id, func(count *freeCount) { count.held -= h.amount })
	}
}

// ReleaseOnceCounted ends a hold with the first count that is fetched at or after the given time.
// If a time has been given before, that one stands.
func (f *FreeCounts) ReleaseOnceCounted(holder string, from time.Time) {
	if h, found := f.holds[holder]; found && h.countedFrom.IsZero() {
		h.countedFrom = from
		f.holds[holder] = h
	}
}

// MarkExhausted blocks a subnet or a reservation in which a launch has found nothing free.
func (f *FreeCounts) MarkExhausted(id string, now time.Time) {
	f.countOf(id).exhaustedUntil = now.Add(BlockTime)
	f.version++
}

// Exhausted reports whether nothing is free, even without the launches under way.
func (f *FreeCounts) Exhausted(id string) bool {
	count := f.counts[id]
	return count == nil || count.reported <= 0 || !count.exhaustedUntil.IsZero()
}

// left is what remains free after the launches under way.
func (f *FreeCounts) left(id string) int {
	if f.Exhausted(id) {
		return 0
	}
	return max(f.counts[id].reported-f.counts[id].held, 0)
}

// set records a count from EC2, unless a newer one is known, and ends the holds that it includes.
func (f *FreeCounts) set(id string, free int, fetchedAt time.Time) {
	f.change(id, func(count *freeCount) {
		if fetchedAt.Before(count.fetchedAt) {
			return
		}
		count.reported, count.fetchedAt = free, fetchedAt
		for holder, h := range f.holds {
			if h.id == id && !h.countedFrom.IsZero() && !fetchedAt.Before(h.countedFrom) {
				count.held -= h.amount
				delete(f.holds, holder)
			}
		}
	})
}

func (f *FreeCounts) expire(now time.Time) {
	for _, count := range f.counts {
		if !count.exhaustedUntil.IsZero() && !now.Before(count.exhaustedUntil) {
			count.exhaustedUntil = time.Time{}
			f.version++
		}
	}
}

func (f *FreeCounts) countOf(id string) *freeCount {
	if f.counts[id] == nil {
		f.counts[id] = &freeCount{}
	}
	return f.counts[id]
}

// change edits a count, and moves the version if offerings would show the difference.
func (f *FreeCounts) change(id string, edit func(*freeCount)) {
	left, exhausted := roundDown(f.left(id)), f.Exhausted(id)
	edit(f.countOf(id))
	if left != roundDown(f.left(id)) || exhausted != f.Exhausted(id) {
		f.version++
	}
}

// roundDown takes at most a sixteenth off a large amount, so that a launch into a large subnet seldom
// causes the offerings to be computed again.
func roundDown(amount int) int {
	if amount < 1024 {
		return amount
	}
	dropped := bits.Len(uint(amount)) - 5
	return amount >> dropped << dropped
}
