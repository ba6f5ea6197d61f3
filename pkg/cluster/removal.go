package cluster

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// TaintSurging keeps new pods off a node that is to be removed, while some of its pods have to serve
// until their successors do. karpenter.sh/disrupted cannot do that job, because the AWS Load Balancer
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
