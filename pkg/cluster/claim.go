package cluster

import (
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// AnnotationMove marks a claim as bought to replace nodes, until its move commits to it or pods find it. Its
// value is the reason for the move in lower case, a slash, and an ID.
const AnnotationMove = "karpenter-scheduler/move.v1"

const maxDueBeforeExpiry = time.Hour

// DueForReplacement reports whether pods that came to the claim's node would soon have to move again: it has
// drifted, or is in the last tenth of its life and in its last hour.
func DueForReplacement(claim *karpv1.NodeClaim, now time.Time) bool {
	life, finite := claim.Spec.ExpireAfter.Get()
	return finite && now.Sub(claim.CreationTimestamp.Time) > life-min(life/10, maxDueBeforeExpiry) || condition.IsTrue(claim, karpv1.ConditionDrifted)
}
