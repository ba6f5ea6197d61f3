package report

import (
	"cmp"
	"fmt"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/overlay"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
)

// PlannedOverlay is whether a NodeOverlay is in force, and how many of the plan's nodes it changes.
type PlannedOverlay struct {
	overlay.Status
	Nodes int `json:"nodes"`
}

func plannedOverlays(in *PlanInput, nodes []PlannedNode) (overlays []PlannedOverlay) {
	changed := map[string]int{}
	for _, node := range nodes {
		for _, name := range node.Overlays {
			changed[name]++
		}
	}
	for _, status := range in.Overlays {
		overlays = append(overlays, PlannedOverlay{Status: status, Nodes: changed[status.Name]})
	}
	return overlays
}

func (o PlannedOverlay) text() string {
	switch {
	case o.State != overlay.Applied:
		return DescribeOverlay(o.Status)
	case o.Nodes == 0:
		// It may still be why other types were chosen.
		return "NodeOverlay " + o.Name + " touches no node of this plan, only types or offerings that were not chosen"
	default:
		return DescribeOverlay(o.Status) + " to " + counted(o.Nodes, "node")
	}
}

// PlannedStaticPool is what a NodePool with spec.replicas gets.
type PlannedStaticPool struct {
	NodePool   string  `json:"nodePool"`
	Replicas   int64   `json:"replicas"`
	Nodes      int     `json:"nodes"`
	HourlyCost float64 `json:"hourlyCost"`
	// Reason says why Nodes is less than Replicas.
	Reason string `json:"reason,omitempty"`
}

func plannedStaticPools(in *PlanInput, f *Forecast) (pools []PlannedStaticPool) {
	nodes, costs := map[string]int{}, map[string]float64{}
	for _, node := range f.Nodes {
		nodes[node.Pool.Name]++
		costs[node.Pool.Name] += node.Offering.Price
	}
	for _, pool := range in.StaticPools {
		name := pool.NodePool.Name
		reason := f.shortPools[name]
		if reason == "" && pool.Counts.Launchable() < pool.Counts.Deficit() {
			reason = fmt.Sprintf("limits.nodes allows %d", pool.Counts.Launchable())
		}
		pools = append(pools, PlannedStaticPool{NodePool: name, Replicas: *pool.NodePool.Spec.Replicas, Nodes: nodes[name], HourlyCost: roundPlanCost(costs[name]), Reason: reason})
	}
	return pools
}

func (p PlannedStaticPool) text() string {
	return withReason(fmt.Sprintf("Static NodePool %s gets %d of its %d nodes, for $%.4f an hour", p.NodePool, p.Nodes, p.Replicas, p.HourlyCost), p.Reason)
}

// PlannedBuffer is how much room a CapacityBuffer gets.
type PlannedBuffer struct {
	Name     string `json:"name"`
	Replicas int    `json:"replicas"`
	Placed   int    `json:"placed"`
	// Reason says why Placed is less than Replicas, or why the buffer is invalid.
	Reason string `json:"reason,omitempty"`
}

func plannedBuffers(in *PlanInput, f *Forecast) (buffers []PlannedBuffer) {
	placed, reasons := map[string]int{}, map[string]string{}
	for _, node := range f.Nodes {
		_, spare := splitSpare(node.Pods)
		for buffer, pods := range spare {
			placed[buffer] += pods
		}
	}
	for _, unplaced := range f.unplacedSpare {
		reasons[unplaced.buffer] = unplaced.reason
	}
	for _, b := range in.Buffers {
		buffers = append(buffers, PlannedBuffer{Name: b.Name, Replicas: b.Replicas, Placed: placed[b.Name], Reason: cmp.Or(in.BufferErrors[b.Name], reasons[b.Name])})
	}
	return buffers
}

func (b PlannedBuffer) text() string {
	if b.Replicas == 0 {
		return withReason(fmt.Sprintf("CapacityBuffer %s keeps no room", b.Name), b.Reason)
	}
	return withReason(fmt.Sprintf("CapacityBuffer %s gets room for %d of its %d pods", b.Name, b.Placed, b.Replicas), b.Reason)
}

// PlannedSurge is whether a workload that asks for surges can have them.
type PlannedSurge struct {
	Workload string `json:"workload"`
	Surges   bool   `json:"surges"`
	Reason   string `json:"reason,omitempty"`
}

func plannedSurges(in *PlanInput) (surges []PlannedSurge) {
	for _, w := range in.Workloads {
		asked, err := surge.Asked(w.Pod, w.Deployment)
		if asked {
			err = surge.Check(surge.Subject{Pod: w.Pod, Deployment: w.Deployment, VolumeClaims: in.Cluster.VolumeClaims})
		}
		if err != nil {
			surges = append(surges, PlannedSurge{Workload: w.String(), Reason: err.Error()})
		} else if asked {
			surges = append(surges, PlannedSurge{Workload: w.String(), Surges: true})
		}
	}
	return surges
}

func (s PlannedSurge) text() string {
	if s.Surges {
		return s.Workload + " surges before an eviction"
	}
	return withReason(s.Workload+" cannot surge", s.Reason)
}

func plannedSpotShares(in *PlanInput, f *Forecast) (shares []SpotShare) {
	counts := spotshare.WorkloadCounts{}
	for _, node := range f.Nodes {
		capacityType := spotshare.OnDemand
		if node.Offering.CapacityType == offering.Spot {
			capacityType = spotshare.Spot
		}
		for _, share := range node.Pods {
			counts.Add(share.Group.Pod, capacityType, len(share.Names))
		}
	}
	for _, unplaced := range f.Unplaced {
		counts.Add(unplaced.Group.Pod, "", len(unplaced.Names))
	}
	for _, w := range in.Workloads {
		if err := spotshare.Check(w.Pod); err != nil {
			shares = append(shares, SpotShare{Workload: w.String(), Error: err.Error()})
		}
		// Bare pods make up one share, which the first of them reports.
		if owner, _ := spotshare.Of(w.Pod); counts[owner].Pods() > 0 {
			share := newSpotShare(owner, counts[owner])
			if w.Kind != "Pod" {
				// The user knows a Deployment, not the ReplicaSet that owns its pods.
				share.Workload = w.String()
			}
			shares = append(shares, share)
			delete(counts, owner)
		}
	}
	return shares
}
