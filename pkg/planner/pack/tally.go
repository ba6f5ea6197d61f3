package pack

import (
	"math"
	"slices"
)

// NoLimit is the limit of an item that counts towards a rule without being bound by it.
const NoLimit = math.MaxInt32

// Rule caps how many of certain items share a bin. Anti-affinity, spread over hosts and host
// ports all take this form.
type Rule struct {
	ID int
	// Weight is what each copy of the item adds to the rule's count in its bin.
	Weight int
	// Limit is the highest count that the item accepts in its bin, its own weight included.
	Limit int
}

// Counts is the rules of a bin's contents, summed, in order of ID.
type Counts []Rule

func (t Counts) find(id int) (int, bool) {
	low, high := 0, len(t)
	for low < high {
		if middle := (low + high) / 2; t[middle].ID < id {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low, low < len(t) && t[low].ID == id
}

// Count is the weight in the bin under one rule.
func (t Counts) Count(id int) int {
	if i, ok := t.find(id); ok {
		return t[i].Weight
	}
	return 0
}

// Copies is how many copies of an item with these rules may join the bin.
func (t Counts) Copies(rules []Rule) int {
	copies := NoLimit
	for _, rule := range rules {
		count, limit := 0, rule.Limit
		if i, ok := t.find(rule.ID); ok {
			count = t[i].Weight
			if rule.Weight > 0 {
				limit = min(limit, t[i].Limit)
			}
		}
		if count+rule.Weight > limit {
			return 0
		}
		if rule.Weight > 0 && limit != NoLimit {
			copies = min(copies, (limit-count)/rule.Weight)
		}
	}
	return copies
}

// Add returns the tally after copies of an item have joined. It may reuse t's memory.
func (t Counts) Add(rules []Rule, copies int) Counts {
	for _, rule := range rules {
		i, ok := t.find(rule.ID)
		if !ok {
			t = slices.Insert(t, i, Rule{ID: rule.ID, Limit: NoLimit})
		}
		t[i].Weight += rule.Weight * copies
		t[i].Limit = min(t[i].Limit, rule.Limit)
	}
	return t
}

// Kept reports whether every count is within its limit.
func (t Counts) Kept() bool {
	return !slices.ContainsFunc(t, func(rule Rule) bool { return rule.Weight > rule.Limit })
}
