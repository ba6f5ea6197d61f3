package consolidate

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// buildModel has the planner turn the cluster into integers, as though every pod of the candidates were pending.
//
// In the model, a template is a number for the nodes, existing or on sale, that no pod can tell apart, and an offering
// set is what one pool sells with one template and capacity type.
func (c *clusterState) buildModel(ctx context.Context) (err error) {
	emptied := c.snapshot.Fork()
	emptied.Groups = plannerGroups(c.movablePods)
	for _, n := range c.candidates {
		emptied.Evict(n.name, c.Pods.Movable)
	}
	if c.model, err = planner.BuildModel(ctx, emptied.Input); err != nil {
		return err
	}
	for i, g := range c.groups {
		g.GroupConstraints, g.firstSpread = c.model.Groups[i], c.spreadCount
		c.spreadCount += len(g.Spreads)
	}
	c.cpu = max(slices.Index(c.model.Resources, corev1.ResourceCPU), 0)
	c.memory = max(slices.Index(c.model.Resources, corev1.ResourceMemory), 0)
	for _, n := range c.nodes {
		n.base = c.model.Nodes[n.name]
		n.allocatable, n.margin = make(pack.Vector, len(n.base.Room)), make(pack.Vector, len(n.base.Room))
		for _, resource := range []int{c.cpu, c.memory} {
			name := c.model.Resources[resource]
			n.allocatable[resource] = cluster.Amount(name, c.info(n).Node.Status.Allocatable[name])
			n.margin[resource] = int64(otherSchedulerMargin * float64(n.allocatable[resource]))
		}
	}
	c.readDefaultSpread()
	return nil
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
