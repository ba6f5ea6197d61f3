package manifest

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/storage/volume"
	volumeutil "k8s.io/kubernetes/pkg/volume/util"
)

const kindVolumeClaim = "PersistentVolumeClaim"

// binder does what the DefaultStorageClass admission plugin, the volume controller and provisioners would do
// before any pod is scheduled.
type binder struct {
	set          *Set
	diagnostics  *diagnostics
	classes      map[string]*storagev1.StorageClass
	defaultClass *storagev1.StorageClass
	volumes      map[string]*corev1.PersistentVolume
	// free holds, by class, the volumes that are not reserved for a claim; reserved holds the rest.
	free     map[string][]*corev1.PersistentVolume
	reserved map[types.NamespacedName]*corev1.PersistentVolume
}

// resolveVolumes makes the claims that pods' templates call for, and binds those that can be bound.
func (l *loader) resolveVolumes() {
	count := len(l.set.PersistentVolumeClaims)
	for _, w := range l.set.workloads {
		each := len(w.claimTemplates)
		for _, v := range w.template.Spec.Volumes {
			if v.Ephemeral != nil {
				each++
			}
		}
		if count += each * w.replicas; count > maxVolumeClaims {
			l.diagnostics.fail(w.at, fmt.Errorf("%s: brings the number of volume claims to %d, above the limit of %d", w.countField, count, maxVolumeClaims))
			return
		}
	}

	b := newBinder(l.set, &l.diagnostics)
	declared := map[identity]*corev1.PersistentVolumeClaim{}
	for _, claim := range l.set.PersistentVolumeClaims {
		id := identity{kindVolumeClaim, claim.Namespace, claim.Name}
		declared[id] = claim
		// An exported claim may be waiting for a volume on a node, which the plan does not have.
		delete(claim.Annotations, volume.AnnSelectedNode)
		b.bind(l.seen[id].at, claim)
	}
	for _, w := range l.set.workloads {
		add := func(claim *corev1.PersistentVolumeClaim) {
			switch same := declared[identity{kindVolumeClaim, claim.Namespace, claim.Name}]; {
			case same == nil:
				b.bind(w.at, claim)
				l.set.PersistentVolumeClaims = append(l.set.PersistentVolumeClaims, claim)
			case len(same.OwnerReferences) > 0:
				// An ephemeral volume's claim knows its pod by UID, and the pod has another here than in its cluster.
				same.OwnerReferences = claim.OwnerReferences
			}
		}
		w.eachOwnClaim(add)
	}
}

// eachOwnClaim makes the claims that controllers would make for the workload's pods.
func (w *workload) eachOwnClaim(add func(*corev1.PersistentVolumeClaim)) {
	newClaim := func(name string, metadata metav1.ObjectMeta, spec corev1.PersistentVolumeClaimSpec) *corev1.PersistentVolumeClaim {
		return &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{
				Name: name, Namespace: w.at.namespace, UID: uidOf(kindVolumeClaim, w.at.namespace, name),
				Labels: metadata.Labels, Annotations: metadata.Annotations,
			},
			Spec: spec,
		}
	}
	for _, template := range w.claimTemplates {
		for i := range w.replicas {
			add(newClaim(template.Name+"-"+w.podName(i), template.ObjectMeta, template.Spec))
		}
	}
	for _, v := range w.template.Spec.Volumes {
		for i := 0; v.Ephemeral != nil && i < w.replicas; i++ {
			template := v.Ephemeral.VolumeClaimTemplate
			claim := newClaim(w.podName(i)+"-"+v.Name, template.ObjectMeta, template.Spec)
			claim.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: kindPod, Name: w.podName(i), UID: w.podUID(i), Controller: new(true)}}
			add(claim)
		}
	}
}

func newBinder(set *Set, diagnostics *diagnostics) *binder {
	b := &binder{
		set:         set,
		diagnostics: diagnostics,
		classes:     map[string]*storagev1.StorageClass{},
		volumes:     map[string]*corev1.PersistentVolume{},
		free:        map[string][]*corev1.PersistentVolume{},
		reserved:    map[types.NamespacedName]*corev1.PersistentVolume{},
	}
	for _, class := range set.StorageClasses {
		b.classes[class.Name] = class
		// Of several defaults the newest wins, which among new objects is the last applied.
		if volumeutil.IsDefaultAnnotation(class.ObjectMeta) && (b.defaultClass == nil || !class.CreationTimestamp.Before(&b.defaultClass.CreationTimestamp)) {
			b.defaultClass = class
		}
	}
	named := map[string]bool{}
	for _, claim := range set.PersistentVolumeClaims {
		named[claim.Spec.VolumeName] = true
	}
	for _, pv := range set.PersistentVolumes {
		pv.Status = corev1.PersistentVolumeStatus{Phase: corev1.VolumeAvailable}
		b.volumes[pv.Name] = pv
		switch class := volume.GetPersistentVolumeClass(pv); {
		case named[pv.Name]:
		case pv.Spec.ClaimRef != nil:
			b.reserved[types.NamespacedName{Namespace: pv.Spec.ClaimRef.Namespace, Name: pv.Spec.ClaimRef.Name}] = pv
		default:
			b.free[class] = append(b.free[class], pv)
		}
	}
	return b
}

