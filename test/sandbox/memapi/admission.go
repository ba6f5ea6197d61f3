package memapi

import (
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kubernetes/pkg/apis/core/v1/helper/qos"
	"k8s.io/kubernetes/pkg/apis/scheduling"
)

// unreadyTolerationSeconds is how long a pod stays on a node that is not Ready, unless it says otherwise.
const unreadyTolerationSeconds = 300

// admit does to a new object what the default admission plugins and its kind's storage would.
func (s *Server) admit(object Object) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch object := object.(type) {
	case *corev1.Pod:
		return s.admitPod(object)
	case *corev1.Node:
		object.Spec.Taints = append(object.Spec.Taints, corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule})
	case *corev1.PersistentVolume:
		object.Status.Phase = corev1.VolumePending
	case *corev1.PersistentVolumeClaim:
		object.Status.Phase = corev1.ClaimPending
		for _, class := range s.resources[storagev1.SchemeGroupVersion.WithResource("storageclasses")].objects {
			if object.Spec.StorageClassName == nil && class.GetAnnotations()["storageclass.kubernetes.io/is-default-class"] == "true" {
				object.Spec.StorageClassName = new(class.GetName())
			}
		}
	case *batchv1.Job:
		own := map[string]string{batchv1.ControllerUidLabel: string(object.UID)}
		object.Spec.Selector, object.Spec.Template.Labels = &metav1.LabelSelector{MatchLabels: own}, labels.Merge(object.Spec.Template.Labels, own)
	}
	return nil
}

func (s *Server) admitPod(pod *corev1.Pod) error {
	if name := pod.Spec.ServiceAccountName; name != "" {
		if _, err := s.resources[corev1.SchemeGroupVersion.WithResource("serviceaccounts")].get(cache.NewObjectName(pod.Namespace, name)); err != nil {
			return apierrors.NewForbidden(corev1.Resource("pods"), pod.Name, err)
		}
	}
	pod.Spec.Priority, pod.Spec.PreemptionPolicy = new(int32(0)), new(corev1.PreemptLowerPriority)
	switch name := pod.Spec.PriorityClassName; name {
	case "":
	case scheduling.SystemClusterCritical, scheduling.SystemNodeCritical:
		pod.Spec.Priority = new(scheduling.SystemCriticalPriority)
	default:
		class, err := s.resources[schedulingv1.SchemeGroupVersion.WithResource("priorityclasses")].get(cache.NewObjectName("", name))
		if err != nil {
			return apierrors.NewForbidden(corev1.Resource("pods"), pod.Name, fmt.Errorf("its priority: %w", err))
		}
		pod.Spec.Priority = new(class.(*schedulingv1.PriorityClass).Value)
	}
	for _, key := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		if !slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
			return (t.Key == key || t.Key == "") && (t.Effect == corev1.TaintEffectNoExecute || t.Effect == "")
		}) {
			pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{
				Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(unreadyTolerationSeconds)),
			})
		}
	}
	pod.Status = corev1.PodStatus{Phase: corev1.PodPending, QOSClass: qos.ComputePodQOS(pod)}
	return nil
}

// inNamespace selects all that a namespace has.
func inNamespace(namespace string) selection {
	return selection{namespace, labels.Everything(), fields.Everything()}
}
