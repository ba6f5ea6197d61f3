package provisioner

import (
	"cmp"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// AnnotationPrefix starts the keys under which our own state is stored.
const AnnotationPrefix = "karpenter-scheduler/"

// OwnerReferenceTo is what makes a pool a claim's owner, so that the claim is deleted with it.
func OwnerReferenceTo(pool *karpv1.NodePool) metav1.OwnerReference {
	owner := *metav1.NewControllerRef(pool, karpv1.SchemeGroupVersion.WithKind(karpv1.KindNodePool))
	owner.Controller = nil
	return owner
}

// WhyBought is the reason for the move that a claim was bought for, or else "provisioned".
func WhyBought(claim *karpv1.NodeClaim) string {
	reason, _, _ := strings.Cut(claim.Annotations[cluster.AnnotationMove], "/")
	return cmp.Or(reason, "provisioned")
}

// Leaving reports whether a claim is being deleted or has been chosen for disruption.
// Its node takes no more pods.
func Leaving(claim *karpv1.NodeClaim) bool {
	return claim.DeletionTimestamp != nil || condition.IsTrue(claim, karpv1.ConditionDisruptionReason) || Rebooting(claim)
}

// Initialized reports whether the claim's node has become fit for pods.
func Initialized(claim *karpv1.NodeClaim) bool {
	return condition.IsTrue(claim, karpv1.ConditionInitialized)
}

// Expiry returns when the claim reaches its expireAfter, if it ever does.
func Expiry(claim *karpv1.NodeClaim) (at time.Time, finite bool) {
	life, finite := claim.Spec.ExpireAfter.Get()
	return claim.CreationTimestamp.Add(life), finite
}

// MaxInitializationTime is how long a registered node that something waits for has to initialise in. It is long enough
// for a pool whose nodes are slow.
const MaxInitializationTime = time.Hour

// MayStillInitialize reports whether a claim is not initialised, and has time left for that.
func MayStillInitialize(claim *karpv1.NodeClaim, now time.Time) bool {
	if !condition.IsTrue(claim, karpv1.ConditionRegistered) {
		return !Initialized(claim)
	}
	return !Initialized(claim) && now.Sub(condition.Get(claim, karpv1.ConditionRegistered).LastTransitionTime.Time) < MaxInitializationTime
}
