package drain

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// DependencyError means that a move must wait for pods that are on their way to other nodes.
//
// A plan counts the room that is held for such pods as though they had arrived. But moves that run side by side end
// in any order, and may be rolled back, so no pod's required affinity may depend on the order of two of them.
type DependencyError struct {
	// Pod is the namespace/name of a pod that the move would evict.
	Pod    string
	Reason string
}

func (e *DependencyError) Error() string { return fmt.Sprintf("pod %s %s", e.Pod, e.Reason) }

// checkDependencies returns a *DependencyError if the move's successors need pods that have yet to arrive, or if
// pods that have yet to arrive need those that the move evicts.
func checkDependencies(move Move, evicted []evictee) error {
	for _, to := range placementsOf(move) {
		pod := to.share.Group.Pod
		for _, term := range affinityTerms(move, pod, to.node) {
			if term.matchesHeld() && !term.matchesRunning() && !term.matchesPlanned() {
				return &DependencyError{Pod: pod.Namespace + "/" + to.share.Names[0], Reason: "would have to be near pods that are still on their way to their own nodes"}
			}
		}
	}
	for _, node := range move.Cluster.Nodes {
		for at, awaited := range node.Pods {
			if node.IsBound(at) || headroom.IsSpare(awaited) {
				continue
			}
			for _, term := range affinityTerms(move, awaited, node.Node) {
				i := slices.IndexFunc(evicted, func(e evictee) bool { return term.matches(e.pod, move.Nodes[e.node].Node) })
				if i >= 0 && !term.matchesRunning() {
					return &DependencyError{Pod: evicted[i].pod.Namespace + "/" + evicted[i].pod.Name,
						Reason: fmt.Sprintf("is required nearby by a pod that is on its way to node %s", node.Node.Name)}
				}
			}
		}
	}
	return nil
}

// isHeld reports whether a pod of the snapshot only stands for room that is held.
func isHeld(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" }

// placement is some pods of the move, and the node that the plan has for them.
type placement struct {
	share planner.Share
	node  *corev1.Node
}

func placementsOf(move Move) (all []placement) {
	add := func(node *corev1.Node, shares []planner.Share) {
		for _, share := range shares {
			all = append(all, placement{share, node})
		}
	}
	for _, existing := range move.Plan.Existing {
		i := slices.IndexFunc(move.Cluster.Nodes, func(n cluster.Node) bool { return n.Node.Name == existing.NodeName })
		add(move.Cluster.Nodes[i].Node, existing.Pods)
	}
	for i := range move.Plan.Nodes {
		add(move.Plan.Nodes[i].Expected(fmt.Sprintf("replacement-%d", i)), move.Plan.Nodes[i].Pods)
	}
	return all
}

// affinityTerm is a required pod affinity of a pod, in the domain of the node that the pod is to run on.
type affinityTerm struct {
	move        Move
	selector    cluster.PodSelector
	key, domain string
}

func affinityTerms(move Move, pod *corev1.Pod, node *corev1.Node) (terms []affinityTerm) {
	near, _ := cluster.RequiredAffinity(pod)
	for i := range near {
		key := near[i].TopologyKey
		terms = append(terms, affinityTerm{move: move, selector: cluster.AffinitySelector(pod, &near[i]), key: key, domain: node.Labels[key]})
	}
	return terms
}

func (t affinityTerm) matches(pod *corev1.Pod, on *corev1.Node) bool {
	return on.Labels[t.key] == t.domain && t.move.Cluster.Selects(t.selector, pod)
}

func (t affinityTerm) matchesRunning() bool {
	return t.matchesAny(func(pod *corev1.Pod) bool { return !isHeld(pod) && pod.DeletionTimestamp == nil })
}

func (t affinityTerm) matchesHeld() bool { return t.matchesAny(isHeld) }

func (t affinityTerm) matchesAny(include func(*corev1.Pod) bool) bool {
	return slices.ContainsFunc(t.move.Cluster.Nodes, func(node cluster.Node) bool {
		return node.Node.Labels[t.key] == t.domain && slices.ContainsFunc(node.Pods, func(pod *corev1.Pod) bool { return include(pod) && t.matches(pod, node.Node) })
	})
}

// matchesPlanned reports whether the move itself brings a matching pod.
func (t affinityTerm) matchesPlanned() bool {
	return slices.ContainsFunc(placementsOf(t.move), func(to placement) bool { return t.matches(to.share.Group.Pod, to.node) })
}
