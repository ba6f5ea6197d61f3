package newnodes

import (
	"cmp"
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
	whole := p.usableSets(items, include)
	if len(whole.sets) == 0 {
		return false
	}
	// Spare room on nodes that are bought anyway comes before another node.
	if p.result.fillSpareRoom(items) {
		return p.packSets(items, include)
	}
	var parts []subproblem
	for _, part := range whole.separate() {
		if p.options.undivided || len(part.classes) <= maxClasses {
			parts = append(parts, part)
		} else {
			parts, p.result.dealt = append(parts, part.deal()...), true
		}
	}
	for _, part := range parts {
		p.packSubproblem(part, len(parts))
	}
	return len(p.result.Unpacked) > 0
}

// usableSets returns the classes of the unpacked items, and the included sets that hold any of them in this tier.
func (p *tierPacker) usableSets(items []*assign.Item, include func(*model.OfferingSet) bool) (whole subproblem) {
	// The sets of a template are those from its start to the next template's.
	starts := make([]int, len(p.problem.Templates)+1)
	for _, t := range p.problem.Templates {
		for n := range t.OfferingSets {
			if set := &t.OfferingSets[n]; t.Pool.Weight == p.tier.Weight && set.CapacityType == p.tier.CapacityType && include(set) {
				whole.sets = append(whole.sets, usableSet{OfferingSet: set})
			}
		}
		starts[t.ID+1] = len(whole.sets)
	}
	if len(whole.sets) == 0 {
		return whole
	}
	whole.classes = classesOf(items, p.result.Unpacked)
	for i, c := range whole.classes {
		for id := range c.Templates.All() {
			for n := starts[id]; n < starts[id+1]; n++ {
				if set := &whole.sets[n]; set.TierFor(c.Size, p.problem.Dimensions) == p.tier && set.Holds(c.Size) {
					if set.accepts == nil {
						set.accepts = bitset.New(len(whole.classes))
					}
					set.accepts.Add(i)
				}
			}
		}
	}
	whole.sets = slices.DeleteFunc(whole.sets, func(set usableSet) bool { return set.accepts == nil })
	return whole
}

// packSubproblem has package pack choose nodes for one of so many parts, and adds them to the result.
func (p *tierPacker) packSubproblem(part subproblem, parts int) {
	r, classes := p.result, part.classes
	kinds := p.kindsFor(part.sets, classes)
	problem := pack.Problem{
		Items: make([]pack.Item, 0, len(classes)), Kinds: make([]pack.Kind, 0, len(kinds)),
		Budgets: r.Budgets, Quick: p.options.Quick, Brief: p.problem.PodCount > MaxThoroughPods,
		Parts: parts, ExtraSteps: p.options.ExtraSteps, Stopped: p.problem.Stopped,
	}
	for _, c := range classes {
		problem.Items = append(problem.Items, pack.Item{Size: c.Size, Count: c.unpacked, Rules: c.rules})
	}
	for _, k := range kinds {
		problem.Kinds = append(problem.Kinds, k.Kind)
	}
	allotments := make([][]allotment, len(classes))
	for _, bin := range pack.Pack(problem) {
		k := kinds[bin.Kind]
		node := &Node{
			Items: make([]ItemCount, 0, len(bin.Contents)), Offering: k.offering, Tier: p.tier, Flexibility: p.flexibility, capacity: k.Room, room: slices.Clone(k.Room), draws: k.Draws,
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
			r.putLast(a.node, c.Item, a.copies)
			r.markPacked(c.Item, a.copies)
		}
		return
	}
	// Each node's turns lie evenly between 0 and 1.
	type turn struct {
		node *Node
		at   float64
	}
	turns := make([]turn, 0, c.unpacked)
	for _, a := range allotments {
		for n := range a.copies {
			turns = append(turns, turn{a.node, (float64(n) + 0.5) / float64(a.copies)})
		}
	}
	slices.SortStableFunc(turns, func(a, b turn) int { return cmp.Compare(a.at, b.at) })
	for _, item := range c.items {
		n := min(r.Unpacked[item], len(turns))
		for _, t := range turns[:n] {
			r.putLast(t.node, item, 1)
		}
		r.markPacked(item, n)
		turns = turns[n:]
	}
}
