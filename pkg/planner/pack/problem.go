// Package pack solves vector bin packing with several kinds of bin: it buys bins for items at the lowest price
// it can find. It knows integer vectors and nothing of Kubernetes. Effort is counted in steps, not time, so equal
// problems get equal answers.
//
// A small problem is solved exactly (exact.go). For a larger one:
//
//  1. Each item gets a value, an estimate of what it costs in a good packing (estimate.go).
//  2. A greedy pass keeps buying the bin that holds the most value for its price (greedy.go, fill.go).
//  3. The values are moved towards what the items really cost in that pass, and it is run again (pack.go).
//  4. Wasteful bins are taken apart and repacked, a few at a time (repack.go).
//
// How far each of these goes is set in effort.go.
//
// If budgets leave items out, it all runs again with a charge for the use of those budgets (budgets.go).
package pack

import (
	"math"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
)

// Problem is items to pack and the kinds of bin that can be bought.
type Problem struct {
	Items []Item
	Kinds []Kind
	// Budgets are what the bins may draw, all together.
	Budgets []int64
	// Quick settles for the first greedy packing.
	Quick bool
	// Brief ends the search as soon as it stops paying. A thorough one finds a few tenths of a percent more.
	Brief bool
	// Parts, if set, is how many problems like this one share the bound on the search's steps.
	Parts int
	// ExtraSteps lengthens the search.
	ExtraSteps int
	// Stopped, if set, reports whether the answer is no longer wanted. Items are then left out.
	Stopped func() bool
}

// Item is a number of equal things.
type Item struct {
	// Size is above zero in the first dimension, which counts pods.
	Size  Vector
	Count int
	Rules []Rule
}

// Kind is a bin that can be bought any number of times, budgets allowing.
type Kind struct {
	Price float64
	Room  Vector
	// Accepts holds the indexes of the items that may go in.
	Accepts bitset.Set
	Draws   []Draw
}

// Draw is what a bin takes from a budget.
type Draw struct {
	Budget int
	PerBin int64
	PerPod int64
}

// Bin is a bought bin and its contents.
type Bin struct {
	Kind     int
	Contents []ItemCount
}

// ItemCount is some copies of an item.
type ItemCount struct {
	Item  int
	Count int
}

// Vector has an amount for each resource.
type Vector []int64

// Add adds size the given number of times, which may be negative.
func (v Vector) Add(size Vector, times int) {
	for r, amount := range size {
		v[r] += amount * int64(times)
	}
}

// Holds reports whether v is at least size in every dimension.
func (v Vector) Holds(size Vector) bool {
	for r, amount := range size {
		if amount > v[r] {
			return false
		}
	}
	return true
}

// Copies is how many times size fits in v. A dimension that size does not use may be overdrawn.
func (v Vector) Copies(size Vector) int {
	copies := int64(math.MaxInt32)
	for r, amount := range size {
		if amount > 0 {
			if amount > v[r] {
				return 0
			}
			copies = min(copies, v[r]/amount)
		}
	}
	return int(copies)
}

// Affordable reports whether the budgets cover a bin with this many pods.
func Affordable(draws []Draw, budgets []int64, pods int64) bool {
	for _, d := range draws {
		if d.PerBin+d.PerPod*pods > budgets[d.Budget] {
			return false
		}
	}
	return true
}

// Charge takes a number of bins, each with this many pods, from the budgets. A negative number refunds them.
func Charge(draws []Draw, budgets []int64, pods int64, bins int) {
	for _, d := range draws {
		budgets[d.Budget] -= (d.PerBin + d.PerPod*pods) * int64(bins)
	}
}

// Scaled returns a copy of the vector with each amount multiplied by the factor.
func (v Vector) Scaled(factor float64) Vector {
	scaled := make(Vector, len(v))
	for i, amount := range v {
		scaled[i] = int64(float64(amount) * factor)
	}
	return scaled
}
