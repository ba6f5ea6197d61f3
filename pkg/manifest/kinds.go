package manifest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	autoscalerv1 "k8s.io/api/autoscaling/v1"
	autoscalerv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kubernetes/pkg/registry/apps/daemonset"
	"k8s.io/kubernetes/pkg/registry/apps/deployment"
	"k8s.io/kubernetes/pkg/registry/apps/replicaset"
	"k8s.io/kubernetes/pkg/registry/apps/statefulset"
	"k8s.io/kubernetes/pkg/registry/autoscaling/horizontalpodautoscaler"
	"k8s.io/kubernetes/pkg/registry/batch/cronjob"
	"k8s.io/kubernetes/pkg/registry/batch/job"
	"k8s.io/kubernetes/pkg/registry/core/namespace"
	"k8s.io/kubernetes/pkg/registry/core/persistentvolume"
	"k8s.io/kubernetes/pkg/registry/core/persistentvolumeclaim"
	"k8s.io/kubernetes/pkg/registry/core/podtemplate"
	"k8s.io/kubernetes/pkg/registry/core/replicationcontroller"
	"k8s.io/kubernetes/pkg/registry/node/runtimeclass"
	"k8s.io/kubernetes/pkg/registry/scheduling/priorityclass"
	"k8s.io/kubernetes/pkg/registry/storage/storageclass"

	autoscalingv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1"
	autoscalingv1beta1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1beta1"
	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1alpha1"
	coscheduling "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/scheduling/v1alpha1"
)

const (
	kindAutoscaler            = "HorizontalPodAutoscaler"
	kindCronJob               = "CronJob"
	kindDaemonSet             = "DaemonSet"
	kindDeployment            = "Deployment"
	kindJob                   = "Job"
	kindPod                   = "Pod"
	kindPodTemplate           = "PodTemplate"
	kindReplicaSet            = "ReplicaSet"
	kindReplicationController = "ReplicationController"
	kindRollout               = "Rollout"
	kindStatefulSet           = "StatefulSet"
)

// kind is a kind of object that a plan depends on.
type kind struct {
	schema.GroupVersionKind
	namespaced bool
	read       reader
}

// reader decodes, defaults and validates an object, whose name and namespace are those of its origin.
type reader func(ctx context.Context, gvk schema.GroupVersionKind, at origin, data []byte) (runtime.Object, error)

