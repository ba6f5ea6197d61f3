package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// NodesInput is a cluster's nodes, and what has been worked out for it.
type NodesInput struct {
	Nodes []ListedNode
	// PendingPods counts the pods that nodes are bought for and that have no node.
	PendingPods int
	Savings     *Savings
	Forecast    *Forecast
}

// ListedNode is a Node, a NodeClaim or both.
type ListedNode struct {
	Summary     NodeSummary
	Allocatable corev1.ResourceList
	Pods        []*corev1.Pod
	// Managed is set if it has a NodeClaim of ours.
	Managed bool
}

// Nodes is a line for each node, and what waits for one.
type Nodes struct {
	Nodes []NodeLine `json:"nodes"`
	// HourlyCost and Fullness are those of all NodeClaims together.
	HourlyCost float64 `json:"hourlyCost"`
	Fullness
	Pending Pending `json:"pending"`
}

// Fullness is how much of some nodes their pods request, in percent of the allocatable.
type Fullness struct {
	CPUPercent    int `json:"cpuPercent"`
	MemoryPercent int `json:"memoryPercent"`
	// Pods leaves out those of DaemonSets.
	Pods int `json:"pods"`
}

// NodeLine is a node, and why it stays.
type NodeLine struct {
	NodeSummary
	Fullness
	// Cause is empty, and CanGo set, if a move that can start now removes the node.
	Cause   consolidate.Cause `json:"cause,omitempty"`
	CanGo   bool              `json:"canGo,omitempty"`
	Message string            `json:"message"`
}

// Pending is the pods that have no node, and what is still to be launched.
type Pending struct {
	Pods int `json:"pods"`
	// Launch are the nodes that would be launched now, beside those that are on their way.
	Launch      []NodeSummary     `json:"launch"`
	Unplaceable []UnplaceablePods `json:"unplaceable"`
}

// UnplaceablePods are like pods for which no node can be launched.
type UnplaceablePods struct {
	// Pods are namespace/name.
	Pods   []string `json:"pods"`
	Reason string   `json:"reason"`
}

// usage sums nodes and their pods.
type usage struct {
	allocatable, requested cluster.Resources
	pods                   int
}

func newUsage() *usage {
	return &usage{allocatable: cluster.Resources{}, requested: cluster.Resources{}}
}

func (u *usage) add(n ListedNode) *usage {
	for name, quantity := range n.Allocatable {
		u.allocatable[name] += cluster.Amount(name, quantity)
	}
	for _, pod := range n.Pods {
		u.requested.Add(cluster.Requests(pod), 1)
		u.pods += oneIf(!workload.PerNode(pod) && !workload.Static(pod))
	}
	return u
}

func (u *usage) fullness() Fullness {
	percent := func(name corev1.ResourceName) int {
		return int(percentOf(float64(u.requested[name]), float64(u.allocatable[name])) + 0.5)
	}
	return Fullness{CPUPercent: percent(corev1.ResourceCPU), MemoryPercent: percent(corev1.ResourceMemory), Pods: u.pods}
}

// ListNodes sorts the nodes by pool and name, with those of no pool last.
func ListNodes(in NodesInput) *Nodes {
	list := &Nodes{Nodes: []NodeLine{}, Pending: Pending{Pods: in.PendingPods, Launch: []NodeSummary{}, Unplaceable: []UnplaceablePods{}}}
	total := newUsage()
	for _, n := range in.Nodes {
		line := NodeLine{NodeSummary: n.Summary, Fullness: newUsage().add(n).fullness(), Cause: consolidate.Unmanaged, Message: "it belongs to no NodePool of ours"}
		if n.Managed {
			total.add(n)
			list.HourlyCost = roundDollars(list.HourlyCost + n.Summary.Price)
			line.addSavings(in.Savings)
		}
		list.Nodes = append(list.Nodes, line)
	}
	list.Fullness = total.fullness()
	slices.SortFunc(list.Nodes, func(a, b NodeLine) int {
		return cmp.Or(oneIf(a.NodePool == "")-oneIf(b.NodePool == ""), cmp.Compare(a.NodePool, b.NodePool), cmp.Compare(a.Name(), b.Name()))
	})
	for i := range in.Forecast.Nodes {
		list.Pending.Launch = append(list.Pending.Launch, summarizePlanned(&in.Forecast.Nodes[i]))
	}
	for _, unplaced := range in.Forecast.Unplaced {
		list.Pending.Unplaceable = append(list.Pending.Unplaceable, UnplaceablePods{Pods: podNames(unplaced.Share), Reason: unplaced.Reason})
	}
	return list
}

func (l *NodeLine) addSavings(s *Savings) {
	n := Node{NodeSummary: l.NodeSummary}
	n.AddSavings(s)
	l.Cause, l.Message, l.CanGo = n.Cause, n.Message, n.Move != nil
	switch {
	case l.CanGo && len(n.Move.Remove) > 1:
		l.Message = fmt.Sprintf("removing it with %d more saves $%.4f an hour", len(n.Move.Remove)-1, n.Move.HourlySaving)
	case l.CanGo:
		l.Message = fmt.Sprintf("removing it saves $%.4f an hour", n.Move.HourlySaving)
	case l.Awaiting != "" && l.Cause != consolidate.Leaving:
		l.Message = "it is " + l.Awaiting
	}
}

// Text is the answer for people.
func (n *Nodes) Text() string {
	var out printer
	rows := [][]string{{"NODE", "NODEPOOL", "TYPE", "CAPACITY", "ZONE", "$/HOUR", "CPU", "MEMORY", "PODS", "WHY IT STAYS"}}
	ofPools := 0
	for _, line := range n.Nodes {
		price, why := "-", "it can go: "+line.Message
		if line.Price > 0 {
			price = hourly(line.Price)
		}
		if !line.CanGo {
			why = line.Message
		}
		ofPools += oneIf(line.NodePool != "")
		rows = append(rows, []string{line.Name(), cmp.Or(line.NodePool, "-"), cmp.Or(line.InstanceType, "-"), cmp.Or(string(line.CapacityType), "-"), cmp.Or(line.Zone, "-"),
			price, fmt.Sprintf("%d%%", line.CPUPercent), fmt.Sprintf("%d%%", line.MemoryPercent), strconv.Itoa(line.Pods), why})
	}
	if len(n.Nodes) > 0 {
		out.columns(rows)
		out.line("")
	}
	out.line("Total: %s of NodePools for %s. Pods request %d%% of their CPU and %d%% of their memory.", counted(ofPools, "node"), dollars(n.HourlyCost), n.CPUPercent, n.MemoryPercent)
	out.line("Pending: %s.", counted(n.Pending.Pods, "pod"))
	out.list("  ", each(n.Pending.Launch, func(node NodeSummary) string { return "would launch " + node.text() }))
	out.list("  ", each(n.Pending.Unplaceable, func(u UnplaceablePods) string {
		return fmt.Sprintf("no node for %s, such as %s: %s", counted(len(u.Pods), "pod"), u.Pods[0], u.Reason)
	}))
	return out.String()
}
