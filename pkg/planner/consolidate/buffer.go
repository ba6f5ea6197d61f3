package consolidate

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
)

// A buffer's spare pods are residents like any other, so every move keeps their room whole. They
// have the lowest priority and so no weight, and moving one evicts nothing.

// Headroom is the cause for a node that would be empty but for the spare room of CapacityBuffers.
const Headroom Cause = "headroom"

// fruitless are the causes that would not keep an empty node.
var fruitless = []Cause{Policy, PoolBudget, NoRoom, NoCheaperReplacement, SavingTooSmall, SpotToSpotDisabled, TooFewTypes, NoMargin, Spread}

// creditBuffers names the buffers as the cause of the nodes that stay for them alone.
func (r *reading) creditBuffers(report *Report) {
	for _, n := range r.nodes {
		stay := report.Blocked[n.name]
		pods := r.view(n).Pods
		if !slices.Contains(fruitless, stay.Cause) || slices.ContainsFunc(pods, r.isRealMover) {
			continue
		}
		buffers := sets.New[string]()
		for _, pod := range pods {
			if buffer, spare := headroom.Of(pod); spare {
				buffers.Insert(buffer)
			}
		}
		if len(buffers) > 0 {
			report.Blocked[n.name] = *because(Headroom, "it holds the spare room of CapacityBuffer %s", strings.Join(sets.List(buffers), ", ")).comparing(stay.Price, stay.ReplacementPrice)
		}
	}
}

func (r *reading) isRealMover(pod *corev1.Pod) bool {
	return r.Pods.Movable(pod) && !headroom.IsSpare(pod)
}

// realPods counts those that are not spare.
func realPods(pods []*corev1.Pod) (count int) {
	for _, pod := range pods {
		if !headroom.IsSpare(pod) {
			count++
		}
	}
	return count
}

// demand counts the pods, real and spare, that have room or are promised some.
func (r *reading) demand() int {
	if r.wanted == 0 {
		for _, n := range r.nodes {
			for _, pod := range r.view(n).Pods {
				if r.Pods.Movable(pod) {
					r.wanted++
				}
			}
		}
	}
	return r.wanted
}
