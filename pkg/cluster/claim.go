package cluster

import (
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// AnnotationMove marks a claim as bought to replace nodes, until its move commits to it or pods find it. Its
// value is the reason for the move in lower case, a slash, and an ID.
const AnnotationMove = "karpenter-scheduler/move.v1"

// dueWithin is how far ahead a node's replacement counts as soon.
const dueWithin = time.Hour

// DueForReplacement reports whether pods that came to the claim's node would soon have to move again: it is in the last
// tenth of its life and in its last hour, or it has drifted. Drift does not count while the budgets of its pool, which may
// be nil, hold it back for another hour. Every node of a pool may be drifted for days before its maintenance window.
func DueForReplacement(claim *karpv1.NodeClaim, pool *karpv1.NodePool, now time.Time) bool {
	if life, finite := claim.Spec.ExpireAfter.Get(); finite && now.Sub(claim.CreationTimestamp.Time) > life-min(life/10, dueWithin) {
		return true
	}
	return condition.IsTrue(claim, karpv1.ConditionDrifted) && (pool == nil || allowsDrift(pool, now) || allowsDrift(pool, now.Add(dueWithin)))
}

func allowsDrift(pool *karpv1.NodePool, at time.Time) bool {
	allowed, _ := AllowedDisruptions(pool.Spec.Disruption.Budgets, karpv1.DisruptionReasonDrifted, 1, at) // A budget that cannot be read allows none.
	return allowed > 0
}
