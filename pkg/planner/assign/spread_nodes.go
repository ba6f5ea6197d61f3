package assign

import (
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
)

// The first maxPodsCompared replicas of a set that go on existing nodes each take the best of up to
// maxNodesCompared. The rest go on the fullest node, which is quicker.
const maxPodsCompared, maxNodesCompared = 16, 64

// spreadOverNodes applies the default spread to a pod that fits on an existing node, of which first is the
// fullest. It chooses the node whose zone, and then whose own pods, include the fewest of the pod's set. It
// chooses a new node instead if the pod is the set's last, and only a new node would be apart from the others.
func (a *assigner) spreadOverNodes(c *constraints, d *domain, first *model.Node) target {
	set, strategy := c.Group.ReplicaSet, strategyFor(c.Group, a.options.Strategies)
	if set == nil || strategy == NoSpread || first.Pool != nil && !first.Pool.SpreadsByDefault {
		return target{domain: d, node: first}
	}
	a.result.Spread = true
	count := a.result.Replicas.Sets[set.Index]
	lastChance := count.Pods == set.Pods-1 && count.Extent < model.SeveralZones
	if assigned := count.Pods - a.problem.Replicas.Running.Sets[set.Index].Pods; !lastChance && assigned >= maxPodsCompared {
		if count.Extent == model.SeveralZones {
			return target{domain: d, node: first}
		}
		// The last pod is held back for a choice of its own.
		return target{domain: d, node: first, maxPods: max(set.Pods-count.Pods-1, 1)}
	}
	best := a.leastCrowdedNode(c, d, first, lastChance)
	if reached := count.ExtentWith(best.Index, best.Template.Zone); lastChance && reached < strategy.goalFor(set) && len(c.HostAffinities) == 0 {
		zones := a.problem.BestTierFor(d.templates, c.Group.Size).Zones
		if len(zones) > 0 && (reached == model.OneNode || slices.ContainsFunc(zones, func(zone int) bool { return zone != count.FirstZone })) {
			return target{domain: d}
		}
	}
	return target{domain: d, node: best, maxPods: 1}
}

// leastCrowdedNode compares first with the other nodes that take the pod: all of them, or only the fullest few.
func (a *assigner) leastCrowdedNode(c *constraints, d *domain, first *model.Node, all bool) *model.Node {
	set := c.Group.ReplicaSet
	inZone := a.result.Replicas.OfSet(set)
	crowding := func(node *model.Node) [2]int {
		on := model.SetOnNode{Set: set.Index, Node: node.Index}
		return [2]int{inZone[node.Template.Zone], a.problem.Replicas.RunningOn[on] + a.replicasAdded[on]}
	}
	best, lowest, compared := first, crowding(first), 0
	for _, node := range d.nodes[d.fullNodes:] {
		if lowest == [2]int{} || !all && compared == maxNodesCompared {
			break
		}
		if a.hasRoom(c, node) && a.result.DomainCounts.MeetsHostAffinities(&c.Constraints, a.nodeCounts[node.Index]) {
			compared++
			if own := crowding(node); slices.Compare(own[:], lowest[:]) < 0 {
				best, lowest = node, own
			}
		}
	}
	return best
}

// countReplicas records pods that have been assigned to an existing node, if they are replicas.
func (a *assigner) countReplicas(g *model.Group, node *model.Node, pods int) {
	if a.result.Replicas == nil || !g.IsReplica {
		return
	}
	a.result.Replicas.Add(g.ReplicaSet, node.Pool, node.Index, node.Template.Zone, pods)
	if g.ReplicaSet != nil {
		a.replicasAdded[model.SetOnNode{Set: g.ReplicaSet.Index, Node: node.Index}] += pods
	}
}
