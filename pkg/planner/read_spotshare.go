package planner

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
)

// groupPart is those of a group's pods that their spot share wants on one capacity type. For a group that
// has no spot share it is all of the pods, and the capacity type is "".
type groupPart struct {
	source       *nodeless.Group
	names        []string
	capacityType spotshare.CapacityType
}

// divideBySpotShare divides the groups so that each workload, with the pods that it has already, gets its share of spot.
func divideBySpotShare(in Input) (parts []groupPart) {
	byWorkload := spotshare.WorkloadCounts{}
	for _, group := range in.Groups {
		if group.CapacityType == "" {
			byWorkload.Add(group.Pod, "", len(group.Names))
		}
	}
	if len(byWorkload) > 0 {
		for _, node := range in.Cluster.Nodes {
			byWorkload.AddNode(node.Node, node.Pods)
		}
	}
	for i := range in.Groups {
		group := &in.Groups[i]
		w, hasShare := spotshare.Of(group.Pod)
		if !hasShare || group.CapacityType != "" || len(group.Names) == 0 {
			parts = append(parts, groupPart{group, group.Names, group.CapacityType})
			continue
		}
		counts := byWorkload[w]
		onDemand := min(max(w.Lacks(spotshare.OnDemand, counts), 0), len(group.Names))
		for _, part := range []groupPart{{group, group.Names[:onDemand], spotshare.OnDemand}, {group, group.Names[onDemand:], spotshare.Spot}} {
			if len(part.names) > 0 {
				counts.Add("", -len(part.names))
				counts.Add(part.capacityType, len(part.names))
				parts = append(parts, part)
			}
		}
		byWorkload[w] = counts
	}
	return parts
}

// applySpotShare makes the group's capacity type a requirement if the input names it, and otherwise a
// preference: a pod on the wrong capacity type is better than one that waits. Being on demand is what the
// share is there to ensure, so it is the last preference to be given up. Being on spot only saves money, and is the first.
func (g *groupReading) applySpotShare(templates *templateIndex) {
	on := func(capacityType spotshare.CapacityType) bitset.Set {
		return templates.where(spotshare.Labels, func(node *corev1.Node) bool { return spotshare.CapacityTypeOf(node) == capacityType })
	}
	switch {
	case g.capacityType == "":
	case g.Source.CapacityType != "":
		g.restriction.Excluded = on(g.capacityType.Other())
		if g.restriction.Reason == "" {
			g.restriction.Reason = fmt.Sprintf("its spot share needs it on %s capacity", g.capacityType)
		}
	case g.capacityType == spotshare.Spot:
		g.Preferences = slices.Insert(g.Preferences, 0, model.Preference{Templates: on(g.capacityType)})
	default:
		g.Preferences = append(g.Preferences, model.Preference{Templates: on(g.capacityType), OnDemandShare: true})
		g.restriction.OnDemand = len(g.Names)
	}
}
