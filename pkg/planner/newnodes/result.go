// Package newnodes is the stage of the planner that chooses the nodes to buy for the items that package
// assign left, and which items go on each.
//
// Pack works through the tiers from the best, and has package pack find the cheapest nodes within each.
// Arrange then improves the result in ways that change no price.
package newnodes

import (
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/assign"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// Result is the nodes to buy.
type Result struct {
	Nodes []*Node
	// Unpacked has the copies of each item that are on no node, because a budget ran out or no node could
	// meet minValues.
	Unpacked map[*assign.Item]int
	// Budgets is what the nodes leave of the problem's budgets.
	Budgets []int64
	// Demoted counts the pods of each group that a budget has sent to a worse tier than their best. It is
	// filled only if the problem has Replicas.
	Demoted map[*model.Group]int
	// ZoneOrder has the indexes of Nodes in the order in which ChooseZones settled them.
	ZoneOrder []int

	problem  *model.Problem
	assigned *assign.Result
	// dealt is set if classes that could have shared nodes were packed apart. See subproblem.deal.
	dealt bool
}

// Node is a node to buy.
type Node struct {
	// Offering is the one that the node is planned and priced as.
	Offering *model.Offering
	// Tier and Flexibility are those that it was packed at.
	Tier        model.Tier
	Flexibility model.Flexibility
	Items       []ItemCount

	// capacity may be less than the offering's room, to leave Fleet a choice. room is what Items leave of it.
	capacity, room pack.Vector
	// counts sums the rules of Items.
	counts pack.Counts
	draws  []pack.Draw
	// hasMinValues is set if the node was sized to meet some model.MinValues.
	hasMinValues bool
}

// ItemCount is some copies of an item.
type ItemCount struct {
	Item  *assign.Item
	Count int
}

// Cost is the price of the nodes, in dollars an hour.
func (r *Result) Cost() (cost float64) {
	for _, n := range r.Nodes {
		cost += n.Offering.Price
	}
	return cost
}

// KeepsOrder reports whether every item that later steps may rely on has a node. If not, a topology spread
// may have its pods in one zone and not in another, and the plan would not bind.
func (r *Result) KeepsOrder() bool {
	for item := range r.Unpacked {
		if item.Ordered {
			return false
		}
	}
	return true
}

// ReplicaCounts counts the replicas on existing nodes and on the new ones, each in its planned zone. The
// problem must have Replicas.
func (r *Result) ReplicaCounts() *model.ReplicaCounts {
	counts := r.assigned.Replicas.Clone()
	for i := range r.Nodes {
		r.countReplicas(counts, i)
	}
	return counts
}

// countReplicas adds the replicas of the ith node to the counts.
func (r *Result) countReplicas(counts *model.ReplicaCounts, i int) {
	template := r.Nodes[i].Offering.Template
	for g, pods := range r.Nodes[i].Replicas {
		counts.Add(g.ReplicaSet, template.Pool, len(r.problem.Nodes)+i, template.Zone, pods)
	}
}

// Replicas yields the node's replicas, as a group and a number of its pods. A group may come more than once.
func (n *Node) Replicas(yield func(*model.Group, int) bool) {
	for _, c := range n.Items {
		if c.Item.Group.IsReplica && !yield(c.Item.Group, c.Count) {
			return
		}
		for _, g := range c.Item.Followers {
			if g.IsReplica && !yield(g, c.Count) {
				return
			}
		}
	}
}

// Load is the sum of the sizes of the node's items.
func (n *Node) Load() pack.Vector {
	load := slices.Clone(n.capacity)
	load.Add(n.room, -1)
	return load
}

// templates returns those that all of the node's items are to be packed on.
func (n *Node) templates() bitset.Set {
	common := n.Items[0].Item.Templates
	for _, c := range n.Items[1:] {
		if !c.Item.Templates.Covers(common) {
			common = common.And(c.Item.Templates)
		}
	}
	return common
}

// suits reports whether the item can use the node's template. If the node was sized for minValues, the
// item must not narrow the node's choice of templates either.
func (n *Node) suits(item *assign.Item) bool {
	return item.Templates.Has(n.Offering.Template.ID) && (!n.hasMinValues || len(n.Items) == 0 || item.Templates.Covers(n.templates()))
}

// roomFor is how many more copies of the item the node takes.
func (r *Result) roomFor(n *Node, item *assign.Item) int {
	copies := n.room.Copies(item.Size)
	if copies == 0 || !n.suits(item) {
		return 0
	}
	for _, d := range n.draws {
		if d.PerPod > 0 {
			copies = min(copies, int(r.Budgets[d.Budget]/(d.PerPod*item.Size[0])))
		}
	}
	return min(copies, n.counts.Copies(item.Rules))
}

// markPacked takes copies of an item out of Unpacked.
func (r *Result) markPacked(item *assign.Item, copies int) {
	if left := r.Unpacked[item] - copies; left > 0 {
		r.Unpacked[item] = left
	} else {
		delete(r.Unpacked, item)
	}
}

// put adds copies of an item to a node or, for a negative count, takes them off it.
func (r *Result) put(n *Node, item *assign.Item, count int) {
	at := len(n.Items) - 1
	for at >= 0 && n.Items[at].Item != item {
		at--
	}
	r.putAt(n, at, item, count)
}

// putLast is put for an item that is either the node's last, or not on it.
func (r *Result) putLast(n *Node, item *assign.Item, count int) {
	at := len(n.Items) - 1
	if at >= 0 && n.Items[at].Item != item {
		at = -1
	}
	r.putAt(n, at, item, count)
}

// putAt is put for an item at this index of n.Items, or for -1 not among them.
func (r *Result) putAt(n *Node, at int, item *assign.Item, count int) {
	if at < 0 {
		at, n.Items = len(n.Items), append(n.Items, ItemCount{Item: item})
	}
	n.room.Add(item.Size, -count)
	if n.Items[at].Count += count; n.Items[at].Count == 0 {
		n.Items = slices.Delete(n.Items, at, at+1)
	}
	if count > 0 {
		n.counts = n.counts.Add(item.Rules, count)
	} else if len(item.Rules) > 0 {
		// A rule's limit is the lowest of any item, so it cannot be subtracted.
		n.counts = n.counts[:0]
		for _, c := range n.Items {
			n.counts = n.counts.Add(c.Item.Rules, c.Count)
		}
	}
	for _, d := range n.draws {
		r.Budgets[d.Budget] -= d.PerPod * item.Size[0] * int64(count)
	}
}

func (r *Result) move(item *assign.Item, from, to *Node, copies int) {
	r.put(from, item, -copies)
	r.put(to, item, copies)
}
