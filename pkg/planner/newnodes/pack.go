package newnodes

import (
	"cmp"
	"maps"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/assign"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// MaxThoroughPods is the largest problem that gets a thorough search. One wasteful node matters less in a larger one.
const MaxThoroughPods = 600

// Options say how to pack.
type Options struct {
	// RelaxMinValues packs the items for which a pool's minValues cannot be met.
	RelaxMinValues bool
	// NoExcess buys only offerings whose minValues are met by others that count no more against the pool's limits.
	NoExcess bool
	// Quick takes the first greedy packing. That is enough to compare costs, or to see whether all pods fit.
	Quick bool
	// ExtraSteps lengthens the search for a cheaper packing.
	ExtraSteps int

	// undivided packs any number of classes together.
	undivided bool
	// flexibility is the level that is tried first.
	flexibility model.Flexibility
}

// Pack chooses new nodes for the assigned items. If the budgets do not cover them all, the items of the
// highest rank get nodes first.
func Pack(problem *model.Problem, assigned *assign.Result, options Options) *Result {
	result, options := packWithinBudgets(problem, assigned, options, [][]*assign.Item{assigned.Items})
	if len(result.Unpacked) > 0 {
		if ranks := byRank(assigned.Items); len(ranks) > 1 {
			result = packByRank(problem, assigned, options, ranks)
		}
	}
	result.removeRedundantNodes()
	return result
}

// byRank returns the items of each rank, the highest first.
func byRank(items []*assign.Item) (ranks [][]*assign.Item) {
	ofRank := map[int64][]*assign.Item{}
	for _, item := range items {
		ofRank[item.Rank] = append(ofRank[item.Rank], item)
	}
	for _, rank := range slices.Backward(slices.Sorted(maps.Keys(ofRank))) {
		ranks = append(ranks, ofRank[rank])
	}
	return ranks
}

// packByRank bisects for how many of the highest ranks fit in the budgets. It packs those in one round,
// since pods that are packed together use a limit better, and then each lower rank in a round of its own.
func packByRank(problem *model.Problem, assigned *assign.Result, options Options, ranks [][]*assign.Item) *Result {
	quick := options
	quick.Quick = true
	fit, tooMany := 0, len(ranks)
	for fit+1 < tooMany {
		middle := (fit + tooMany) / 2
		if len(packInRounds(problem, assigned, quick, [][]*assign.Item{slices.Concat(ranks[:middle]...)}).Unpacked) == 0 {
			fit = middle
		} else {
			tooMany = middle
		}
	}
	result, _ := packWithinBudgets(problem, assigned, options, append([][]*assign.Item{slices.Concat(ranks[:fit]...)}, ranks[fit:]...))
	return result
}

// packInRounds packs each list of items with what the lists before it left of the budgets.
func packInRounds(problem *model.Problem, assigned *assign.Result, options Options, rounds [][]*assign.Item) *Result {
	result := &Result{
		problem: problem, assigned: assigned,
		Budgets: slices.Clone(problem.Budgets), Unpacked: make(map[*assign.Item]int, len(assigned.Items)), Demoted: map[*model.Group]int{},
	}
	lastLevel := model.MinValuesOnly
	if options.RelaxMinValues {
		lastLevel = model.NoFlexibility
	}
	for _, items := range rounds {
		if len(items) == 0 {
			continue
		}
		for _, item := range items {
			result.Unpacked[item] = item.Copies
		}
		for _, tier := range tiersOf(problem) {
			for flexibility := options.flexibility; flexibility <= lastLevel; flexibility++ {
				p := tierPacker{problem: problem, options: options, tier: tier, flexibility: flexibility, result: result}
				if len(result.Unpacked) == 0 || problem.Stopped() || !p.pack(items) {
					break
				}
			}
		}
		result.fillSpareRoom(items)
	}
	return result
}

// tiersOf lists the tiers that any pod might use, the best first.
func tiersOf(problem *model.Problem) (tiers []model.Tier) {
	for _, t := range problem.Templates {
		for i := range t.OfferingSets {
			for _, lastResort := range []bool{false, true} {
				tier := model.Tier{Weight: t.Pool.Weight, LastResort: lastResort, CapacityType: t.OfferingSets[i].CapacityType}
				if !slices.Contains(tiers, tier) {
					tiers = append(tiers, tier)
				}
			}
		}
	}
	slices.SortFunc(tiers, model.Tier.Compare)
	return tiers
}

// fillSpareRoom puts unpacked copies of the items on the nodes chosen so far, and reports whether any fitted.
func (r *Result) fillSpareRoom(items []*assign.Item) (some bool) {
	if len(r.Nodes) == 0 || len(r.Unpacked) == 0 {
		return false
	}
	for _, item := range items {
		for n, left := 0, r.Unpacked[item]; left > 0 && n < len(r.Nodes); n++ {
			if copies := min(left, r.roomFor(r.Nodes[n], item)); copies > 0 {
				r.put(r.Nodes[n], item, copies)
				r.markPacked(item, copies)
				left, some = left-copies, true
			}
		}
	}
	return some
}

// removeRedundantNodes drops each node whose pods all fit in the spare room of nodes of a worse tier or less
// flexibility. Those were chosen after it, so the packer could not see that room.
func (r *Result) removeRedundantNodes() {
	if !slices.ContainsFunc(r.Nodes, func(n *Node) bool { return n.comparePass(r.Nodes[0]) != 0 }) {
		return
	}
	nodes := slices.Clone(r.Nodes)
	slices.SortStableFunc(nodes, func(a, b *Node) int { return cmp.Compare(a.Offering.Price, b.Offering.Price) })
	for _, n := range nodes {
		if r.tryToEmpty(n) {
			pack.Charge(n.draws, r.Budgets, 0, -1)
			r.Nodes = slices.DeleteFunc(r.Nodes, func(other *Node) bool { return other == n })
		}
	}
}

// comparePass orders nodes by the pass of the packer that chose them.
func (n *Node) comparePass(other *Node) int {
	return cmp.Or(n.Tier.Compare(other.Tier), cmp.Compare(n.Flexibility, other.Flexibility))
}

// tryToEmpty moves either all of the node's items to other nodes or none, and reports which.
func (r *Result) tryToEmpty(from *Node) bool {
	type transfer struct {
		ItemCount
		to *Node
	}
	var made []transfer
	for _, c := range slices.Clone(from.Items) {
		for _, to := range r.Nodes {
			// Pods move only to a later pass, so every node keeps the pods that it was chosen for.
			if c.Count == 0 || to.comparePass(from) <= 0 {
				continue
			}
			if copies := min(c.Count, r.roomFor(to, c.Item)); copies > 0 {
				r.move(c.Item, from, to, copies)
				made, c.Count = append(made, transfer{ItemCount{c.Item, copies}, to}), c.Count-copies
			}
		}
		if c.Count > 0 {
			for _, t := range made {
				r.move(t.Item, t.to, from, t.Count)
			}
			return false
		}
	}
	return true
}
