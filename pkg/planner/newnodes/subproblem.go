package newnodes

import (
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
)

// maxClasses is how many classes are packed together. Filling one node takes a look at every class, so more would
// take time in the square, and would fill the nodes hardly better.
const maxClasses = 256

// subproblem is some classes, and the offering sets that hold them in the tier at hand.
type subproblem struct {
	classes []*class
	sets    []usableSet
}

// usableSet is an offering set, and the indexes of the classes for which it is in the tier at hand.
type usableSet struct {
	*model.OfferingSet
	accepts bitset.Set
}

// separate returns the parts that share no set, by union-find. Small problems pack faster.
func (s subproblem) separate() []subproblem {
	parent := make([]int, len(s.sets))
	root := func(n int) int {
		for parent[n] != n {
			parent[n] = parent[parent[n]]
			n = parent[n]
		}
		return n
	}
	firstSet := slices.Repeat([]int{-1}, len(s.classes))
	for n, set := range s.sets {
		parent[n] = n
		for i := range set.accepts.All() {
			if firstSet[i] < 0 {
				firstSet[i] = n
			}
			a, b := root(n), root(firstSet[i])
			parent[max(a, b)] = min(a, b)
		}
	}
	return s.divide(len(s.sets), func(class int) int {
		if firstSet[class] < 0 {
			return -1
		}
		return root(firstSet[class])
	})
}

// deal returns parts of about maxClasses at most. They take the classes in turn, so each has large and small ones.
// The classes that spare each other under a rule stay together, since they may have no others to share a node with.
func (s subproblem) deal() []subproblem {
	parts := (len(s.classes) + maxClasses - 1) / maxClasses
	if parts == 1 {
		return []subproblem{s}
	}
	return s.divide(parts, func(class int) int {
		for _, rule := range s.classes[class].rules {
			if rule.Spared != 0 {
				return int(rule.Spared) % parts
			}
		}
		return class % parts
	})
}

// divide puts each class in one of so many parts, or for -1 in none, and returns the parts that have any.
func (s subproblem) divide(count int, partOf func(class int) int) []subproblem {
	parts := make([]subproblem, count)
	type position struct{ part, index int }
	positions := make([]position, len(s.classes))
	for i, c := range s.classes {
		if n := partOf(i); n >= 0 {
			positions[i], parts[n].classes = position{n, len(parts[n].classes)}, append(parts[n].classes, c)
		}
	}
	for _, set := range s.sets {
		for i := range set.accepts.All() {
			part := &parts[positions[i].part]
			if len(part.sets) == 0 || part.sets[len(part.sets)-1].OfferingSet != set.OfferingSet {
				part.sets = append(part.sets, usableSet{set.OfferingSet, bitset.New(len(part.classes))})
			}
			part.sets[len(part.sets)-1].accepts.Add(positions[i].index)
		}
	}
	return slices.DeleteFunc(parts, func(part subproblem) bool { return len(part.classes) == 0 })
}
