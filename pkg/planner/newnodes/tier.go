package newnodes

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/assign"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// tierPacker adds nodes of one tier and one level of flexibility to a result. It translates items and
// offerings into problems for package pack, and the answers into nodes.
type tierPacker struct {
	problem     *model.Problem
	options     Options
	tier        model.Tier
	flexibility model.Flexibility
	result      *Result
}

// class is items with equal sizes, rules and templates. Package pack sees them as one item.
type class struct {
	// Item is the first of them.
	*assign.Item
	items []*assign.Item
	// unpacked sums their unpacked copies.
	unpacked int
}

// usableSet is an offering set, and the indexes of the classes for which it is in the tier at hand.
type usableSet struct {
	*model.OfferingSet
	accepts bitset.Set
}

// pack adds nodes for the items that can use the tier. It reports whether it is worth trying again with
// less flexibility: the tier holds some item, and some item is still unpacked.
func (p *tierPacker) pack(items []*assign.Item) bool {
	if p.tier.LastResort || p.tier.CapacityType == offering.Reserved {
		return p.packSets(items, func(*model.OfferingSet) bool { return true })
	}
	// Nodes that are bought for their accelerators come first, since they have room to spare for other pods.
	accelerated := p.packSets(items, func(set *model.OfferingSet) bool { return len(set.Accelerators) > 0 })
	return p.packSets(items, func(set *model.OfferingSet) bool { return len(set.Accelerators) == 0 }) || accelerated
}

// packSets is pack for some of the tier's offering sets.
func (p *tierPacker) packSets(items []*assign.Item, include func(*model.OfferingSet) bool) bool {
	classes, sets := p.usableSets(items, include)
	if len(sets) == 0 {
		return false
	}
	// Spare room on nodes that are bought anyway comes before another node.
	if p.result.fillSpareRoom(items) {
		return p.packSets(items, include)
	}
	subproblems, parts := separate(sets, len(classes)), 1
	if p.result.assigned.Strategies != nil {
		// Pinning replicas to zones has cut one problem into several, which together are to take no longer.
		parts = min(len(subproblems), model.BalancedZones)
	}
	for _, subproblem := range subproblems {
		p.packSubproblem(subproblem, classes, parts)
	}
	return len(p.result.Unpacked) > 0
}

// usableSets returns the classes of the unpacked items, and the included sets that hold any of them in this tier.
func (p *tierPacker) usableSets(items []*assign.Item, include func(*model.OfferingSet) bool) (classes []*class, sets []usableSet) {
	for _, t := range p.problem.Templates {
		for n := range t.OfferingSets {
			set := &t.OfferingSets[n]
			if t.Pool.Weight != p.tier.Weight || set.CapacityType != p.tier.CapacityType || !include(set) {
				continue
			}
			if classes == nil {
				classes = classesOf(items, p.result.Unpacked)
			}
			accepts := bitset.New(len(classes))
			for i, c := range classes {
				if c.Templates.Has(t.ID) && set.TierFor(c.Size, p.problem.Dimensions) == p.tier && set.Holds(c.Size) {
					accepts.Add(i)
				}
			}
			if !accepts.Empty() {
				sets = append(sets, usableSet{set, accepts})
			}
		}
	}
	return classes, sets
}

func classesOf(items []*assign.Item, unpacked map[*assign.Item]int) (classes []*class) {
	known := map[string]*class{}
	var key []byte
	for _, item := range items {
		if unpacked[item] == 0 {
			continue
		}
		key = item.Templates.AppendKey(key[:0])
		for _, amount := range item.Size {
			key = binary.AppendVarint(key, amount)
		}
		for _, rule := range item.Rules {
			key = binary.AppendVarint(key, int64(rule.ID))
			key = binary.AppendVarint(key, int64(rule.Weight))
			key = binary.AppendVarint(key, int64(rule.Limit))
			key = binary.AppendVarint(key, int64(rule.Value)<<32|int64(rule.Spared))
		}
		c := known[string(key)]
		if c == nil {
			c = &class{Item: item}
			known[string(key)], classes = c, append(classes, c)
		}
		c.items, c.unpacked = append(c.items, item), c.unpacked+unpacked[item]
	}
	return classes
}

