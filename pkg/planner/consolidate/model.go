package consolidate

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// offeringSet is what one pool sells with one template and capacity type.
type offeringSet struct {
	*model.OfferingSet
	// index is its place in clusterState.offeringSets.
	index int
	// undominated are its offerings in order of price, without those that have no more room than a cheaper one.
	undominated []model.Offering
}

// buildModel has the planner turn the cluster into integers, as though every pod of the candidates were pending.
func (c *clusterState) buildModel(ctx context.Context, h *history) error {
	emptied := c.snapshot.Fork()
	emptied.Groups = plannerGroups(c.movablePods)
	for _, n := range c.candidates {
		emptied.Evict(n.name, workload.Movable)
	}
	problem, constraints, err := planner.BuildModel(ctx, emptied.Input)
	if err != nil {
		return err
	}
	c.problem, c.offeringSets = problem, offeringSetsOf(problem)
	for i, g := range c.groups {
		g.Constraints, g.affinityTopologies = constraints[i].SplitAffinities()
		g.size = g.Group.Size
	}
	for _, p := range problem.Pools {
		c.pools[p.Name()].base = p
	}
	for _, g := range c.groups {
		c.setOfferingSets(g)
	}
	c.cpu = max(slices.Index(problem.Dimensions, corev1.ResourceCPU), 0)
	c.memory = max(slices.Index(problem.Dimensions, corev1.ResourceMemory), 0)
	for _, base := range problem.Nodes {
		n := c.byName[base.Node.Node.Name]
		n.base, n.allocatable, n.margin = base, make(pack.Vector, len(base.Room)), make(pack.Vector, len(base.Room))
		// A replacement is planned without a margin. With one, it might refuse the rest of the pods that it was bought for.
		margin := otherSchedulerMargin
		if h.isBoughtForNext(c, n) {
			margin = 0
		}
		for _, resource := range []int{c.cpu, c.memory} {
			name := problem.Dimensions[resource]
			n.allocatable[resource] = cluster.Amount(name, c.info(n).Node.Status.Allocatable[name])
			n.margin[resource] = int64(margin * float64(n.allocatable[resource]))
		}
	}
	c.readDefaultSpread()
	return nil
}

func offeringSetsOf(problem *model.Problem) (sets []*offeringSet) {
	for _, t := range problem.Templates {
		for i := range t.OfferingSets {
			set := &offeringSet{OfferingSet: &t.OfferingSets[i], index: len(sets)}
			for _, o := range set.ByPrice() {
				if !slices.ContainsFunc(set.undominated, func(cheaper model.Offering) bool { return cheaper.Room.Holds(o.Room) }) {
					set.undominated = append(set.undominated, *o)
				}
			}
			sets = append(sets, set)
		}
	}
	return sets
}

// setOfferingSets sets them for each of the group's pods. Pods of one pool share theirs.
func (c *clusterState) setOfferingSets(g *group) {
	byPool := map[*pool][]*offeringSet{}
	for _, pod := range g.pods {
		from := pod.origin.pool
		if _, known := byPool[from]; !known {
			byPool[from] = c.bestOfferingSets(g, from)
		}
		pod.offeringSets = byPool[from]
	}
}

// bestOfferingSets returns those that the planner would buy from for a pod that leaves a node of the given pool: the
// sets that hold the pod, in the best tier that has any. That pool's limits rule out none, because the node gives its
// part of them back. The planner checks them when it chooses the replacements.
func (c *clusterState) bestOfferingSets(g *group, from *pool) (sets []*offeringSet) {
	var best model.Tier
	for _, set := range c.offeringSets {
		if !g.Templates.Has(set.Template.ID) || set.Template.Counts.Copies(g.Rules) == 0 {
			continue
		}
		if !set.Holds(g.size) && (set.Template.Pool != from.base || set.cheapest(g.size, nil) == nil) {
			continue
		}
		switch tier := set.TierFor(g.size, c.problem.Dimensions); {
		case len(sets) == 0 || tier.Compare(best) < 0:
			best, sets = tier, []*offeringSet{set}
		case tier == best:
			sets = append(sets, set)
		}
	}
	return sets
}

// plannerGroups returns the pods as the planner takes them. The groups are in order of first appearance.
func plannerGroups(pods []*movablePod) []nodeless.Group {
	var groups []nodeless.Group
	index := map[*group]int{}
	for _, pod := range pods {
		i, known := index[pod.group]
		if !known {
			i = len(groups)
			index[pod.group] = i
			groups = append(groups, nodeless.Group{Key: pod.group.key, Pod: pod.group.successor, CapacityType: pod.group.capacityType})
		}
		groups[i].Names = append(groups[i].Names, pod.Name)
	}
	return groups
}
