package report

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"text/tabwriter"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/overlay"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// maxGroupsListed is how many of a node's groups the table names.
const maxGroupsListed = 3

// PlanInput is a cluster without nodes, and the manifests that were applied to it.
type PlanInput struct {
	Snapshot
	Workloads []Workload
	Overlays  []overlay.Status
	// BufferErrors says, by name, what is wrong with an invalid buffer. Such a buffer has no replicas.
	BufferErrors map[string]string
	// Surge is set if that feature is on.
	Surge bool
}

// Workload is an object whose pods need nodes.
type Workload struct {
	Kind, Namespace, Name string
	// Pod is the first of them.
	Pod *corev1.Pod
	// Deployment is nil for other kinds.
	Deployment *appsv1.Deployment
}

func (w Workload) String() string { return w.Namespace + "/" + w.Kind + "/" + w.Name }

// Plan is what would be launched for some manifests.
type Plan struct {
	HourlyCost float64 `json:"hourlyCost"`
	// SolveSeconds and SolveCPUSeconds are left to the caller, who has the clock.
	SolveSeconds    float64       `json:"solveSeconds"`
	SolveCPUSeconds float64       `json:"solveCPUSeconds"`
	Nodes           []PlannedNode `json:"nodes"`
	Unplaced        []UnplacedPod `json:"unplaced"`
	Pools           []PlannedPool `json:"pools"`
	Warnings        []PoolWarning `json:"warnings,omitempty"`
	// ListHourlyCost is HourlyCost without NodeOverlays, if they change a price.
	ListHourlyCost float64 `json:"listHourlyCost,omitempty"`

	// Each of these is empty unless a manifest asks for the feature.
	Overlays    []PlannedOverlay    `json:"overlays,omitempty"`
	StaticPools []PlannedStaticPool `json:"staticPools,omitempty"`
	Buffers     []PlannedBuffer     `json:"buffers,omitempty"`
	SpotShares  []SpotShare         `json:"spotShares,omitempty"`
	Surges      []PlannedSurge      `json:"surges,omitempty"`

	Gangs []PlannedGang `json:"gangs,omitempty"`

	// forecast has the pods by group, as the text lists them.
	forecast *Forecast
}

// PlannedNode is a node to launch.
type PlannedNode struct {
	Name         string                `json:"name"`
	NodePool     string                `json:"nodePool"`
	InstanceType string                `json:"instanceType"`
	Zone         string                `json:"zone"`
	CapacityType offering.CapacityType `json:"capacityType"`
	Price        float64               `json:"price"`
	// InstanceTypes and Zones are what the launch may choose from, the planned one first.
	InstanceTypes []string `json:"instanceTypes"`
	Zones         []string `json:"zones"`
	Pods          []string `json:"pods"`
	PlannedUsage
	// Devices counts, by DRA driver, the devices that those pods get.
	Devices map[string]int64 `json:"devices,omitempty"`
	// Spare counts, by CapacityBuffer, the pods that the node keeps room for.
	Spare  map[string]int `json:"spare,omitempty"`
	Static bool           `json:"static,omitempty"`
	// Overlays names those that apply to the node. ListPrice is set if one has changed Price.
	Overlays  []string `json:"overlays,omitempty"`
	ListPrice float64  `json:"listPrice,omitempty"`
}

// UnplacedPod is a pod for which no node can be launched.
type UnplacedPod struct {
	Pod    string `json:"pod"`
	Reason string `json:"reason"`
}

// NewPlan describes the forecast that was made from the input's snapshot.
func NewPlan(in *PlanInput, f *Forecast) *Plan {
	p := &Plan{HourlyCost: roundPlanCost(f.HourlyCost()), Nodes: []PlannedNode{}, Unplaced: []UnplacedPod{}, forecast: f}
	var listCost float64
	for i, node := range f.Nodes {
		listCost += node.Offering.Listed()
		pods, spare := splitSpare(node.Pods)
		p.Nodes = append(p.Nodes, PlannedNode{
			Name: fmt.Sprintf("%s-%d", node.Pool.Name, i), NodePool: node.Pool.Name, Static: node.Pool.Spec.Replicas != nil,
			InstanceType: node.InstanceType.Name, Zone: node.Offering.Zone, CapacityType: node.Offering.CapacityType,
			Price: node.Offering.Price, ListPrice: node.Offering.ListPrice, Overlays: node.InstanceType.Overlays(node.Offering),
			InstanceTypes: node.InstanceTypes, Zones: node.Zones, Pods: podNames(pods...), Spare: spare, Devices: node.Devices,
			PlannedUsage: plannedUsage(in, node),
		})
	}
	if roundPlanCost(listCost) != p.HourlyCost {
		p.ListHourlyCost = roundPlanCost(listCost)
	}
	for _, unplaced := range f.Unplaced {
		for _, name := range podNames(unplaced.Share) {
			p.Unplaced = append(p.Unplaced, UnplacedPod{Pod: name, Reason: unplaced.Reason})
		}
	}
	p.Pools, p.Warnings = plannedPools(in, p.Nodes), poolWarnings(in, f)
	p.Overlays, p.Gangs = plannedOverlays(in, p.Nodes), f.gangs
	p.StaticPools = plannedStaticPools(in, f)
	p.Buffers = plannedBuffers(in, f)
	p.SpotShares = plannedSpotShares(in, f)
	if in.Surge {
		p.Surges = plannedSurges(in)
	}
	return p
}

