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
	// Value, if set, is shared by all that adds to the count. The limit does not hold while Value equals Spared.
	// That is how one rule keeps any number of tenants apart, while the items of each may share a bin.
	Value, Spared int32
}

// Plus returns the sum of the rule and some copies of another with the same ID.
func (r Rule) Plus(other Rule, copies int) Rule {
	if other.Weight > 0 {
		r.Value = common(r.Value, other.Value, r.Weight > 0)
	}
	if other.Limit != NoLimit {
		r.Spared = common(r.Spared, other.Spared, r.Limit != NoLimit)
	}
	r.Weight, r.Limit = r.Weight+other.Weight*copies, min(r.Limit, other.Limit)
	return r
}

// common returns the added value, or 0 if there is an earlier one that differs.
func common(earlier, added int32, hasEarlier bool) int32 {
	if hasEarlier && earlier != added {
		return 0
	}
	return added
}

// waived reports whether all that the rule counts is spared by all that sets its limit.
func (r Rule) waived() bool { return r.Spared != 0 && r.Spared == r.Value }

// Kept reports whether the count of a sum of rules is within its limit.
func (r Rule) Kept() bool { return r.Weight <= r.Limit || r.waived() }

// share is how much of a bin one copy of an item takes up under its rule.
func (r Rule) share() float64 {
	if r.Limit == NoLimit || r.waived() {
		return 0
	}
	return float64(r.Weight) / float64(max(r.Limit, 1))
}

// Counts is the rules of a bin's contents, summed, in order of ID.
type Counts []Rule

func (c Counts) find(id int) (int, bool) {
	low, high := 0, len(c)
	for low < high {
		if middle := (low + high) / 2; c[middle].ID < id {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low, low < len(c) && c[low].ID == id
}

// Count is the weight in the bin under one rule.
func (c Counts) Count(id int) int {
	if i, ok := c.find(id); ok {
		return c[i].Weight
	}
	return 0
}

// Copies is how many copies of an item with these rules may join the bin.
func (c Counts) Copies(rules []Rule) int {
	copies := NoLimit
	for _, rule := range rules {
		sum := rule
		if i, ok := c.find(rule.ID); ok {
			before := c[i]
			if rule.Weight == 0 {
				before.Limit = NoLimit // An item that adds nothing is not held to the limits of others.
			}
			sum = before.Plus(rule, 1)
		}
		switch {
		case sum.Limit == NoLimit || sum.waived():
		case sum.Weight > sum.Limit:
			return 0
		case rule.Weight > 0:
			copies = min(copies, (sum.Limit-sum.Weight)/rule.Weight+1)
		}
	}
	return copies
}

// Add returns the counts after copies of an item have joined. It may reuse c's memory.
func (c Counts) Add(rules []Rule, copies int) Counts {
	for _, rule := range rules {
		i, ok := c.find(rule.ID)
		if !ok {
			c = slices.Insert(c, i, Rule{ID: rule.ID, Limit: NoLimit})
		}
		c[i] = c[i].Plus(rule, copies)
	}
	return c
}

// Kept reports whether every count is within its limit.
func (c Counts) Kept() bool {
	return !slices.ContainsFunc(c, func(rule Rule) bool { return !rule.Kept() })
}
