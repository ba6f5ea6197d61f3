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
		count, limit := 0, rule.Limit
		if i, ok := c.find(rule.ID); ok {
			count = c[i].Weight
			if rule.Weight > 0 {
				limit = min(limit, c[i].Limit)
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

// Add returns the counts after copies of an item have joined. It may reuse c's memory.
func (c Counts) Add(rules []Rule, copies int) Counts {
	for _, rule := range rules {
		i, ok := c.find(rule.ID)
		if !ok {
			c = slices.Insert(c, i, Rule{ID: rule.ID, Limit: NoLimit})
		}
		c[i].Weight += rule.Weight * copies
		c[i].Limit = min(c[i].Limit, rule.Limit)
	}
	return c
}

// Kept reports whether every count is within its limit.
func (c Counts) Kept() bool {
	return !slices.ContainsFunc(c, func(rule Rule) bool { return rule.Weight > rule.Limit })
}
