package newnodes

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/assign"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

const (
	// exchangeTries is how many choices of small pods are tried for one large pod.
	exchangeTries = 5
	// Trades gather no more than one in gatherDivisor of a group's pods on a node.
	gatherDivisor = 4
)

// trader exchanges one large pod of a node, the taker, for several small pods of another, the giver. The
// taker ends with more pods and the giver with fewer. Neither's choice of templates is narrowed.
type trader struct {
	result *Result
	// Trading ends once takers have gained wantedGain pods, and they never gain more than maxGain. Both count down.
	wantedGain, maxGain int
	// replicasOnly leaves the pods that do not count for the default spread where they are.
	replicasOnly bool
	random       *rand.PCG
	// steps counts the looks at an item.
	steps int

	// The fields below describe the exchange at hand, and are kept to save allocations.

	// shortfall is what the giver still lacks for the large pod, and room what the taker has left.
	shortfall, room pack.Vector
	// perRoom is one over room, and scarcity the shortfall as a share of it.
	perRoom, scarcity []float64
	// chosen has an index into the giver's tradable items for each small pod.
	chosen []int
}

func newTrader(r *Result) *trader {
	dims := len(r.problem.Dimensions)
	return &trader{
		result: r, wantedGain: math.MaxInt, maxGain: math.MaxInt,
		random:    rand.NewPCG(1, 2), // Equal input must get an equal plan.
		shortfall: make(pack.Vector, dims), room: make(pack.Vector, dims), perRoom: make([]float64, dims), scarcity: make([]float64, dims),
	}
}

// tradable is the copies of an item that may go to the other node.
type tradable struct {
	ItemCount
	size pack.Vector
	// share is the greatest fraction of the giver's capacity that a copy takes, of any resource but pods.
	share float64
}

// tradables returns what may go from one node to the other, the smallest first.
func (t *trader) tradables(from, to, giver *Node) (all []tradable) {
	templates := to.templates()
	t.steps += len(from.Items) + len(to.Items)
	for _, c := range from.Items {
		item := c.Item
		if item.Colocated || t.replicasOnly && !item.Group.IsReplica || !item.Templates.Covers(templates) {
			continue
		}
		there := 0
		t.steps += len(to.Items) / 8
		if i := slices.IndexFunc(to.Items, func(other ItemCount) bool { return other.Item == item }); i >= 0 {
			there = to.Items[i].Count
		}
		maxOnOneNode := max(c.Count, len(item.Group.Names)/gatherDivisor)
		one := tradable{size: item.Size, ItemCount: ItemCount{item, min(c.Count, maxOnOneNode-there, to.counts.Copies(item.Rules))}}
		for r := 1; r < len(item.Size); r++ {
			one.share = max(one.share, float64(item.Size[r])/float64(max(giver.capacity[r], 1)))
		}
		if one.Count > 0 {
			all = append(all, one)
		}
	}
	slices.SortStableFunc(all, func(a, b tradable) int { return cmp.Compare(a.share, b.share) })
	return all
}

// trade makes as many exchanges between the two nodes as it can find, for the largest pods first.
func (t *trader) trade(taker, giver *Node) {
	small := t.tradables(giver, taker, giver)
	if len(small) == 0 {
		return
	}
	for _, large := range slices.Backward(t.tradables(taker, giver, giver)) {
		smaller, _ := slices.BinarySearchFunc(small, large.share, func(x tradable, share float64) int { return cmp.Compare(x.share, share) })
		for tries := 0; t.wantedGain > 0 && large.Count > 0 && smaller > 0 && tries < exchangeTries; tries++ {
			if !t.choose(large.Item, small[:smaller], taker, giver) {
				continue
			}
			if gain := len(t.chosen) - 1; gain <= t.maxGain && t.exchange(large.Item, small, taker, giver) {
				large.Count, tries = large.Count-1, -1
				t.wantedGain, t.maxGain = t.wantedGain-gain, t.maxGain-gain
			}
		}
	}
}

// choose looks for two or more small pods that make room for the large one, and fit in the room that it
// leaves. It is partly random, so another try may succeed where one failed.
func (t *trader) choose(large *assign.Item, small []tradable, taker, giver *Node) bool {
	for r, amount := range large.Size {
		t.shortfall[r], t.room[r] = amount-giver.room[r], taker.room[r]+amount
	}
	t.chosen = t.chosen[:0]
	for slices.Max(t.shortfall) > 0 {
		for r := 1; r < len(t.room); r++ {
			t.perRoom[r] = 1 / float64(max(t.room[r], 1))
			t.scarcity[r] = float64(max(t.shortfall[r], 0)) * t.perRoom[r]
		}
		t.steps += len(small)
		best, bestScore := -1, 0.0
		for i := range small {
			one := &small[i]
			if one.Count == 0 || !t.room.Holds(one.size) {
				continue
			}
			// The best pod frees the most of what is scarcest, for the room that it takes.
			var freed, taken float64
			for r := 1; r < len(one.size); r++ {
				part := float64(one.size[r]) * t.perRoom[r]
				if freed += part * t.scarcity[r]; part > taken {
					taken = part
				}
			}
			chance := 0.5 + float64(t.random.Uint64()<<11>>11)/(1<<53)
			if score := freed / (taken + 1e-9) * (1 - 0.3*taken) * chance; score > bestScore {
				best, bestScore = i, score
			}
		}
		if best < 0 {
			break
		}
		small[best].Count--
		t.shortfall.Add(small[best].Item.Size, -1)
		t.room.Add(small[best].Item.Size, -1)
		t.chosen = append(t.chosen, best)
	}
	for _, i := range t.chosen {
		small[i].Count++
	}
	return len(t.chosen) > 1 && slices.Max(t.shortfall) <= 0
}

// exchange makes the chosen exchange if the nodes' rules and the budgets allow all of it, and reports
// whether they did.
func (t *trader) exchange(large *assign.Item, small []tradable, taker, giver *Node) bool {
	r := t.result
	r.put(taker, large, -1)
	moved := 0
	for ; moved < len(t.chosen); moved++ {
		item := small[t.chosen[moved]].Item
		if r.put(giver, item, -1); r.roomFor(taker, item) == 0 {
			r.put(giver, item, 1)
			break
		}
		r.put(taker, item, 1)
	}
	if moved == len(t.chosen) && r.roomFor(giver, large) > 0 {
		r.put(giver, large, 1)
		for _, i := range t.chosen {
			small[i].Count--
		}
		return true
	}
	for _, i := range t.chosen[:moved] {
		r.move(small[i].Item, taker, giver, 1)
	}
	r.put(taker, large, 1)
	return false
}
