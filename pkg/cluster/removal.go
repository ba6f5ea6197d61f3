package cluster

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// TaintSurging keeps new pods off a node that is to be removed, while some of its pods still have to get traffic
// through it, as in a surge. karpenter.sh/disrupted cannot do that job, because the AWS Load Balancer
// Controller takes a node that has it out of its load balancers.
var TaintSurging = corev1.Taint{Key: "karpenter-scheduler/surging", Effect: corev1.TaintEffectNoSchedule}

// IsRemovalTaint reports whether the taint is one of the two that mark a node for removal.
func IsRemovalTaint(taint corev1.Taint) bool {
	return taint.MatchTaint(&karpv1.TaintDisrupted) || taint.MatchTaint(&TaintSurging)
}

// MarkedForRemoval reports whether the node has a taint that marks it for removal.
func MarkedForRemoval(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, IsRemovalTaint)
}

// KeptOffForRemoval reports whether the node is marked for removal and must not be given the pod. To
// tolerate the taints is not enough, since the pod would only be evicted again: it must also have no
// other node to go to.
func KeptOffForRemoval(pod *corev1.Pod, node *corev1.Node) bool {
	if !MarkedForRemoval(node) {
		return false
	}
	return !TiedTo(pod, node) || slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return IsRemovalTaint(taint) && !ToleratesTaint(pod, &taint)
	})
}

// ToleratesDisruption reports whether the pod tolerates the taint karpenter.sh/disrupted.
func ToleratesDisruption(pod *corev1.Pod) bool {
	return ToleratesTaint(pod, &karpv1.TaintDisrupted)
}

// ToleratesRemoval reports whether the pod tolerates either of the taints that mark a node for removal.
func ToleratesRemoval(pod *corev1.Pod) bool {
	return ToleratesDisruption(pod) || ToleratesTaint(pod, &TaintSurging)
}

// ToleratesTaint reports whether one of the pod's tolerations matches the taint.
func ToleratesTaint(pod *corev1.Pod, taint *corev1.Taint) bool {
	return corehelpers.TolerationsTolerateTaint(klog.Background(), pod.Spec.Tolerations, taint, false)
}
