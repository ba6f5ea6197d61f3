package consolidate

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
)

// The spare pods of a CapacityBuffer are movable pods like any other, so every move keeps their room whole. They
// have the lowest priority and so no disruption cost, and moving one evicts nothing.

// Headroom is the cause for a node that would be empty but for the spare room of CapacityBuffers.
const Headroom Cause = "headroom"

// causesOfOccupiedNodes are the causes that would not keep an empty node.
var causesOfOccupiedNodes = []Cause{Policy, PoolBudget, NoRoom, NoCheaperReplacement, SavingTooSmall, SpotToSpotDisabled, TooFewTypes, NoMargin, Spread}

// attributeToBuffers gives the cause Headroom to the nodes that stay only for spare pods.
func (c *clusterState) attributeToBuffers(report *Report) {
	for _, n := range c.nodes {
		blocked := report.Blocked[n.name]
		if !slices.Contains(causesOfOccupiedNodes, blocked.Cause) || countRealPods(n.movable) > 0 {
			continue
		}
		buffers := sets.New[string]()
		for _, pod := range c.info(n).Pods {
			if buffer, spare := headroom.Of(pod); spare {
				buffers.Insert(buffer)
			}
		}
		if len(buffers) > 0 {
			report.Blocked[n.name] = *because(Headroom, "it holds the spare room of CapacityBuffer %s", strings.Join(sets.List(buffers), ", ")).
				withPrices(blocked.Price, blocked.ReplacementPrice)
		}
	}
}

// countRealPods counts those that are not spare.
func countRealPods(pods []*corev1.Pod) (count int) {
	for _, pod := range pods {
		if !headroom.IsSpare(pod) {
			count++
		}
	}
	return count
}
