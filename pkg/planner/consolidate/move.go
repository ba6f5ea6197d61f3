package consolidate

import (
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// Move is some nodes that are removed together, and where their pods go.
type Move struct {
	Nodes []string
	// Next are nodes that the disruption budget leaves for a following move. The new nodes have room for their pods too.
	Next []string
	// Price is what Nodes and Next cost, and ReplacementPrice what replaces them, in dollars an hour.
	Price, ReplacementPrice float64
	// Plan has the new nodes, and the place of each pod of Nodes.
	Plan *planner.Plan
	// Restores is set if the move is for a spot share and need not save money. It completes the
	// sentence "The node is being removed, because".
	Restores string

	// placements has one entry for each pod of Nodes, in an order in which the filters accept them.
	placements []placement
	// replacements are the new nodes of Plan, without their pods.
	replacements []planner.Node
	// nodesPrice is what Nodes cost, without Next.
	nodesPrice float64
	baseline   baseline
}

// placement is where a move sends one pod.
type placement struct {
	pod *movablePod
	// node names an existing node. If it is empty, the pod goes to the move's replacement of the given index.
	node        string
	replacement int
}

func (p placement) onReplacement() bool { return p.node == "" }

// Saving is in dollars an hour.
func (m *Move) Saving() float64 { return m.Price - m.ReplacementPrice }

// Change is what this move alone takes off the hourly cost. It is less than Saving, and may be
// negative, if the move buys room for Next.
func (m *Move) Change() float64 { return m.nodesPrice - m.Plan.HourlyCost() }

// Evictions is how many pods the move evicts.
func (m *Move) Evictions() (count int) {
	for _, at := range m.placements {
		if !headroom.IsSpare(at.pod.Pod) {
			count++
		}
	}
	return count
}

// hasOtherSchedulersPods reports whether another scheduler will place some of the pods.
func hasOtherSchedulersPods(placements []placement) bool {
	return slices.ContainsFunc(placements, func(at placement) bool { return at.pod.hasOtherScheduler() })
}
