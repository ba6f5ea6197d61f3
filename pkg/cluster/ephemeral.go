package cluster

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/storage/ephemeral"
	storagehelpers "k8s.io/component-helpers/storage/volume"
)

// freshPrefix starts the name of a successor's generic ephemeral volume, and so gives it another claim
// than its predecessor's. No real name has a capital, and a volume's name is no part of a group's key.
const freshPrefix = "Fresh-"

func withFreshEphemerals(volumes []corev1.Volume) []corev1.Volume {
	if !slices.ContainsFunc(volumes, func(v corev1.Volume) bool { return v.Ephemeral != nil }) {
		return volumes
	}
	volumes = slices.Clone(volumes)
	for i := range volumes {
		if v := &volumes[i]; v.Ephemeral != nil && !IsFresh(v) {
			v.Name = freshPrefix + v.Name
		}
	}
	return volumes
}

// IsFresh reports whether this is a generic ephemeral volume of a pod that Recreated has made.
func IsFresh(volume *corev1.Volume) bool {
	return volume.Ephemeral != nil && volume.Ephemeral.VolumeClaimTemplate != nil && strings.HasPrefix(volume.Name, freshPrefix)
}

// EphemeralClaim returns the claim of a generic ephemeral volume, or nil if there is none. That of a
// fresh volume is made from its template, and is unbound.
func (l Listers) EphemeralClaim(pod *corev1.Pod, volume *corev1.Volume) *corev1.PersistentVolumeClaim {
	claims, name := l.VolumeClaims.PersistentVolumeClaims(pod.Namespace), ephemeral.VolumeClaimName(pod, volume)
	if !IsFresh(volume) {
		claim, _ := claims.Get(name) // The only error is that there is none.
		return claim
	}
	template := volume.Ephemeral.VolumeClaimTemplate
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	if !storagehelpers.PersistentVolumeClaimHasClass(claim) {
		claim.Spec.StorageClassName = l.defaultClass()
	}
	if delayed, _ := storagehelpers.IsDelayBindingMode(claim, l.StorageClasses); !delayed {
		// The volume will be made before the pod has a node, and no filter passes a claim that awaits
		// that. Where the last one was made is the best guide to where the next will be.
		if last, err := claims.Get(ephemeral.VolumeClaimName(pod, &corev1.Volume{Name: strings.TrimPrefix(volume.Name, freshPrefix)})); err == nil {
			claim.Annotations, claim.Spec, claim.Status = last.Annotations, last.Spec, last.Status
		}
	}
	claim.Namespace, claim.Name = pod.Namespace, name
	claim.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(pod, corev1.SchemeGroupVersion.WithKind("Pod"))}
	return claim
}

// defaultClass names the class that admission gives a claim without one: the newest of the defaults.
func (l Listers) defaultClass() *string {
	classes, _ := l.StorageClasses.List(labels.Everything()) // A cache cannot fail to list.
	classes = slices.DeleteFunc(classes, func(class *storagev1.StorageClass) bool {
		return class.Annotations["storageclass.kubernetes.io/is-default-class"] != "true" && class.Annotations["storageclass.beta.kubernetes.io/is-default-class"] != "true"
	})
	if len(classes) == 0 {
		return nil
	}
	return &slices.MinFunc(classes, func(a, b *storagev1.StorageClass) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	}).Name
}

// VolumeClaimName names the PersistentVolumeClaim of one of a pod's volumes, or returns "" if it is of a kind that has none.
func VolumeClaimName(pod *corev1.Pod, volume *corev1.Volume) string {
	switch {
	case volume.PersistentVolumeClaim != nil:
		return volume.PersistentVolumeClaim.ClaimName
	case volume.Ephemeral != nil:
		return ephemeral.VolumeClaimName(pod, volume)
	default:
		return ""
	}
}
