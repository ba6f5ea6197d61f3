package nodeclass

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/digest"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/sizing"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/patch"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
)

// HashVersion names the way in which a class's hash is computed. Hashes of different versions are never
// compared, so change it with any change to hashOf: otherwise an upgrade replaces every node.
const HashVersion = "karpenter-scheduler/v1"

// AnnotationAddedHash is the key of a claim's second hash, which covers the settings that were added to the API after
// HashVersion was fixed. A class may have had them while an earlier release ignored them, so in the first hash they
// would replace its nodes at an upgrade. A claim without this annotation is given the class's present value.
const AnnotationAddedHash = "karpenter-scheduler/class-hash.v2"

// addedHashOf digests the settings that hashOf leaves to AnnotationAddedHash.
func addedHashOf(object *awsv1.EC2NodeClass) string {
	kubelet := awsv1.KubeletConfiguration{Other: cmp.Or(object.Spec.Kubelet, &awsv1.KubeletConfiguration{}).Other}
	return digest.Of(strconv.FormatBool(object.Spec.EnablesEnclaves()), digest.JSON(kubelet))
}

// hashOf digests the settings whose change drifts a class's nodes. Selectors are not among them, since
// what they select is compared with the instance. Order, spelling and stated defaults do not count.
func hashOf(object *awsv1.EC2NodeClass, caBundle string) string {
	spec := object.Spec.DeepCopy()
	spec.SubnetSelectorTerms, spec.SecurityGroupSelectorTerms, spec.AMISelectorTerms = nil, nil, nil
	spec.CapacityReservationSelectorTerms, spec.PlacementGroupSelector, spec.IPPrefixCount = nil, nil, nil
	spec.AMIFamily = object.Family()

	metadata := cmp.Or(spec.MetadataOptions, &awsv1.MetadataOptions{})
	spec.MetadataOptions = &awsv1.MetadataOptions{
		HTTPEndpoint: cmp.Or(metadata.HTTPEndpoint, "enabled"), HTTPProtocolIPv6: cmp.Or(metadata.HTTPProtocolIPv6, "disabled"),
		HTTPTokens: cmp.Or(metadata.HTTPTokens, "required"), HTTPPutResponseHopLimit: cmp.Or(metadata.HTTPPutResponseHopLimit, new(int64(1))),
	}
	spec.Kubelet = cmp.Or(spec.Kubelet, &awsv1.KubeletConfiguration{})
	spec.Kubelet.Other, spec.EnclaveOptions = nil, nil
	spec.DetailedMonitoring = cmp.Or(spec.DetailedMonitoring, new(false))
	for _, mapping := range spec.BlockDeviceMappings {
		if ebs := mapping.EBS; ebs != nil && ebs.VolumeSize != nil {
			ebs.VolumeSize = resource.NewQuantity(int64(sizing.VolumeGiB(*ebs.VolumeSize)), resource.DecimalSI)
		}
	}
	slices.SortFunc(spec.BlockDeviceMappings, func(x, y awsv1.BlockDeviceMapping) int { return strings.Compare(x.DeviceName, y.DeviceName) })
	slices.SortFunc(spec.NetworkInterfaces, func(x, y awsv1.NetworkInterface) int {
		return cmp.Or(cmp.Compare(x.NetworkCardIndex, y.NetworkCardIndex), cmp.Compare(x.DeviceIndex, y.DeviceIndex))
	})
	authority, _ := base64.StdEncoding.DecodeString(caBundle) // The flag is validated, and EKS gives base64.
	return digest.Of(digest.JSON(spec), string(bytes.Join(bytes.Fields(authority), nil)))
}

// hasOutdatedHashVersion reports whether a running claim was hashed by Karpenter, or by an earlier release.
func hasOutdatedHashVersion(claim *karpv1.NodeClaim) bool {
	return claim.Status.ProviderID != "" && claim.DeletionTimestamp == nil &&
		(claim.Annotations[awsv1.AnnotationEC2NodeClassHashVersion] != HashVersion || claim.Annotations[AnnotationAddedHash] == "")
}

// writeHash annotates a class with its hash, and also those of its claims whose hash is of another version.
func writeHash(ctx context.Context, client *kube.Client, object *awsv1.EC2NodeClass, hash string) error {
	const writers = 16
	claims := slices.DeleteFunc(client.ClaimsOf(object.Name), func(claim *karpv1.NodeClaim) bool { return !hasOutdatedHashVersion(claim) })
	errs := make([]error, len(claims))
	workqueue.ParallelizeUntil(ctx, writers, len(claims), func(i int) {
		errs[i] = reconcile.Safely(func() error { return migrateClaimHash(ctx, client, claims[i], hash, addedHashOf(object)) })
	})
	if err := errors.Join(errs...); err != nil {
		return err
	}
	_, err := patchClass(ctx, client, object, func(object *awsv1.EC2NodeClass) {
		metav1.SetMetaDataAnnotation(&object.ObjectMeta, awsv1.AnnotationEC2NodeClassHash, hash)
		metav1.SetMetaDataAnnotation(&object.ObjectMeta, awsv1.AnnotationEC2NodeClassHashVersion, HashVersion)
	})
	return err
}

// migrateClaimHash gives a claim the class's hash, which declares it up to date. A claim that had
// drifted by its old hash keeps that hash, and so stays drifted. Drift for any other reason does not
// count, because it may end by itself.
func migrateClaimHash(ctx context.Context, client *kube.Client, claim *karpv1.NodeClaim, hash, addedHash string) error {
	edited := claim.DeepCopy()
	// Karpenter keeps no second hash, so one from before a hand-back is out of date too.
	metav1.SetMetaDataAnnotation(&edited.ObjectMeta, AnnotationAddedHash, addedHash)
	metav1.SetMetaDataAnnotation(&edited.ObjectMeta, awsv1.AnnotationEC2NodeClassHashVersion, HashVersion)
	drift := condition.Get(claim, karpv1.ConditionDrifted)
	drifted := drift != nil && drift.Status == metav1.ConditionTrue && drift.Reason == reasonClassDrift
	if !drifted && claim.Annotations[awsv1.AnnotationEC2NodeClassHashVersion] != HashVersion {
		edited.Annotations[awsv1.AnnotationEC2NodeClassHash] = hash
	}
	_, err := patch.Object(ctx, client.Karpenter.KarpenterV1().NodeClaims(), claim, edited, patch.OptimisticLock)
	return kube.IgnoreNotFound(err)
}
