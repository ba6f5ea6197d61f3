package planner

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
)

// part is those of a group's pods that are meant for one side of their spot share, or all if they have none.
type part struct {
	group *nodeless.Group
	names []string
	side  spotshare.CapacityType
}

// apportion cuts the groups so that each workload, with the pods that it has already, gets its spot share.
func apportion(in Input) []part {
	tallies := spotshare.WorkloadCounts{}
	for _, group := range in.Groups {
		if group.CapacityType == "" {
			tallies.Add(group.Pod, "", len(group.Names))
		}
	}
	if len(tallies) > 0 {
		for _, node := range in.Cluster.Nodes {
			tallies.AddNode(node.Node, node.Pods)
		}
	}
	var parts []part
	for i := range in.Groups {
		group := &in.Groups[i]
		w, asks := spotshare.Of(group.Pod)
		if !asks || group.CapacityType != "" || len(group.Names) == 0 {
			parts = append(parts, part{group, group.Names, group.CapacityType})
			continue
		}
		tally := tallies[w]
		cut := min(max(w.Lacks(spotshare.OnDemand, tally), 0), len(group.Names))
		for _, p := range []part{{group, group.Names[:cut], spotshare.OnDemand}, {group, group.Names[cut:], spotshare.Spot}} {
			if len(p.names) > 0 {
				tally.Add("", -len(p.names))
				tally.Add(p.side, len(p.names))
				parts = append(parts, p)
			}
		}
		tallies[w] = tally
	}
	return parts
}

// takeSide makes a demand's side a requirement if its group names one, and else a preference: a pod
// on the wrong side is better than one that waits. Being on demand is what the share is there to
// ensure, so it is the last preference to go. Being on spot only saves money, and is the first.
func (s *solver) takeSide(d *demand) {
	on := func(side spotshare.CapacityType) bitset.Set {
		return s.sitesWhere(spotshare.Labels, func(node *corev1.Node) bool { return spotshare.CapacityTypeOf(node) == side })
	}
	switch {
	case d.side == "":
	case d.group.CapacityType != "":
		d.barred = on(d.side.Other())
		if d.refusal == "" {
			d.refusal = fmt.Sprintf("its spot share needs it on %s capacity", d.side)
		}
	case d.side == spotshare.Spot:
		d.preferences = slices.Insert(d.preferences, 0, preference{sites: on(d.side)})
	default:
		d.preferences, d.floor = append(d.preferences, preference{sites: on(d.side), floor: true}), len(d.names)
	}
}

func isFloor(p preference) bool { return p.floor }

// rank orders parcels for a limit that is too low for all: by priority, and then on-demand parts first.
func (st *stance) rank() int64 {
	rank := 2 * int64(st.priority)
	if slices.ContainsFunc(st.held, isFloor) {
		rank++
	}
	return rank
}
