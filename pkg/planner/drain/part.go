package drain

import corev1 "k8s.io/api/core/v1"

// Part describes the eviction of only some pods of a node that stays. The node itself must be in the
// input, with the pods that stay. The evicted ones are simulated on a copy that has another name and the
// same labels, so they count in the same topology domains until they go.
func Part(node *corev1.Node, evicted []*corev1.Pod) Node {
	renamed := *node
	renamed.Name += "-evicted"
	return Node{Node: &renamed, Pods: evicted}
}
