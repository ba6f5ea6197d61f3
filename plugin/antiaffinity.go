package plugin

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
)

// shunned finds the domains where the pod would break, or be broken by, the required anti-affinity of a
// pod that a slot awaits or another scheduler has nominated. The stock filter sees only the pods that have come.
func (p *Plugin) shunned(a *attempt, pod *corev1.Pod) map[string]sets.Set[string] {
	shunned, keysByGroup := map[string]sets.Set[string]{}, map[nodeless.Key][]string{}
	keepApart := func(other *corev1.Pod, group nodeless.Key, node *corev1.Node) {
		if !hasAntiAffinity(pod) && !hasAntiAffinity(other) {
			return
		}
		keys, known := keysByGroup[group]
		if !known {
			keys = append(p.keysApart(pod, other), p.keysApart(other, pod)...)
			keysByGroup[group] = keys
		}
		for _, key := range keys {
			if value, ok := node.Labels[key]; ok {
				if shunned[key] == nil {
					shunned[key] = sets.New[string]()
				}
				shunned[key].Insert(value)
			}
		}
	}
	for name, nominated := range a.nominated {
		for _, other := range nominated {
			if node, err := p.nodes.Get(name); err == nil && a.yieldsTo(other) {
				keepApart(other, p.ledger.Key(other), node)
			}
		}
	}
	if a.slotsOnly {
		// The plan has kept the slots apart from each other.
		return shunned
	}
	for _, hold := range a.board.Nodes {
		for i := range hold.Slots {
			if h := &hold.Slots[i]; h.Group != a.Key && !a.overrides(h) {
				keepApart(h.Pod, h.Group, hold.Node)
			}
		}
	}
	return shunned
}

func hasAntiAffinity(pod *corev1.Pod) bool {
	return len(fwk.GetPodAntiAffinityTerms(pod.Spec.Affinity)) > 0
}

// keysApart returns the topology keys by which the pod refuses to be near the other.
func (p *Plugin) keysApart(pod, other *corev1.Pod) []string {
	// A term that does not parse keeps the pod off every node anyway.
	terms, _ := fwk.GetAffinityTerms(pod, fwk.GetPodAntiAffinityTerms(pod.Spec.Affinity))
	var namespaceLabels labels.Set
	if namespace, err := p.namespaces.Get(other.Namespace); err == nil {
		namespaceLabels = namespace.Labels
	}
	var keys []string
	for _, term := range terms {
		if term.Matches(other, namespaceLabels) {
			keys = append(keys, term.TopologyKey)
		}
	}
	return keys
}
