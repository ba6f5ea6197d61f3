package newnodes

import (
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// A node's share of the room for expected pods is cut by shrinkFactor each time that no offering has enough, down to minShare.
const shrinkFactor, minShare = 0.85, 0.01

// Enlarge gives a pool's new nodes larger offerings, so that together they have up to so much room for pods that are
// expected. It adds no node and moves no pod, so every node is still needed if none of those pods comes. It must be
// the last change to the result: the room then counts as part of each node's load.
func (r *Result) Enlarge(pool *model.Pool, room pack.Vector) {
	var nodes []*Node
	for _, n := range r.Nodes {
		if n.Offering.Template.Pool == pool && !r.problem.Scarce(n.Offering) && len(n.Offering.InstanceType.Accelerators) == 0 {
			nodes = append(nodes, n)
		}
	}
	room = slices.Clone(room)
	for i, n := range nodes {
		if slices.Max(room) <= 0 {
			return
		}
		load := n.Load()
		for share := 1 / float64(len(nodes)-i); share > minShare; share *= shrinkFactor {
			if r.enlarge(n, room.Scaled(share)) {
				break
			}
		}
		for resource, whole := range n.Offering.Room {
			room[resource] = max(room[resource]-(whole-load[resource]), 0)
		}
	}
}

// enlarge gives the node the cheapest offering of its zone that has this much room to spare, and reports
// whether there is one.
func (r *Result) enlarge(n *Node, spare pack.Vector) bool {
	load := n.Load()
	load.Add(spare, 1)
	planned := n.Offering
	choices := r.problem.Alternatives(planned, n.Tier, n.templates(), load)
	for _, m := range n.Flexibility.MinValues(planned.Template.Pool, planned.CapacityType) {
		if len(m.Examples(choices, load)) < len(m.Examples(choices, n.Load())) {
			return false
		}
	}
	i := slices.IndexFunc(choices, func(o *model.Offering) bool {
		return o.Template.Interchangeable(planned.Template) && o.Zone == planned.Zone && o.Room.Holds(load) && !r.problem.Scarce(o) && r.leavesBudgets(planned, o)
	})
	if i < 0 {
		return false
	}
	pack.Charge(n.draws, r.Budgets, 0, -1)
	n.Offering, n.draws = choices[i], r.problem.Draws(choices[i])
	pack.Charge(n.draws, r.Budgets, 0, 1)
	n.capacity, n.room = load, make(pack.Vector, len(load))
	return true
}

// leavesBudgets reports whether the pool's limits would allow one more node of the larger offering after it has replaced
// the planned one. The last of a limit is kept for pods that have come, since they may need another zone or type.
func (r *Result) leavesBudgets(planned, larger *model.Offering) bool {
	return larger == planned || !slices.ContainsFunc(planned.Template.Pool.Limits, func(l model.Limit) bool {
		return r.Budgets[l.Budget]+planned.Charge(l.Resource) < 2*larger.Charge(l.Resource)
	})
}
