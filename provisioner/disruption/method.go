package disruption

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// method is one reason to remove nodes. It only chooses them: the Executor checks and makes every move alike.
// Consolidation, spot shares and making room need a plan to choose by, so they have loops of their own that call the Executor.
type method interface {
	reason() karpv1.DisruptionReason
	// propose returns the candidates that should go now. If it knows when the next will, it says how long that is.
	propose(candidates []candidate, now time.Time) (proposals []proposal, next time.Duration)
	// recheck says why a claim should stay after all. It is asked until the claim is deleted.
	recheck(claim *karpv1.NodeClaim) error
}

// candidate is a node of a pool that could be disrupted.
type candidate struct {
	claim *karpv1.NodeClaim
	node  *corev1.Node
	pool  *karpv1.NodePool
}

// proposal is a candidate that should go, and why.
type proposal struct {
	candidate
	why string
	// since is when the cause arose. Older causes go first.
	since time.Time
}
