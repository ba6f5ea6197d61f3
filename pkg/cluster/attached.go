package cluster

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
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

// CountsInSpreadOf reports whether a spread of the owner that SpreadsBeyondHosts counts the pod.
func CountsInSpreadOf(owner, pod *corev1.Pod) bool {
	return owner.Namespace == pod.Namespace && slices.ContainsFunc(owner.Spec.TopologySpreadConstraints, func(spread corev1.TopologySpreadConstraint) bool {
		return SpreadsBeyondHosts(spread) && SpreadSelector(owner, &spread).Labels.Matches(labels.Set(pod.Labels))
	})
}

// MayBePinnedAgainstSpread reports whether a volume may keep the pod in a zone that its required spread rules out. No new node helps such a pod.
func (l Listers) MayBePinnedAgainstSpread(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, SpreadsBeyondHosts) &&
		slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return IsAttached(v) && !l.reachableEverywhere(pod, v) })
}

// reachableEverywhere reports whether a volume is known not to depend on its pod's node, as a network file system does not.
func (l Listers) reachableEverywhere(pod *corev1.Pod, source corev1.Volume) bool {
	if source.PersistentVolumeClaim == nil {
		return false
	}
	claim, err := l.VolumeClaims.PersistentVolumeClaims(pod.Namespace).Get(source.PersistentVolumeClaim.ClaimName)
	if err != nil {
		return false
	}
	if volume, err := l.Volumes.Get(claim.Spec.VolumeName); err == nil {
		return volume.Spec.NodeAffinity == nil
	}
	return isShared(claim)
}

func isShared(claim *corev1.PersistentVolumeClaim) bool {
	return slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteMany) || slices.Contains(claim.Spec.AccessModes, corev1.ReadOnlyMany)
}

// OwnVolume returns a volume that one of the pod's claims is bound to and that only some nodes can reach, or nil.
// A volume that many nodes share, such as a file system, is not the pod's own.
func (l Listers) OwnVolume(pod *corev1.Pod) *corev1.PersistentVolume {
	for _, source := range pod.Spec.Volumes {
		if source.PersistentVolumeClaim == nil {
			continue
		}
		claim, err := l.VolumeClaims.PersistentVolumeClaims(pod.Namespace).Get(source.PersistentVolumeClaim.ClaimName)
		if err != nil || isShared(claim) {
			continue
		}
		if volume, err := l.Volumes.Get(claim.Spec.VolumeName); err == nil && volume.Spec.NodeAffinity != nil {
			return volume
		}
	}
	return nil
}
