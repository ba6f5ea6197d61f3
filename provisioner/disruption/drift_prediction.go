package disruption

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
)

// DriftIfEdited says why a claim would have drifted from its pool if the live pool were replaced by an edited one. The node
// may be nil. A claim with a hash of Karpenter's is taken to be made from the live pool, as it is at a takeover.
func DriftIfEdited(claim *karpv1.NodeClaim, node *corev1.Node, live, edited *karpv1.NodePool) cloud.Drift {
	claim = claim.DeepCopy()
	upgradeHash(claim, live)
	return poolDrift(claim, node, edited)
}

// DriftedFromClass reports whether a claim has drifted for a reason that no edit of its pool takes back.
func DriftedFromClass(claim *karpv1.NodeClaim) bool {
	drift := condition.Get(claim, karpv1.ConditionDrifted)
	return isDrifted(claim) && drift.Reason != reasonPoolDrifted && drift.Reason != reasonRequirementsDrifted
}
