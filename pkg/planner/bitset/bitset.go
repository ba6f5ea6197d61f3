// Package bitset is a fixed-size set of small integers, for the planner's inner loops.
package bitset

import (
	"encoding/binary"
	"iter"
	"math/bits"
)

// Set is a set of integers below the size it was made with. Sets that meet must be of one size.
type Set []uint64

// New returns an empty set.
func New(size int) Set { return make(Set, (size+63)/64) }

// Add adds i.
func (s Set) Add(i int) { s[i>>6] |= 1 << (i & 63) }

// Has reports whether i is a member.
func (s Set) Has(i int) bool { return s[i>>6]&(1<<(i&63)) != 0 }

// Bit is 1 if i is a member, and otherwise 0.
func (s Set) Bit(i int) uint64 { return s[i>>6] >> (i & 63) & 1 }

// And returns the intersection.
func (s Set) And(other Set) Set {
	both := make(Set, len(s))
	for i := range s {
		both[i] = s[i] & other[i]
	}
	return both
}

// Or returns the members of either set.
func (s Set) Or(other Set) Set {
	either := make(Set, len(s))
	for i := range s {
		either[i] = s[i] | other[i]
	}
	return either
}

// Where returns the members that pass the test.
func (s Set) Where(test func(int) bool) Set {
	passed := make(Set, len(s))
	for i := range s.All() {
		if test(i) {
			passed.Add(i)
		}
	}
	return passed
}

// Covers reports whether every member of other is a member of s.
func (s Set) Covers(other Set) bool {
	for i := range s {
		if other[i]&^s[i] != 0 {
			return false
		}
	}
	return true
}

// Empty reports whether there are no members.
func (s Set) Empty() bool {
	for _, word := range s {
		if word != 0 {
			return false
		}
	}
	return true
}

// All yields the members in ascending order.
func (s Set) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, word := range s {
			for ; word != 0; word &= word - 1 {
				if !yield(i<<6 + bits.TrailingZeros64(word)) {
					return
				}
			}
		}
	}
}

// AppendKey appends bytes that are equal for equal sets.
func (s Set) AppendKey(key []byte) []byte {
	for _, word := range s {
		key = binary.LittleEndian.AppendUint64(key, word)
	}
	return key
}
