package slot

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
)

// systemCritical is the priority of system-cluster-critical. Only system-node-critical is higher.
const systemCritical = 2_000_000_000

// Critical reports whether the pod has one of the two system priority classes. Such a pod never waits for a new node.
func Critical(pod *corev1.Pod) bool { return corehelpers.PodPriority(pod) >= systemCritical }

// isPlaceholder reports whether the pod has a negative priority, as those used for overprovisioning do.
func isPlaceholder(pod *corev1.Pod) bool { return corehelpers.PodPriority(pod) < 0 }

// TiedToNode reports whether the pod belongs to one node, so that no other is of use to it.
func TiedToNode(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && (owner.Kind == "DaemonSet" || owner.Kind == "Node")
}

// MarkedUnschedulable reports whether the pod's status says that its scheduler has found no node for it.
// A binding that admission has denied counts too, since the status is all that another scheduler shows of that.
func MarkedUnschedulable(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse &&
			(c.Reason == corev1.PodReasonUnschedulable || c.Reason == corev1.PodReasonSchedulerError && describesDenial(c.Message))
	})
}

// IsDenial reports whether a binding failed because an admission webhook or policy said no.
//
// It goes by the API server's wording. A denial may have any status code, and the usual ones are also
// those of a missing permission and of a webhook that takes no dry run, which say nothing of the node.
func IsDenial(err error) bool { return err != nil && describesDenial(err.Error()) }

func describesDenial(message string) bool {
	return strings.Contains(message, `" denied the request`) || strings.Contains(message, "' denied request: ")
}
