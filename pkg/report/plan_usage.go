package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// PlannedUsage is how full a planned node is, or a pool's nodes together.
type PlannedUsage struct {
	// Requested is the sum over pods, DaemonSets and spare pods. Allocatable has the same resources.
	Requested   corev1.ResourceList `json:"requested"`
	Allocatable corev1.ResourceList `json:"allocatable"`
}

func plannedUsage(in *PlanInput, node planner.Node) PlannedUsage {
	requested := cluster.Resources{corev1.ResourceCPU: 0, corev1.ResourceMemory: 0, corev1.ResourcePods: 0}
	for name, quantity := range node.Requests {
		requested[name] = cluster.Amount(name, quantity)
	}
	// A static pool's node is planned before its pods, so its Requests are those of the DaemonSets alone.
	if node.Pool.Spec.Replicas != nil {
		for _, share := range node.Pods {
			requested.Add(in.Filters.View(share.Group.Pod).Requests, len(share.Names))
		}
	}
	allocatable := cluster.Resources{}
	for name := range requested {
		if quantity, has := node.InstanceType.Allocatable[name]; has {
			allocatable[name] = cluster.Amount(name, quantity)
		} else {
			// It is a volume attachment or a DRA device.
			delete(requested, name)
		}
	}
	return PlannedUsage{Requested: requested.List(), Allocatable: allocatable.List()}
}

func (u PlannedUsage) amounts(name corev1.ResourceName) (requested, allocatable int64) {
	return cluster.Amount(name, u.Requested[name]), cluster.Amount(name, u.Allocatable[name])
}

// columns are the table's CPU and MEMORY.
func (u PlannedUsage) columns() string {
	return strings.Join(each([]corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory}, func(name corev1.ResourceName) string {
		requested, allocatable := u.amounts(name)
		return fmt.Sprintf("%.0f%%", 100*float64(requested)/float64(max(allocatable, 1)))
	}), "\t")
}

// remarks tell of what may fill a node before its CPU and memory do.
func (u PlannedUsage) remarks() (remarks []string) {
	for _, name := range slices.Sorted(maps.Keys(u.Requested)) {
		switch requested, allocatable := u.amounts(name); {
		case name == corev1.ResourcePods && requested >= allocatable:
			remarks = append(remarks, fmt.Sprintf("at its limit of %d pods", allocatable))
		case strings.Contains(string(name), "/"):
			remarks = append(remarks, fmt.Sprintf("%d of %d %s", requested, allocatable, name))
		}
	}
	return remarks
}

// PlannedPool is the sum over a NodePool's planned nodes.
type PlannedPool struct {
	NodePool   string  `json:"nodePool"`
	Nodes      int     `json:"nodes"`
	Pods       int     `json:"pods"`
	HourlyCost float64 `json:"hourlyCost"`
	PlannedUsage
}

// plannedPools has each pool of the input, by name, even one that gets no node.
func plannedPools(in *PlanInput, nodes []PlannedNode) []PlannedPool {
	pools := []PlannedPool{}
	for _, pool := range in.Pools {
		sum, requested, allocatable := PlannedPool{NodePool: pool.NodePool.Name}, cluster.Resources{}, cluster.Resources{}
		for i := range nodes {
			node := &nodes[i]
			if node.NodePool != sum.NodePool {
				continue
			}
			sum.Nodes++
			sum.Pods += len(node.Pods)
			sum.HourlyCost += node.Price
			for name := range node.Requested {
				used, of := node.amounts(name)
				requested[name] += used
				allocatable[name] += of
			}
		}
		sum.HourlyCost, sum.PlannedUsage = roundPlanCost(sum.HourlyCost), PlannedUsage{Requested: requested.List(), Allocatable: allocatable.List()}
		pools = append(pools, sum)
	}
	slices.SortFunc(pools, func(a, b PlannedPool) int { return strings.Compare(a.NodePool, b.NodePool) })
	return pools
}

func (p *Plan) printPools(out *printer) {
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "NODEPOOL\tNODES\tPODS\tCPU\tMEMORY\t$/HOUR\t$/MONTH")
	for _, pool := range p.Pools {
		usage := "-\t-"
		if pool.Nodes > 0 {
			usage = pool.columns()
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%s\t%.4f\t%.0f\n", pool.NodePool, pool.Nodes, pool.Pods, usage, pool.HourlyCost, pool.HourlyCost*hoursInMonth)
	}
	_ = table.Flush() // Writing to a string never fails.
}
