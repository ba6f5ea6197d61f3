package safety

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

const annotationReleased = "karpenter-scheduler/released.v1"

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func gracePeriod(pod *corev1.Pod) time.Duration {
	if seconds := pod.Spec.TerminationGracePeriodSeconds; seconds != nil {
		return time.Duration(*seconds) * time.Second
	}
	return corev1.DefaultTerminationGracePeriodSeconds * time.Second
}

// readyChanged is when the pod last became Ready or ceased to be, or else when it was created.
func readyChanged(pod *corev1.Pod) time.Time { return changed(pod, corev1.PodReady) }

// arrived is when the pod came to its node.
func arrived(pod *corev1.Pod) time.Time { return changed(pod, corev1.PodScheduled) }

func changed(pod *corev1.Pod, kind corev1.PodConditionType) time.Time {
	for _, c := range pod.Status.Conditions {
		if c.Type == kind && c.LastTransitionTime.After(pod.CreationTimestamp.Time) {
			return c.LastTransitionTime.Time
		}
	}
	return pod.CreationTimestamp.Time
}

func hasFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// isEnding reports whether the pod has finished or has been deleted.
func isEnding(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil || hasFinished(pod) }

func serves(pod *corev1.Pod) bool { return isReady(pod) && !isEnding(pod) }

func isPreempted(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.DisruptionTarget && c.Reason == corev1.PodReasonPreemptionByScheduler
	})
}

func ownedBy(pod *corev1.Pod, kind string) bool {
	return slices.ContainsFunc(pod.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.Kind == kind })
}

// belongsToNode reports whether the pod is a DaemonSet's or a static one.
func belongsToNode(pod *corev1.Pod) bool {
	return ownedBy(pod, "DaemonSet") || ownedBy(pod, "Node") || metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey)
}

// isReleased reports whether a surge has taken the pod out of its ReplicaSet.
func isReleased(pod *corev1.Pod) bool {
	return metav1.HasAnnotation(pod.ObjectMeta, annotationReleased) && ownedBy(pod, "ReplicaSet") && metav1.GetControllerOfNoCopy(pod) == nil
}

func toleratesDisruption(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Tolerations, func(toleration corev1.Toleration) bool {
		return toleration.ToleratesTaint(klog.Background(), &karpv1.TaintDisrupted, false)
	})
}

func covers(budget *policyv1.PodDisruptionBudget, pod *corev1.Pod) bool {
	selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
	return err == nil && budget.Namespace == pod.Namespace && selector.Matches(labels.Set(pod.Labels))
}
