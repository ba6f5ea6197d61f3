package planner

import (
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
)

// refusalIndex finds the demands that a node refuses for a cause that its labels and taints do not show.
type refusalIndex struct {
	byKey map[string][]int
	// byDriver has the demands that need a CSI driver to be on their node.
	byDriver map[string][]int
}

func (s *solver) indexRefusals() refusalIndex {
	index := refusalIndex{byDriver: map[string][]int{}}
	if slices.ContainsFunc(s.in.Cluster.Nodes, func(node cluster.Node) bool { return len(node.Refuses) > 0 }) {
		index.byKey = map[string][]int{}
	}
	for _, d := range s.demands {
		if key := string(d.group.Key); index.byKey != nil {
			index.byKey[key] = append(index.byKey[key], d.index)
		}
		for _, driver := range d.requiredDrivers {
			index.byDriver[driver] = append(index.byDriver[driver], d.index)
		}
	}
	return index
}

// refusedBy returns the indices of the demands, in order.
func (x refusalIndex) refusedBy(node *cluster.Node) []int {
	var refused []int
	for key := range node.Refuses {
		refused = append(refused, x.byKey[key]...)
	}
	for driver, demands := range x.byDriver {
		if node.LacksDriver(driver) {
			refused = append(refused, demands...)
		}
	}
	slices.Sort(refused)
	return slices.Compact(refused)
}

// barRefusals keeps each demand off the nodes and out of the pools that refuse it. Those still count
// as domains of its spreads, as they do for the filters.
func (s *solver) barRefusals() {
	for _, at := range s.sites {
		for _, n := range at.refused {
			s.bar(s.demands[n], at)
		}
	}
	if s.in.Cluster.PoolRefusals == nil {
		return
	}
	for _, d := range s.demands {
		if d.refusingPools = s.in.Cluster.PoolRefusals.Of(string(d.group.Key), d.group.Pod); len(d.refusingPools) == 0 {
			continue
		}
		for _, p := range s.pools {
			if d.refusingPools[p.name()] != "" {
				s.bar(d, p.sites...)
			}
		}
	}
}

func (s *solver) bar(d *demand, sites ...*site) {
	if d.barred == nil {
		d.barred = bitset.New(len(s.sites))
	}
	for _, at := range sites {
		d.barred.Add(at.id)
	}
}
