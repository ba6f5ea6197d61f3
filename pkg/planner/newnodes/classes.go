package newnodes

import (
	"encoding/binary"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/assign"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// class is items with equal sizes, rules and templates. Package pack sees them as one item.
type class struct {
	// Item is the first of them.
	*assign.Item
	items []*assign.Item
	// rules are those of Item.Rules that could keep any of the unpacked items apart.
	rules []pack.Rule
	// unpacked sums their unpacked copies.
	unpacked int
}

func classesOf(items []*assign.Item, unpacked map[*assign.Item]int) (classes []*class) {
	// A rule that holds even with everything on one node says nothing, and would only make equal items differ.
	together := map[int]pack.Rule{}
	for _, item := range items {
		for _, rule := range item.Rules {
			sum, known := together[rule.ID]
			if !known {
				sum.Limit = pack.NoLimit
			}
			if copies := unpacked[item]; copies > 0 {
				together[rule.ID] = sum.Plus(rule, copies)
			}
		}
	}
	known := map[string]*class{}
	var key []byte
	var rules []pack.Rule
	for _, item := range items {
		copies := unpacked[item]
		if copies == 0 {
			continue
		}
		key, rules = item.Templates.AppendKey(key[:0]), rules[:0]
		for _, amount := range item.Size {
			key = binary.AppendVarint(key, amount)
		}
		for _, rule := range item.Rules {
			if !together[rule.ID].Kept() {
				rules = append(rules, rule)
				for _, n := range []int{rule.ID, rule.Weight, rule.Limit, int(rule.Value), int(rule.Spared)} {
					key = binary.AppendVarint(key, int64(n))
				}
			}
		}
		c := known[string(key)]
		if c == nil {
			c = &class{Item: item, rules: slices.Clone(rules)}
			known[string(key)], classes = c, append(classes, c)
		}
		c.items, c.unpacked = append(c.items, item), c.unpacked+copies
	}
	return classes
}
