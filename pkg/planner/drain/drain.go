package drain

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// Node is a node that is to be drained, with all of its pods.
type Node struct {
	Node *corev1.Node
	Pods []*corev1.Pod
}

// Move is some nodes that are drained together, and the plan for their pods.
type Move struct {
	// Input is what the plan was made for. Its groups name the pods that move.
	planner.Input
	Plan  *planner.Plan
	Nodes []Node
	Limit func(pod *corev1.Pod) workload.Limit
}

// StuckError means that a drain would never end.
type StuckError struct {
	// Pod is the namespace/name of the pod whose successor could not bind.
	Pod    string
	Limit  workload.Limit
	Reason string
}

func (e *StuckError) Error() string {
	return fmt.Sprintf("%s lets pods go only %d at a time, and the successor of pod %s cannot bind while the others stay: %s", e.Limit.Scope, e.Limit.AtOnce, e.Pod, e.Reason)
}

// Verify returns a *StuckError if the drain would not end, and a *DependencyError if it must not start yet. Where it ends only because a limit yields,
// the map says how many pods of that limit's scope have to go together.
func Verify(ctx context.Context, move Move) (together map[workload.ID]int, err error) {
	evictees := evicteesOf(move)
	if err := checkDependencies(move, evictees); err != nil {
		return nil, err
	}
	counts := countByScope(evictees)
	together = map[workload.ID]int{}
	simulate := func() error {
		// Pods that all go at once, or whose successors bind wherever the others are, cannot get stuck.
		if !slices.ContainsFunc(evictees, func(e evictee) bool {
			return counts[e.limit.Scope] > e.atOnce(together) && dependsOnOthers(move.Filters, e.successor)
		}) {
			return nil
		}
		return newSimulation(move, evictees, together).run(ctx)
	}
	for err = simulate(); err != nil; err = simulate() {
		stuck, isStuck := errors.AsType[*StuckError](err)
		if !isStuck || !stuck.Limit.Yields {
			return nil, err
		}
		together[stuck.Limit.Scope] = counts[stuck.Limit.Scope]
	}
	// A workload may have been stuck only behind another, which now goes together.
	for _, scope := range slices.Sorted(maps.Keys(together)) {
		if delete(together, scope); simulate() != nil {
			together[scope] = counts[scope]
		}
	}
	return together, ctx.Err()
}

// evictee is a pod that the move evicts.
type evictee struct {
	pod *corev1.Pod
	// node is an index into the move's nodes.
	node      int
	group     nodeless.Key
	successor *corev1.Pod
	limit     workload.Limit
}

func evicteesOf(move Move) (evictees []evictee) {
	groups := map[types.NamespacedName]*nodeless.Group{}
	for i := range move.Groups {
		for _, name := range move.Groups[i].Names {
			groups[types.NamespacedName{Namespace: move.Groups[i].Pod.Namespace, Name: name}] = &move.Groups[i]
		}
	}
	for i, node := range move.Nodes {
		// This is the order in which a drain goes through the pods.
		for _, pod := range slices.SortedFunc(slices.Values(node.Pods), compare.Objects) {
			if group := groups[types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}]; group != nil && !headroom.IsSpare(pod) {
				evictees = append(evictees, evictee{pod: pod, node: i, group: group.Key, successor: group.Pod, limit: move.Limit(pod)})
			}
		}
	}
	return evictees
}

func countByScope(evictees []evictee) map[workload.ID]int {
	counts := map[workload.ID]int{}
	for _, e := range evictees {
		counts[e.limit.Scope]++
	}
	return counts
}

// atOnce is how many pods of the evictee's scope may be unavailable at a time.
func (e evictee) atOnce(together map[workload.ID]int) int {
	return max(e.limit.AtOnce, together[e.limit.Scope])
}

// dependsOnOthers reports whether pods on other nodes affect where the pod may go.
func dependsOnOthers(filters planner.Filters, pod *corev1.Pod) bool {
	pod = filters.View(pod).Pod
	affinities, antiAffinities := cluster.RequiredAffinity(pod)
	return len(affinities) > 0 ||
		slices.ContainsFunc(pod.Spec.ResourceClaims, func(claim corev1.PodResourceClaim) bool { return claim.ResourceClaimName != nil }) ||
		slices.ContainsFunc(antiAffinities, func(term corev1.PodAffinityTerm) bool { return term.TopologyKey != corev1.LabelHostname }) ||
		slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool { return c.WhenUnsatisfiable == corev1.DoNotSchedule })
}
