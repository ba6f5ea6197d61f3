package cluster

import (
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// AnnotationMove marks a claim as bought to replace nodes, until its move commits to it or pods find it. Its
// value is the reason for the move in lower case, a slash, and an ID.
const AnnotationMove = "karpenter-scheduler/move.v1"

// AnnotationMaintenance is on a claim while the cloud has maintenance scheduled for its instance.
const AnnotationMaintenance = "karpenter-scheduler/maintenance.v1"

// dueWithin is how far ahead a node's replacement counts as soon.
const dueWithin = time.Hour

// DueForReplacement reports whether pods that came to the claim's node would have to move again: it is in the last tenth
// of its life and in its last hour, it awaits maintenance, or it has drifted. Drift does not count while the budgets of its
// pool, which may be nil, hold it back for another hour, since every node of a pool may wait for days for such a window.
func DueForReplacement(claim *karpv1.NodeClaim, pool *karpv1.NodePool, now time.Time) bool {
	if life, finite := claim.Spec.ExpireAfter.Get(); finite && now.Sub(claim.CreationTimestamp.Time) > life-min(life/10, dueWithin) {
		return true
	}
	return condition.IsTrue(claim, karpv1.ConditionDrifted) && (pool == nil || claim.Annotations[AnnotationMaintenance] != "" || allowsDriftSoon(pool, now))
}

func allowsDriftSoon(pool *karpv1.NodePool, now time.Time) bool {
	return AllowsAnyDisruption(pool.Spec.Disruption.Budgets, karpv1.DisruptionReasonDrifted, now, now.Add(dueWithin), dueWithin/4)
}
