package trend

import (
	"cmp"
	"math"
	"slices"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// needed is the spare room that the pool is expected to use soon.
func (f Forecast) needed() Load {
	return Load{max(f.Growth.MilliCPU, f.Rebound.MilliCPU), max(f.Growth.Memory, f.Rebound.Memory)}
}

// NeedsRoom reports whether the pool is expected to use more room soon than half of an average pod takes.
func (f Forecast) NeedsRoom() bool {
	return 2*f.needed().MilliCPU > f.Pod.MilliCPU || 2*f.needed().Memory > f.Pod.Memory
}

// KeptNodes returns the nodes whose free room is expected to be used soon, so that removing them, or filling them with
// the pods of other nodes, would only lead to a purchase. The forecasts are by pool.
func KeptNodes(forecasts map[string]Forecast, nodes []cluster.Node) (names []string) {
	rooms := map[string][]room{}
	for i := range nodes {
		n := &nodes[i]
		if pool := n.Node.Labels[karpv1.LabelNodePool]; !n.Closed && forecasts[pool].NeedsRoom() {
			if share := forecasts[pool].shareOf(freeOn(n)); share > 0 {
				rooms[pool] = append(rooms[pool], room{n.Node.Name, share})
			}
		}
	}
	for _, ofPool := range rooms {
		names = append(names, roomsThatSuffice(ofPool)...)
	}
	slices.Sort(names)
	return names
}

// room is the share of what its pool needs that a node has free.
type room struct {
	node  string
	share float64
}

// shareOf is the part of what is needed that some free room takes. Room that holds no average pod takes none.
func (f Forecast) shareOf(free Load) float64 {
	if free.MilliCPU < f.Pod.MilliCPU || free.Memory < f.Pod.Memory {
		return 0
	}
	share := func(free, needed int64) float64 {
		if needed <= 0 {
			return math.Inf(1)
		}
		return float64(free) / float64(needed)
	}
	return min(share(free.MilliCPU, f.needed().MilliCPU), share(free.Memory, f.needed().Memory))
}

// roomsThatSuffice picks rooms until their shares make a whole: each time the smallest that is enough, or else the largest.
func roomsThatSuffice(rooms []room) (names []string) {
	slices.SortFunc(rooms, func(a, b room) int { return cmp.Or(cmp.Compare(a.share, b.share), cmp.Compare(a.node, b.node)) })
	for missing := 1.0; missing > 0 && len(rooms) > 0; {
		i := slices.IndexFunc(rooms, func(r room) bool { return r.share >= missing })
		if i < 0 {
			i = len(rooms) - 1
		}
		missing -= rooms[i].share
		names = append(names, rooms[i].node)
		rooms = slices.Delete(rooms, i, i+1)
	}
	return names
}

func freeOn(n *cluster.Node) Load {
	allocatable := n.Node.Status.Allocatable
	return Load{allocatable.Cpu().MilliValue(), allocatable.Memory().Value()}.minus(LoadOf(n.Used()))
}
