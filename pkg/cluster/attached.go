package cluster

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// IsAttached reports whether the volume may be attached to its pod's node. It then counts against the node's limit, and may lie in one zone.
func IsAttached(v corev1.Volume) bool {
	return v.PersistentVolumeClaim != nil || v.Ephemeral != nil || v.AWSElasticBlockStore != nil
}

// HasAttachedVolumes reports whether any of the pod's volumes IsAttached.
func HasAttachedVolumes(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, IsAttached)
}

// SpreadsBeyondHosts reports whether the spread is required, and over larger domains than nodes.
func SpreadsBeyondHosts(spread corev1.TopologySpreadConstraint) bool {
	return spread.WhenUnsatisfiable == corev1.DoNotSchedule && spread.TopologyKey != corev1.LabelHostname
}

// MayBePinnedAgainstSpread reports whether a volume may keep the pod in a zone that its required spread rules out. No new node helps such a pod.
func MayBePinnedAgainstSpread(pod *corev1.Pod) bool {
	return HasAttachedVolumes(pod) && slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, SpreadsBeyondHosts)
}
