package safety

import (
	"cmp"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

const annotationSafeToEvict = "cluster-autoscaler.kubernetes.io/safe-to-evict"

// whyKept says why no disruption by choice for this reason may end a pod, or returns "".
func whyKept(pod *corev1.Pod, owner controller, reason karpv1.DisruptionReason) string {
	optional := reason == karpv1.DisruptionReasonUnderutilized || reason == reasonUndersized
	switch safe := pod.Annotations[annotationSafeToEvict]; {
	case belongsToNode(pod):
		return ""
	case owner.pinned:
		return "its controller's template sets nodeName"
	case safe == "false" && optional:
		return annotationSafeToEvict + " is false"
	case namesGang(pod) && (optional || safe != "true"):
		return "it is a member of a gang"
	case safe == "true" || ignoresDisruptions(owner.failurePolicy):
		return ""
	case pod.Spec.RestartPolicy == corev1.RestartPolicyNever || pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure:
		return "it runs to completion"
	case metav1.GetControllerOfNoCopy(pod) == nil && !isReleased(pod):
		return "it has no controller"
	default:
		return ""
	}
}

// ignoresDisruptions goes by the first rule that names the condition, as the Job controller does.
func ignoresDisruptions(policy *batchv1.PodFailurePolicy) bool {
	if policy == nil {
		return false
	}
	for _, rule := range policy.Rules {
		for _, pattern := range rule.OnPodConditions {
			if pattern.Type == corev1.DisruptionTarget && cmp.Or(pattern.Status, corev1.ConditionTrue) == corev1.ConditionTrue {
				return rule.Action == batchv1.PodFailurePolicyActionIgnore
			}
		}
	}
	return false
}
