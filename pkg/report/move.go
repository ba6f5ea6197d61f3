package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
)

// Move is some nodes that go together.
type Move struct {
	Remove []NodeSummary `json:"remove"`
	Launch []NodeSummary `json:"launch,omitempty"`
	Pods   []PodMove     `json:"pods,omitempty"`
	// Spare counts, by CapacityBuffer, the pods whose spare room is kept elsewhere afterwards.
	Spare        map[string]int `json:"spare,omitempty"`
	HourlySaving float64        `json:"hourlySaving"`
}

// PodMove is where a pod goes: to a node, or to the move's launch of this index.
type PodMove struct {
	Pod    string `json:"pod"`
	Node   string `json:"node,omitempty"`
	Launch *int   `json:"launch,omitempty"`
	// Surges is set if its successor is to be available before it is evicted.
	Surges bool `json:"surges,omitempty"`
}

func describeMove(in *SavingsInput, move *consolidate.Move) Move {
	described := Move{HourlySaving: roundDollars(move.Saving()), Spare: map[string]int{}}
	addPods := func(shares []planner.Share, to PodMove) {
		pods, spare := splitSpare(shares)
		for buffer, count := range spare {
			described.Spare[buffer] += count
		}
		for _, share := range pods {
			namespace := share.Group.Pod.Namespace
			for _, name := range share.Names {
				to.Pod, to.Surges = namespace+"/"+name, in.Surges(namespace, name)
				described.Pods = append(described.Pods, to)
			}
		}
	}
	for _, name := range slices.Concat(move.Nodes, move.Next) {
		described.Remove = append(described.Remove, in.Summarize(name))
	}
	for _, placement := range move.Plan.Existing {
		addPods(placement.Pods, PodMove{Node: placement.NodeName})
	}
	for i := range move.Plan.Nodes {
		described.Launch = append(described.Launch, summarizePlanned(&move.Plan.Nodes[i]))
		addPods(move.Plan.Nodes[i].Pods, PodMove{Launch: &i})
	}
	slices.SortFunc(described.Pods, func(a, b PodMove) int { return cmp.Compare(a.Pod, b.Pod) })
	return described
}

func (p *printer) move(move *Move) {
	for _, node := range move.Remove {
		p.line("  remove %s", node.text())
	}
	for _, node := range move.Launch {
		p.line("  launch %s", node.text())
	}
	p.list("    ", each(move.Pods, func(pod PodMove) string {
		verb, destination := "moves", pod.Node
		if pod.Surges {
			verb = "surges"
		}
		if pod.Launch != nil {
			destination = "the new " + move.Launch[*pod.Launch].InstanceType
		}
		return fmt.Sprintf("pod %s %s to %s", pod.Pod, verb, destination)
	}))
	for _, buffer := range slices.Sorted(maps.Keys(move.Spare)) {
		p.line("    the spare room for %d of the pods of CapacityBuffer %s moves", move.Spare[buffer], buffer)
	}
}
