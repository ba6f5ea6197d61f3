package main

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// isDeadlocked reports whether an ordered StatefulSet has lost several replicas, the last of them not by the product's choice, and
// cannot get them back under any scheduler. Its pending pod has a volume in a zone that its required spread rules out until a later
// replica runs elsewhere, and the set creates that one only once this one is Ready.
func (s state) isDeadlocked(app string) bool {
	pods := slices.DeleteFunc(slices.Clone(s.pods), func(pod corev1.Pod) bool { return pod.Labels[labelApp] != app })
	lacksPods := slices.ContainsFunc(s.workloads, func(w workload) bool { return w.name == app && len(pods) < w.replicas })
	return lacksPods && !s.lastLostByChoice(app) && slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return s.isKeptOutBySpread(&pod) })
}

// holdsDeadlockedReplica reports whether a node has a pod of such a set, which would not be created again if it were evicted.
func (s state) holdsDeadlockedReplica(nodeName string) bool {
	return slices.ContainsFunc(s.pods, func(pod corev1.Pod) bool {
		return pod.Spec.NodeName == nodeName && s.isDeadlocked(pod.Labels[labelApp])
	})
}