// separate divides the sets into subproblems that share no class, by union-find. Small problems pack faster.
func separate(sets []usableSet, classCount int) [][]usableSet {
	parent := make([]int, len(sets))
	root := func(n int) int {
		for parent[n] != n {
			parent[n] = parent[parent[n]]
			n = parent[n]
		}
		return n
	}
	firstSet := slices.Repeat([]int{-1}, classCount)
	for n, set := range sets {
		parent[n] = n
		for i := range set.accepts.All() {
			if firstSet[i] < 0 {
				firstSet[i] = n
			}
			a, b := root(n), root(firstSet[i])
			parent[max(a, b)] = min(a, b)
		}
	}
	subproblems := make([][]usableSet, len(sets))
	for n, set := range sets {
		subproblems[root(n)] = append(subproblems[root(n)], set)
	}
	return slices.DeleteFunc(subproblems, func(sets []usableSet) bool { return sets == nil })
}

// keepAccepted returns the classes that any of the sets accepts, and renumbers what each set accepts to match.
func keepAccepted(sets []usableSet, all []*class) (classes []*class) {
	var oldIndexes []int
	for i, c := range all {
		if slices.ContainsFunc(sets, func(set usableSet) bool { return set.accepts.Has(i) }) {
			classes, oldIndexes = append(classes, c), append(oldIndexes, i)
		}
	}
	for n, set := range sets {
		sets[n].accepts = bitset.New(len(classes))
		for i, old := range oldIndexes {
			if set.accepts.Has(old) {
				sets[n].accepts.Add(i)
			}
		}
	}
	return classes
}

// packSubproblem has package pack choose nodes from the sets, and adds them to the result.
func (p *tierPacker) packSubproblem(sets []usableSet, all []*class, parts int) {
	r, classes := p.result, keepAccepted(sets, all)
	kinds := p.kindsFor(sets, classes)
	subproblem := pack.Problem{Budgets: r.Budgets, Quick: p.options.Quick, Parts: parts, ExtraSteps: p.options.ExtraSteps, Stopped: p.problem.Stopped}
	for _, c := range classes {
		subproblem.Items = append(subproblem.Items, pack.Item{Size: c.Size, Count: c.unpacked, Rules: c.Rules})
	}
	for _, k := range kinds {
		subproblem.Kinds = append(subproblem.Kinds, k.Kind)
	}
	allotments := make([][]allotment, len(classes))
	for _, bin := range pack.Pack(subproblem) {
		k := kinds[bin.Kind]
		node := &Node{
			Offering: k.offering, Tier: p.tier, Flexibility: p.flexibility, capacity: k.Room, room: slices.Clone(k.Room), draws: k.Draws,
			hasMinValues: len(p.flexibility.MinValues(k.offering.Template.Pool, p.tier.CapacityType)) > 0,
		}
		for _, content := range bin.Contents {
			allotments[content.Item] = append(allotments[content.Item], allotment{node, content.Count})
		}
		r.Nodes = append(r.Nodes, node)
		pack.Charge(node.draws, r.Budgets, 0, 1) // put charges for the pods.
	}
	for i, c := range classes {
		if p.problem.Replicas != nil && len(r.Budgets) > 0 && p.problem.BestTierFor(c.Templates, c.Size).Tier != p.tier {
			for _, a := range allotments[i] {
				r.Demoted[c.Group] += a.copies
			}
		}
		r.distribute(c, allotments[i])
	}
}

// allotment is the room that a node has been given for copies of a class.
type allotment struct {
	node   *Node
	copies int
}

// distribute puts the items of a class in its allotments. It interleaves the nodes, so that the pods of
// each item are spread over all of them.
func (r *Result) distribute(c *class, allotments []allotment) {
	if len(c.items) == 1 {
		for _, a := range allotments {
			r.put(a.node, c.Item, a.copies)
		}
		return
	}
	// Each node's turns lie evenly between 0 and 1.
	type turn struct {
		node *Node
		at   float64
	}
	var turns []turn
	for _, a := range allotments {
		for n := range a.copies {
			turns = append(turns, turn{a.node, (float64(n) + 0.5) / float64(a.copies)})
		}
	}
	slices.SortStableFunc(turns, func(a, b turn) int { return cmp.Compare(a.at, b.at) })
	for _, item := range c.items {
		n := min(r.Unpacked[item], len(turns))
		for _, t := range turns[:n] {
			r.put(t.node, item, 1)
		}
		turns = turns[n:]
	}
}
