package cluster

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// IsStarting reports whether this is the made-up form of a node that does not exist yet or is new. Its
// agents have yet to publish its local volumes, so a plan takes it to have those that its pods need.
// The mark is the phase Pending, which Kubernetes never gives a real node.
func IsStarting(node *corev1.Node) bool { return node.Status.Phase == corev1.NodePending }

// AsStarting returns the node with the mark that IsStarting looks for.
func AsStarting(node *corev1.Node) *corev1.Node {
	if IsStarting(node) {
		return node
	}
	marked := *node
	marked.Status.Phase = corev1.NodePending
	return &marked
}

// IsStatic reports whether the class's claims take volumes that exist already.
func IsStatic(class *storagev1.StorageClass) bool {
	return class.Provisioner == storagehelpers.NotSupportedProvisioner
}

// HasFiniteStorage reports whether a claim of the class needs a free volume, or capacity that its driver has published.
func (l Listers) HasFiniteStorage(class *storagev1.StorageClass) bool {
	if IsStatic(class) {
		return true
	}
	if l.CSIDrivers == nil {
		return false
	}
	driver, err := l.CSIDrivers.Get(class.Provisioner)
	return err == nil && ptr.Deref(driver.Spec.StorageCapacity, false)
}

// IsNodeLocal reports whether the class's storage comes with each node. Finite storage is taken to, unless
// some has been published and none of that belongs to a single node.
func (l Listers) IsNodeLocal(class *storagev1.StorageClass) bool {
	if !l.HasFiniteStorage(class) {
		return false
	}
	if IsStatic(class) {
		volumes := l.VolumesOf(class)
		return len(volumes) == 0 || slices.ContainsFunc(volumes, func(volume *corev1.PersistentVolume) bool { return HostOf(volume) != "" })
	}
	capacities, _ := l.StorageCapacities.List(labels.Everything()) // A cache cannot fail to list.
	capacities = slices.DeleteFunc(capacities, func(c *storagev1.CSIStorageCapacity) bool { return c.StorageClassName != class.Name })
	return len(capacities) == 0 || slices.ContainsFunc(capacities, isOfOneNode)
}

// isOfOneNode takes any topology that is finer than a zone for a node, since each driver has its own label for that.
func isOfOneNode(capacity *storagev1.CSIStorageCapacity) bool {
	requirements, _ := Selector(capacity.NodeTopology).Requirements()
	return slices.ContainsFunc(requirements, func(r labels.Requirement) bool {
		key := karpv1.CanonicalLabel(r.Key())
		return key != corev1.LabelTopologyZone && key != corev1.LabelTopologyRegion
	})
}

// VolumesOf returns the PersistentVolumes of the class, free or not.
func (l Listers) VolumesOf(class *storagev1.StorageClass) []*corev1.PersistentVolume {
	volumes, _ := l.Volumes.List(labels.Everything()) // A cache cannot fail to list.
	return slices.DeleteFunc(volumes, func(volume *corev1.PersistentVolume) bool {
		return storagehelpers.GetPersistentVolumeClass(volume) != class.Name
	})
}

// HostOf returns the hostname of the only node that can reach the volume, or "".
func HostOf(volume *corev1.PersistentVolume) string {
	affinity := volume.Spec.NodeAffinity
	if affinity == nil || affinity.Required == nil || len(affinity.Required.NodeSelectorTerms) != 1 {
		return ""
	}
	for _, r := range affinity.Required.NodeSelectorTerms[0].MatchExpressions {
		if r.Key == corev1.LabelHostname && r.Operator == corev1.NodeSelectorOpIn && len(r.Values) == 1 {
			return r.Values[0]
		}
	}
	return ""
}

// AwaitsLocalVolume reports whether one of the pod's claims is to get a volume on whichever node the pod goes to.
func (l Listers) AwaitsLocalVolume(pod *corev1.Pod) bool {
	for i := range pod.Spec.Volumes {
		var claim *corev1.PersistentVolumeClaim
		if volume := &pod.Spec.Volumes[i]; volume.Ephemeral != nil {
			claim = l.EphemeralClaim(pod, volume)
		} else if volume.PersistentVolumeClaim != nil {
			claim, _ = l.VolumeClaims.PersistentVolumeClaims(pod.Namespace).Get(volume.PersistentVolumeClaim.ClaimName) // The only error is that there is none.
		}
		if claim == nil || claim.Spec.VolumeName != "" {
			continue
		}
		if class, err := l.StorageClasses.Get(storagehelpers.GetPersistentVolumeClaimClass(claim)); err == nil && l.IsNodeLocal(class) {
			return true
		}
	}
	return false
}
