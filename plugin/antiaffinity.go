package plugin

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
)

// blockedDomains finds the domains where the pod would break, or be broken by, the required anti-affinity of a
// pod that a slot awaits or another scheduler has nominated. The stock filter sees only the pods that have come.
func (p *Plugin) blockedDomains(a *search, pod *corev1.Pod) map[string]sets.Set[string] {
	blocked, keysByGroup := map[string]sets.Set[string]{}, map[nodeless.Key][]string{}
	block := func(other *corev1.Pod, group nodeless.Key, node *corev1.Node) {
		if !hasAntiAffinity(pod) && !hasAntiAffinity(other) {
			return
		}
		keys, known := keysByGroup[group]
		if !known {
			keys = append(p.antiAffinityKeys(pod, other), p.antiAffinityKeys(other, pod)...)
			keysByGroup[group] = keys
		}
		for _, key := range keys {
			if value, ok := node.Labels[key]; ok {
				if blocked[key] == nil {
					blocked[key] = sets.New[string]()
				}
				blocked[key].Insert(value)
			}
		}
	}
	for name, nominated := range a.nominated {
		for _, other := range nominated {
			if node, err := p.nodes.Get(name); err == nil && a.respectsNomination(other) {
				block(other, p.pending.Key(other), node)
			}
		}
	}
	if a.slotsOnly {
		// The plan has kept the slots apart from each other.
		return blocked
	}
	for _, onNode := range a.slots.Nodes {
		for i := range onNode.Slots {
			if openSlot := &onNode.Slots[i]; openSlot.Group != a.Key && !a.mayTakeSlot(openSlot) {
				block(openSlot.Pod, openSlot.Group, onNode.Node)
			}
		}
	}
	return blocked
}

func hasAntiAffinity(pod *corev1.Pod) bool {
	return len(fwk.GetPodAntiAffinityTerms(pod.Spec.Affinity)) > 0
}

// antiAffinityKeys returns the topology keys by which the pod refuses to be near the other.
func (p *Plugin) antiAffinityKeys(pod, other *corev1.Pod) []string {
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
