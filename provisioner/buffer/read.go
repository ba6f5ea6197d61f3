package buffer

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// Read asks the API server once for the usable buffers. Without the CRD there are none.
// The caches of pods and ReplicaSets must be full.
func Read(ctx context.Context, api *kube.Cluster) ([]headroom.Buffer, error) {
	list, err := api.Karpenter.AutoscalingV1beta1().CapacityBuffers(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("listing CapacityBuffers: %w", err)
	}
	var readErr error
	find := func(kind, namespace, name string) (object runtime.Object, err error) {
		switch kind {
		case headroom.KindPodTemplate:
			object, err = api.Kube.CoreV1().PodTemplates(namespace).Get(ctx, name, metav1.GetOptions{})
		case headroom.KindDeployment:
			object, err = api.Kube.AppsV1().Deployments(namespace).Get(ctx, name, metav1.GetOptions{})
		case headroom.KindStatefulSet:
			object, err = api.Kube.AppsV1().StatefulSets(namespace).Get(ctx, name, metav1.GetOptions{})
		case headroom.KindReplicaSet:
			object, err = api.Kube.AppsV1().ReplicaSets(namespace).Get(ctx, name, metav1.GetOptions{})
		}
		if readErr = kube.IgnoreNotFound(err); err != nil {
			return nil, readErr
		}
		return object, nil
	}
	var buffers []headroom.Buffer
	for i := range list.Items {
		object := &list.Items[i]
		b, invalid := headroom.ResolveAsAdmitted(object, find, samplePod(api))
		if readErr != nil {
			return nil, fmt.Errorf("CapacityBuffer %s/%s: %w", object.Namespace, object.Name, invalid)
		}
		if invalid == nil && b.Replicas > 0 && object.DeletionTimestamp == nil {
			buffers = append(buffers, b)
		}
	}
	return buffers, nil
}
