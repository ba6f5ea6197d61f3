package nodeless

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/storage/ephemeral"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// Context is what lets the filters tell apart pods that have the same KeyOf: the terms that select some
// of them by their ordinal, and the state of the claims of their generic ephemeral volumes. Most pods are
// touched by neither, and keep that key.
//
// The zero value knows of no terms and no claims. It is safe for concurrent use.
type Context struct {
	SelectedOrdinals
	// Listers and NodeExists are set together, before the first use.
	Listers    cluster.Listers
	NodeExists func(name string) bool
}

// Refine returns the key of the group of a pod that has this KeyOf. For a bound pod it is that of its successor.
func (c *Context) Refine(key Key, pod *corev1.Pod) Key {
	var e encoder
	c.distinguish(&e, pod)
	return refined(key, e.bytes)
}

func refined(key Key, distinction []byte) Key {
	if len(distinction) == 0 {
		return key
	}
	e := encoder{bytes: append([]byte(key), distinction...)}
	return e.key()
}

// distinguish writes nothing for a pod that is like the others of its template.
func (c *Context) distinguish(e *encoder, pod *corev1.Pod) {
	c.writeSelected(e, pod)
	if c.NodeExists == nil || !HasEphemeralVolume(pod) {
		return
	}
	pod = cluster.Recreated(pod)
	for i := range pod.Spec.Volumes {
		if volume := &pod.Spec.Volumes[i]; volume.Ephemeral != nil {
			c.writeClaim(e, pod, volume)
		}
	}
}

// HasEphemeralVolume reports whether the pod's group depends on a volume claim, and so may change while the pod does not.
func HasEphemeralVolume(pod *corev1.Pod) bool {
	for i := range pod.Spec.Volumes {
		if pod.Spec.Volumes[i].Ephemeral != nil {
			return true
		}
	}
	return false
}

// writeClaim writes how the claim differs from one that will get a new volume wherever its pod goes.
// Such a claim is given a node and a volume just before its pod is bound, and that changes nothing here.
func (c *Context) writeClaim(e *encoder, pod *corev1.Pod, volume *corev1.Volume) {
	claim := c.Listers.EphemeralClaim(pod, volume)
	if claim == nil || claim.DeletionTimestamp != nil || claim.Status.Phase == corev1.ClaimLost || ephemeral.VolumeIsForPod(pod, claim) != nil {
		e.text("unusable claim", pod.Name)
		return
	}
	delayed, _ := storagehelpers.IsDelayBindingMode(claim, c.Listers.StorageClasses) // The filters report a broken class.
	selected := claim.Annotations[storagehelpers.AnnSelectedNode]
	switch {
	case delayed && (selected == "" || c.NodeExists(selected)):
		if class, err := c.Listers.StorageClasses.Get(storagehelpers.GetPersistentVolumeClaimClass(claim)); err == nil && c.Listers.HasFiniteStorage(class) {
			e.storageRequest(&claim.Spec)
		}
	case claim.Spec.VolumeName != "":
		c.writeTopology(e, claim.Spec.VolumeName)
	case !cluster.IsFresh(volume):
		e.text("awaited volume", selected)
	}
}

// storageRequest writes what decides whether a free volume, or some published capacity, will do for a claim.
func (e *encoder) storageRequest(claim *corev1.PersistentVolumeClaimSpec) {
	e.text("storage")
	e.resources(claim.Resources.Requests)
	e.selector(claim.Selector)
	e.flag(claim.VolumeMode != nil && *claim.VolumeMode == corev1.PersistentVolumeBlock)
	optionalText(e, claim.VolumeAttributesClassName)
	for _, mode := range claim.AccessModes {
		e.text(string(mode))
	}
}

// writeTopology writes which nodes can reach a volume.
func (c *Context) writeTopology(e *encoder, name string) {
	volume, err := c.Listers.Volumes.Get(name)
	if err != nil {
		e.text("missing volume", name)
		return
	}
	if zone := cmp.Or(volume.Labels[corev1.LabelTopologyZone], volume.Labels[corev1.LabelFailureDomainBetaZone]); zone != "" {
		e.text("volume's zone", zone)
	}
	if affinity := volume.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
		e.text("volume's nodes")
		for _, term := range affinity.Required.NodeSelectorTerms {
			e.nodeTerm(term)
		}
	}
}