func (b *binder) bind(at origin, claim *corev1.PersistentVolumeClaim) {
	claim.Status = corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimPending}
	if !volume.PersistentVolumeClaimHasClass(claim) && b.defaultClass != nil {
		claim.Spec.StorageClassName = &b.defaultClass.Name
	}
	if pv := b.reserved[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}]; pv != nil && claim.Spec.VolumeName == "" {
		claim.Spec.VolumeName = pv.Name
	}
	if claim.Spec.VolumeName == "" && !b.matchVolume(at, claim) {
		return
	}

	// Claims made from one template share its annotations.
	claim.Annotations = maps.Clone(claim.Annotations)
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volume.AnnBindCompleted, "yes")
	claim.Status.Phase = corev1.ClaimBound
	pv := b.volumes[claim.Spec.VolumeName]
	if pv == nil {
		b.diagnostics.notef(at, "its PersistentVolume is not in the input, so pods that use it cannot be placed")
		return
	}
	pv.Spec.ClaimRef = &corev1.ObjectReference{Kind: kindVolumeClaim, Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
	pv.Status.Phase = corev1.VolumeBound
}

// matchVolume gives a claim that does not wait for its pod the best free volume, or else a new one if its class can make it.
func (b *binder) matchVolume(at origin, claim *corev1.PersistentVolumeClaim) bool {
	className := volume.GetPersistentVolumeClaimClass(claim)
	class := b.classes[className]
	if class != nil && *class.VolumeBindingMode == storagev1.VolumeBindingWaitForFirstConsumer {
		return false
	}
	candidates := slices.DeleteFunc(slices.Clone(b.free[className]), func(pv *corev1.PersistentVolume) bool { return !volume.CheckAccessModes(claim, pv) })
	if pv, err := volume.FindMatchingVolume(claim, candidates, nil, nil, false, true); err == nil && pv != nil {
		claim.Spec.VolumeName = pv.Name
		b.free[className] = slices.DeleteFunc(b.free[className], func(other *corev1.PersistentVolume) bool { return other == pv })
		return true
	}
	const effect = "so pods that use the claim cannot be placed"
	switch {
	case className == "":
		b.diagnostics.notef(at, "the input has no default StorageClass and no PersistentVolume that suits, %s", effect)
	case class == nil:
		b.diagnostics.notef(at, "StorageClass %s is not in the input, %s", className, effect)
	case class.Provisioner == volume.NotSupportedProvisioner || claim.Spec.Selector != nil: // Provisioners refuse a claim with a selector.
		b.diagnostics.notef(at, "no PersistentVolume of the input suits, and StorageClass %s would not provision one, %s", className, effect)
	default:
		b.diagnostics.notef(at, "StorageClass %s binds immediately, so a volume is assumed; the plan does not know its zone, if it has one", className)
		b.provision(claim, class)
		return true
	}
	return false
}

// provision makes up a volume for the claim, which every node within the class's allowedTopologies can reach.
func (b *binder) provision(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) {
	name, driver := "pvc-"+string(claim.UID), class.Provisioner
	// The driver decides which of a node's limits the volume counts against, and the in-tree provisioner hands over to this one.
	if driver == "kubernetes.io/aws-ebs" {
		driver = "ebs.csi.aws.com"
	}
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeSpec{
		StorageClassName: class.Name, AccessModes: claim.Spec.AccessModes, VolumeMode: claim.Spec.VolumeMode, Capacity: claim.Spec.Resources.Requests,
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: name}},
	}}
	terms := make([]corev1.NodeSelectorTerm, len(class.AllowedTopologies))
	for i, allowed := range class.AllowedTopologies {
		for _, e := range allowed.MatchLabelExpressions {
			terms[i].MatchExpressions = append(terms[i].MatchExpressions, corev1.NodeSelectorRequirement{Key: e.Key, Operator: corev1.NodeSelectorOpIn, Values: e.Values})
		}
	}
	if len(terms) > 0 {
		pv.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: terms}}
	}
	claim.Spec.VolumeName, b.volumes[name] = name, pv
	b.set.PersistentVolumes = append(b.set.PersistentVolumes, pv)
}
