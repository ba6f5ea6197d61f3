package report

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// LogFunc takes one line of the dry run's log.
type LogFunc func(message string, keysAndValues ...any)

// Log reports each node that would be launched, and all that would get none.
func (f *Forecast) Log(log LogFunc) {
	for i := range f.Nodes {
		log("Would launch a node", launchValues(&f.Nodes[i])...)
	}
	for _, pool := range slices.Sorted(maps.Keys(f.shortPools)) {
		log("A static pool would stay short", "nodepool", pool, "reason", f.shortPools[pool])
	}
	for _, unplaced := range f.Unplaced {
		log("No node could be bought", "pod", klog.KRef(unplaced.Group.Pod.Namespace, unplaced.Names[0]), "pods", len(unplaced.Names), "reason", unplaced.Reason)
	}
	for _, unplaced := range f.unplacedSpare {
		log("A buffer would stay short", "buffer", unplaced.buffer, "pods", unplaced.pods, "reason", unplaced.reason)
	}
}

func launchValues(node *planner.Node) []any {
	s := summarizePlanned(node)
	values := []any{"nodepool", s.NodePool, "instanceType", s.InstanceType, "capacityType", s.CapacityType, "zone", s.Zone, "price", s.Price}
	shares, spare := splitSpare(node.Pods)
	if len(shares) > 0 {
		values = append(values, "pod", klog.KRef(shares[0].Group.Pod.Namespace, shares[0].Names[0]), "pods", len(podNames(shares...)))
	}
	if len(spare) > 0 {
		values = append(values, "spare", spare)
	}
	if len(s.Overlays) > 0 {
		values = append(values, "overlays", s.Overlays)
	}
	return values
}

// Log reports each move, and why each other node stays.
func (s *Savings) Log(log LogFunc) {
	for _, move := range s.Moves {
		replacements := each(move.Launch, func(node NodeSummary) string { return node.InstanceType })
		log("Would consolidate", "nodes", each(move.Remove, NodeSummary.Name), "replacements", replacements,
			"evictions", len(move.Pods), "saving", fmt.Sprintf("%.4f", move.HourlySaving))
	}
	for _, node := range s.Stays {
		log("A node would stay", "node", node.Name(), "cause", node.Cause, "because", node.Message)
	}
}