func roundPlanCost(dollars float64) float64 { return math.Round(dollars*1e6) / 1e6 }

// Text is the plan for people.
func (p *Plan) Text() string {
	var out printer
	var placed int
	if len(p.Nodes) > 0 {
		table := tabwriter.NewWriter(&out, 0, 0, 3, ' ', 0)
		fmt.Fprintln(table, "NODEPOOL\tTYPE\tZONE\tCAPACITY\t$/HOUR\tCPU\tMEMORY\tFALLBACKS\tPODS")
		for i, node := range p.Nodes {
			placed += len(node.Pods)
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%.4f\t%s\t%d\t%s\n", node.NodePool, node.InstanceType, node.Zone, node.CapacityType,
				node.Price, node.columns(), len(node.InstanceTypes)-1, node.podsColumn(p.forecast.Nodes[i].Pods))
		}
		_ = table.Flush() // Writing to a string never fails.
		out.line("")
		p.printPools(&out)
		out.line("")
	}
	out.line("%s for %s: %s.", counted(len(p.Nodes), "node"), counted(placed, "pod"), dollars(p.HourlyCost))
	if p.ListHourlyCost > 0 {
		out.line("Without NodeOverlays the same nodes cost $%.4f an hour.", p.ListHourlyCost)
	}
	features := slices.Concat(each(p.Overlays, PlannedOverlay.text), each(p.StaticPools, PlannedStaticPool.text),
		each(p.Buffers, PlannedBuffer.text), each(p.SpotShares, SpotShare.text), each(p.Surges, PlannedSurge.text), each(p.Gangs, PlannedGang.text), p.deviceTotals())
	if len(features) > 0 {
		out.line("\n%s.", strings.Join(features, ".\n"))
	}
	if len(p.Unplaced) > 0 {
		out.line("\n%s cannot be placed:", counted(len(p.Unplaced), "pod"))
	}
	for _, unplaced := range p.forecast.Unplaced {
		out.line("  %s: %s", describeShare(unplaced.Share), unplaced.Reason)
	}
	for _, warning := range p.Warnings {
		out.line("\nWarning: %s", warning.Message)
	}
	return out.String()
}

// deviceTotals has a sentence for each DRA driver.
func (p *Plan) deviceTotals() (sentences []string) {
	totals := map[string]int64{}
	for _, node := range p.Nodes {
		for driver, count := range node.Devices {
			totals[driver] += count
		}
	}
	for _, driver := range slices.Sorted(maps.Keys(totals)) {
		sentences = append(sentences, fmt.Sprintf("Pods get %s of the DRA driver %s", counted(int(totals[driver]), "device"), driver))
	}
	return sentences
}

func (n *PlannedNode) podsColumn(shares []planner.Share) string {
	text := "0"
	if pods, _ := splitSpare(shares); len(pods) > 0 {
		groups := each(pods[:min(len(pods), maxGroupsListed)], describeShare)
		if len(pods) > maxGroupsListed {
			groups = append(groups, "...")
		}
		text = fmt.Sprintf("%d: %s", len(n.Pods), strings.Join(groups, ", "))
	}
	for _, buffer := range slices.Sorted(maps.Keys(n.Spare)) {
		text += fmt.Sprintf("; %d spare for %s", n.Spare[buffer], buffer)
	}
	for _, driver := range slices.Sorted(maps.Keys(n.Devices)) {
		text += fmt.Sprintf("; %s of %s", counted(int(n.Devices[driver]), "device"), driver)
	}
	for _, remark := range n.remarks() {
		text += "; " + remark
	}
	if n.Static {
		text += "; static"
	}
	if len(n.Overlays) > 0 {
		text += "; overlaid by " + strings.Join(n.Overlays, ", ")
	}
	return text
}

func describeShare(share planner.Share) string {
	first := share.Group.Pod.Namespace + "/" + share.Names[0]
	if len(share.Names) == 1 {
		return first
	}
	return fmt.Sprintf("%s and %d like it", first, len(share.Names)-1)
}
