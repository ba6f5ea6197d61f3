package ebs

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	volumehelpers "k8s.io/component-helpers/storage/volume"
)

// provision makes a volume for a claim that the volume binder has handed to this driver.
func (c *Controller) provision(ctx context.Context, key string) (time.Duration, error) {
	name, err := cache.ParseObjectName(key)
	if err != nil {
		return 0, err
	}
	claim, err := c.claims.PersistentVolumeClaims(name.Namespace).Get(name.Name)
	if err != nil {
		return 0, ignoreNotFound(err)
	}
	if claim.Spec.VolumeName != "" || claim.DeletionTimestamp != nil || claim.Annotations[volumehelpers.AnnStorageProvisioner] != Driver {
		return 0, nil
	}
	class, err := c.classes.Get(volumehelpers.GetPersistentVolumeClaimClass(claim))
	if err != nil {
		return 0, err
	}
	zone, err := c.zoneFor(claim, class)
	if apierrors.IsNotFound(err) {
		return 0, c.unselectDeletedNode(ctx, claim)
	}
	if err != nil || zone == "" {
		return 0, err
	}
	_, err = c.client.CoreV1().PersistentVolumes().Create(ctx, newVolume(claim, class, zone), metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return 0, nil
	}
	return 0, err
}

// unselectDeletedNode lets the claim's pod be scheduled anew, as the CSI external-provisioner does.
func (c *Controller) unselectDeletedNode(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	nodeName := claim.Annotations[volumehelpers.AnnSelectedNode]
	if _, err := c.client.CoreV1().Nodes().Get(ctx, nodeName, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return cmp.Or(err, fmt.Errorf("node %s is not in the cache yet", nodeName))
	}
	claim = claim.DeepCopy()
	delete(claim.Annotations, volumehelpers.AnnSelectedNode)
	_, err := c.client.CoreV1().PersistentVolumeClaims(claim.Namespace).Update(ctx, claim, metav1.UpdateOptions{})
	return ignoreNotFound(err)
}

// zoneFor returns no zone while the claim waits for a consumer.
func (c *Controller) zoneFor(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) (string, error) {
	if nodeName := claim.Annotations[volumehelpers.AnnSelectedNode]; nodeName != "" {
		node, err := c.nodes.Get(nodeName)
		if err != nil {
			return "", err
		}
		if node.Labels[ZoneLabel] == "" {
			return "", fmt.Errorf("node %s has no label %s", nodeName, ZoneLabel)
		}
		return node.Labels[ZoneLabel], nil
	}
	if *class.VolumeBindingMode == storagev1.VolumeBindingWaitForFirstConsumer {
		return "", nil
	}
	for _, term := range class.AllowedTopologies {
		for _, allowed := range term.MatchLabelExpressions {
			if allowed.Key == ZoneLabel || allowed.Key == corev1.LabelTopologyZone {
				return allowed.Values[0], nil
			}
		}
	}
	return c.zones[0], nil
}

func newVolume(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass, zone string) *corev1.PersistentVolume {
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: "pvc-" + string(claim.UID), Annotations: map[string]string{volumehelpers.AnnDynamicallyProvisioned: Driver}},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:                      corev1.ResourceList{corev1.ResourceStorage: *claim.Spec.Resources.Requests.Storage()},
			AccessModes:                   claim.Spec.AccessModes,
			VolumeMode:                    claim.Spec.VolumeMode,
			StorageClassName:              class.Name,
			PersistentVolumeReclaimPolicy: *class.ReclaimPolicy,
			ClaimRef:                      &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
			PersistentVolumeSource:        corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: Driver, VolumeHandle: "vol-" + string(claim.UID)}},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: ZoneLabel, Operator: corev1.NodeSelectorOpIn, Values: []string{zone}}},
			}}}},
		},
	}
}

func (c *Controller) deleteReleased(ctx context.Context, name string) (time.Duration, error) {
	volume, err := c.volumes.Get(name)
	if err != nil {
		return 0, ignoreNotFound(err)
	}
	if !Manages(volume) || volume.DeletionTimestamp != nil || volume.Status.Phase != corev1.VolumeReleased ||
		volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		return 0, nil
	}
	return 0, ignoreNotFound(c.client.CoreV1().PersistentVolumes().Delete(ctx, name, metav1.DeleteOptions{}))
}
