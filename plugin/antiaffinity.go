package plugin

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
)

// blockedDomains finds the topology domains that required anti-affinity, in either direction, rules out
// between this pod and one that has a slot or another scheduler's nomination. InterPodAffinity sees only
// the pods that are on their nodes already.
func (p *Plugin) blockedDomains(s *search, pod *corev1.Pod) map[string]sets.Set[string] {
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
	for name, nominated := range s.nominated {
		for _, other := range nominated {
			if node, err := p.nodes.Get(name); err == nil && s.respectsNomination(other) {
				block(other, p.pending.Key(other), node)
			}
		}
	}
	if s.slotsOnly {
		// The plan has kept the slots apart from each other.
		return blocked
	}
	for _, onNode := range s.slots.Nodes {
		for i := range onNode.Slots {
			if openSlot := &onNode.Slots[i]; openSlot.Group != s.Key && !s.mayTakeSlot(openSlot) {
				block(openSlot.Pod, openSlot.Group, onNode.Node)
			}
		}
	}
	return blocked
}

func hasAntiAffinity(pod *corev1.Pod) bool {
	return len(fwk.GetPodAntiAffinityTerms(pod.Spec.Affinity)) > 0
}

// antiAffinityKeys returns the topology keys of the pod's required anti-affinity terms that select the other.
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
