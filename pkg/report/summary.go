package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// NodeSummary is a node that exists, is on its way or would be launched. What is not known is left out.
type NodeSummary struct {
	Node         string                `json:"node,omitempty"`
	NodeClaim    string                `json:"nodeClaim,omitempty"`
	NodePool     string                `json:"nodePool,omitempty"`
	InstanceType string                `json:"instanceType,omitempty"`
	Zone         string                `json:"zone,omitempty"`
	CapacityType offering.CapacityType `json:"capacityType,omitempty"`
	// Price is in dollars an hour, as are all amounts.
	Price float64 `json:"price,omitempty"`
	// Overlays names the NodeOverlays that apply to it. ListPrice is set if one has changed Price.
	Overlays  []string `json:"overlays,omitempty"`
	ListPrice float64  `json:"listPrice,omitempty"`
	// Awaiting says what a node on its way still lacks.
	Awaiting string `json:"awaiting,omitempty"`
}

// SummaryFunc takes the name of a Node or of a NodeClaim. It returns the zero value if there is neither.
type SummaryFunc func(name string) NodeSummary

// Name is that of the Node or, until that registers, of the NodeClaim.
func (s NodeSummary) Name() string { return cmp.Or(s.Node, s.NodeClaim) }

func summarizePlanned(node *planner.Node) NodeSummary {
	return NodeSummary{NodePool: node.Pool.Name, InstanceType: node.InstanceType.Name,
		Zone: node.Offering.Zone, CapacityType: node.Offering.CapacityType, Price: node.Offering.Price,
		ListPrice: node.Offering.ListPrice, Overlays: node.InstanceType.Overlays(node.Offering)}
}

func (s NodeSummary) text() string {
	facts := []string{s.InstanceType, string(s.CapacityType), s.Zone}
	if s.NodePool != "" {
		facts = append(facts, "NodePool "+s.NodePool)
	}
	if s.Price > 0 {
		facts = append(facts, fmt.Sprintf("$%.4f an hour", s.Price))
	}
	if s.ListPrice > 0 {
		facts = append(facts, fmt.Sprintf("listed at $%.4f", s.ListPrice))
	}
	if len(s.Overlays) > 0 {
		facts = append(facts, "overlaid by "+strings.Join(s.Overlays, " and "))
	}
	text := cmp.Or(s.Name(), "a new node")
	if facts = slices.DeleteFunc(facts, func(fact string) bool { return fact == "" }); len(facts) > 0 {
		text += " (" + strings.Join(facts, ", ") + ")"
	}
	if s.Awaiting != "" {
		text += ", " + s.Awaiting
	}
	return text
}
