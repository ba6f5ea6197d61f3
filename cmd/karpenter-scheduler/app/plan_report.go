package app

import (
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/forecast"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/explain"
)

// maxGroupsListed is how many of a node's groups the table names.
const maxGroupsListed = 3

// planReport is plan's output. Programs read it: add fields, but never change or remove one.
type planReport struct {
	HourlyCost      float64       `json:"hourlyCost"`
	SolveSeconds    float64       `json:"solveSeconds"`
	SolveCPUSeconds float64       `json:"solveCPUSeconds"`
	Nodes           []plannedNode `json:"nodes"`
	Unplaced        []unplacedPod `json:"unplaced"`
	// ListHourlyCost is HourlyCost without NodeOverlays, if they change a price.
	ListHourlyCost float64 `json:"listHourlyCost,omitempty"`
	featureReport

	plan *planner.Plan
}

type plannedNode struct {
	Name          string                `json:"name"`
	NodePool      string                `json:"nodePool"`
	InstanceType  string                `json:"instanceType"`
	Zone          string                `json:"zone"`
	CapacityType  offering.CapacityType `json:"capacityType"`
	Price         float64               `json:"price"`
	InstanceTypes []string              `json:"instanceTypes"`
	Zones         []string              `json:"zones"`
	Pods          []string              `json:"pods"`
	// Spare counts, by CapacityBuffer, the pods that the node keeps room for.
	Spare  map[string]int `json:"spare,omitempty"`
	Static bool           `json:"static,omitempty"`
	// Overlays names those that bear on the node. ListPrice is set if one has changed Price.
	Overlays  []string `json:"overlays,omitempty"`
	ListPrice float64  `json:"listPrice,omitempty"`
}

type unplacedPod struct {
	Pod    string `json:"pod"`
	Reason string `json:"reason"`
}

func roundCost(dollars float64) float64 { return math.Round(dollars*1e6) / 1e6 }

func newPlanReport(plan *planner.Plan, features featureReport) *planReport {
	report := &planReport{plan: plan, featureReport: features, HourlyCost: roundCost(plan.HourlyCost()), Nodes: []plannedNode{}, Unplaced: []unplacedPod{}}
	var listed float64
	for i, node := range plan.Nodes {
		pods, spare := forecast.Split(node.Pods)
		listed += node.Offering.Listed()
		planned := plannedNode{Name: fmt.Sprintf("%s-%d", node.Pool.Name, i), NodePool: node.Pool.Name,
			InstanceType: node.InstanceType.Name, Zone: node.Offering.Zone, CapacityType: node.Offering.CapacityType,
			Price: node.Offering.Price, InstanceTypes: node.InstanceTypes, Zones: node.Zones, Pods: []string{},
			Spare: spare, Static: node.Pool.Spec.Replicas != nil, Overlays: node.InstanceType.Overlays(node.Offering), ListPrice: node.Offering.ListPrice}
		for _, share := range pods {
			for _, name := range share.Names {
				planned.Pods = append(planned.Pods, share.Group.Pod.Namespace+"/"+name)
			}
		}
		report.Nodes = append(report.Nodes, planned)
	}
	if roundCost(listed) != report.HourlyCost {
		report.ListHourlyCost = roundCost(listed)
	}
	for _, left := range report.unplaced() {
		for _, name := range left.Names {
			report.Unplaced = append(report.Unplaced, unplacedPod{left.Group.Pod.Namespace + "/" + name, left.Reason})
		}
	}
	return report
}

// unplaced leaves out the spare pods, of which their buffers tell.
func (r *planReport) unplaced() []planner.Unplaced {
	return slices.DeleteFunc(slices.Clone(r.plan.Unplaced), func(left planner.Unplaced) bool { return headroom.IsSpare(left.Group.Pod) })
}

func (r *planReport) printTable(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	if len(r.Nodes) > 0 {
		fmt.Fprintln(table, "NODEPOOL\tTYPE\tZONE\tCAPACITY\t$/HOUR\tFALLBACKS\tPODS")
	}
	placed := 0
	for i, node := range r.Nodes {
		placed += len(node.Pods)
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%.4f\t%d\t%s\n", node.NodePool, node.InstanceType, node.Zone, node.CapacityType,
			node.Price, len(node.InstanceTypes)-1, node.describe(r.plan.Nodes[i].Pods))
	}
	if len(r.Nodes) > 0 {
		fmt.Fprintln(table)
	}
	fmt.Fprintf(table, "%s for %s: $%.4f an hour, about $%.0f a month.\n",
		counted(len(r.Nodes), "node"), counted(placed, "pod"), r.HourlyCost, r.HourlyCost*explain.HoursInMonth)
	if r.ListHourlyCost > 0 {
		fmt.Fprintf(table, "Without NodeOverlays the same nodes cost $%.4f an hour.\n", r.ListHourlyCost)
	}
	if lines := r.lines(); len(lines) > 0 {
		fmt.Fprintf(table, "\n%s\n", strings.Join(lines, "\n"))
	}
	if len(r.Unplaced) > 0 {
		fmt.Fprintf(table, "\n%s cannot be placed:\n", counted(len(r.Unplaced), "pod"))
	}
	for _, left := range r.unplaced() {
		fmt.Fprintf(table, "  %s: %s\n", describeShare(left.Share), left.Reason)
	}
	return table.Flush()
}

// describe fills the table's last column.
func (n *plannedNode) describe(shares []planner.Share) string {
	text := "0"
	if pods, _ := forecast.Split(shares); len(pods) > 0 {
		text = fmt.Sprintf("%d: %s", len(n.Pods), listShares(pods))
	}
	for _, buffer := range slices.Sorted(maps.Keys(n.Spare)) {
		text += fmt.Sprintf("; %d spare for %s", n.Spare[buffer], buffer)
	}
	if n.Static {
		text += "; static"
	}
	if len(n.Overlays) > 0 {
		text += "; overlaid by " + strings.Join(n.Overlays, ", ")
	}
	return text
}

func listShares(shares []planner.Share) string {
	var parts []string
	for _, share := range shares[:min(len(shares), maxGroupsListed)] {
		parts = append(parts, describeShare(share))
	}
	if len(shares) > maxGroupsListed {
		parts = append(parts, "...")
	}
	return strings.Join(parts, ", ")
}

func describeShare(share planner.Share) string {
	first := share.Group.Pod.Namespace + "/" + share.Names[0]
	if len(share.Names) == 1 {
		return first
	}
	return fmt.Sprintf("%s and %d like it", first, len(share.Names)-1)
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