var kinds = append([]kind{
	{appsv1.SchemeGroupVersion.WithKind(kindDeployment), true, builtin(deployment.Strategy)},
	{appsv1.SchemeGroupVersion.WithKind(kindStatefulSet), true, builtin(statefulset.Strategy)},
	{appsv1.SchemeGroupVersion.WithKind(kindReplicaSet), true, builtin(replicaset.Strategy)},
	{appsv1.SchemeGroupVersion.WithKind(kindDaemonSet), true, builtin(daemonset.Strategy)},
	{batchv1.SchemeGroupVersion.WithKind(kindJob), true, readJob(builtin(job.Strategy))},
	{batchv1.SchemeGroupVersion.WithKind(kindCronJob), true, builtin(cronjob.Strategy)},
	{corev1.SchemeGroupVersion.WithKind(kindReplicationController), true, builtin(replicationcontroller.Strategy)},
	{rolloutVersion.WithKind(kindRollout), true, readRollout},
	{autoscalerv2.SchemeGroupVersion.WithKind(kindAutoscaler), true, builtin(horizontalpodautoscaler.Strategy)},
	{autoscalerv1.SchemeGroupVersion.WithKind(kindAutoscaler), true, builtin(horizontalpodautoscaler.Strategy)},
	// A pod is validated after admission, which needs objects that may come later.
	{corev1.SchemeGroupVersion.WithKind(kindPod), true, decodeBuiltin},
	{corev1.SchemeGroupVersion.WithKind(kindPodTemplate), true, builtin(podtemplate.Strategy)},
	{corev1.SchemeGroupVersion.WithKind("Namespace"), false, builtin(namespace.Strategy)},
	{corev1.SchemeGroupVersion.WithKind("PersistentVolume"), false, builtin(persistentvolume.Strategy)},
	{corev1.SchemeGroupVersion.WithKind(kindVolumeClaim), true, builtin(persistentvolumeclaim.Strategy)},
	{storagev1.SchemeGroupVersion.WithKind("StorageClass"), false, builtin(storageclass.Strategy)},
	{schedulingv1.SchemeGroupVersion.WithKind("PriorityClass"), false, builtin(priorityclass.Strategy)},
	{nodev1.SchemeGroupVersion.WithKind("RuntimeClass"), false, builtin(runtimeclass.Strategy)},
	{karpv1.SchemeGroupVersion.WithKind(karpv1.KindNodePool), false, custom[karpv1.NodePool]("karpenter.sh_nodepools.yaml")},
	{karpv1.SchemeGroupVersion.WithKind(karpv1.KindNodeClaim), false, custom[karpv1.NodeClaim]("karpenter.sh_nodeclaims.yaml")},
	{awsv1.SchemeGroupVersion.WithKind(awsv1.KindEC2NodeClass), false, custom[awsv1.EC2NodeClass]("karpenter.k8s.aws_ec2nodeclasses.yaml")},
	{v1alpha1.SchemeGroupVersion.WithKind("NodeOverlay"), false, custom[v1alpha1.NodeOverlay]("karpenter.sh_nodeoverlays.yaml")},
	{autoscalingv1beta1.SchemeGroupVersion.WithKind("CapacityBuffer"), true, custom[autoscalingv1beta1.CapacityBuffer]("autoscaling.x-k8s.io_capacitybuffers.yaml")},
	{autoscalingv1.SchemeGroupVersion.WithKind(autoscalingv1.KindProvisioningRequest), true, custom[autoscalingv1.ProvisioningRequest]("optional/autoscaling.x-k8s.io_provisioningrequests.yaml")},
	{coscheduling.SchemeGroupVersion.WithKind("PodGroup"), true, custom[coscheduling.PodGroup]("optional/scheduling.x-k8s.io_podgroups.yaml")},
	{schedulingv1beta1.SchemeGroupVersion.WithKind("PodGroup"), true, decodeBuiltin},
}, deviceKinds...)

var errOtherKind = errors.New("not a kind that a plan depends on")

// findKind returns errOtherKind for a kind to skip. A near miss of a known kind is an error,
// because skipping it would leave pods or pools out of the plan.
func findKind(gvk schema.GroupVersionKind) (kind, error) {
	karpenter := gvk.Group == karpv1.Group || gvk.Group == awsv1.Group
	if successor, retired := retiredKinds[gvk.Kind]; retired && karpenter {
		return kind{}, fmt.Errorf("kind: %s was replaced by %s", gvk.Kind, successor)
	}
	// Other projects have kinds of the same names, in groups of their own.
	stock := !strings.Contains(gvk.Group, ".") || strings.HasSuffix(gvk.Group, ".k8s.io")
	if i := slices.IndexFunc(kinds, func(known kind) bool { return gvk == known.GroupVersionKind }); i >= 0 {
		return kinds[i], nil
	}
	// Two kinds are named PodGroup.
	inItsGroup := slices.ContainsFunc(kinds, func(known kind) bool { return known.GroupKind() == gvk.GroupKind() })
	for _, known := range kinds {
		switch {
		case inItsGroup && known.Group != gvk.Group:
		case !strings.EqualFold(gvk.Kind, known.Kind) || (!stock && !karpenter && gvk.Group != known.Group):
		case gvk.Kind != known.Kind:
			return kind{}, fmt.Errorf("kind: %s is spelled %s", gvk.Kind, known.Kind)
		case karpenter && gvk.Version == "v1beta1" && known.Version == "v1":
			return kind{}, fmt.Errorf("apiVersion: %s was replaced by %s%s", gvk.GroupVersion(), known.GroupVersion(), changesInV1[gvk.Kind])
		default:
			return kind{}, fmt.Errorf("apiVersion: a %s needs %s, not %s", known.Kind, known.GroupVersion(), gvk.GroupVersion())
		}
	}
	if karpenter {
		return kind{}, fmt.Errorf("kind: %s has no kind %q", gvk.Group, gvk.Kind)
	}
	return kind{}, errOtherKind
}
