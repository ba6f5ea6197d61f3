package safety

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

const (
	annotationInterruption = "karpenter-scheduler/interruption.v1"
	// annotationOverLimit marks a claim whose share of its pool's limits has passed to a replacement.
	annotationOverLimit = "karpenter-scheduler/over-limit.v1"

	reasonExpired    karpv1.DisruptionReason = "Expired"
	reasonUndersized karpv1.DisruptionReason = "Undersized"
)

// voluntaryReason returns the reason for which the product has chosen to disrupt a claim, or "".
func voluntaryReason(claim *karpv1.NodeClaim) karpv1.DisruptionReason {
	if !condition.IsTrue(claim, karpv1.ConditionDisruptionReason) {
		return ""
	}
	return karpv1.DisruptionReason(condition.Get(claim, karpv1.ConditionDisruptionReason).Reason)
}

// choiceOf returns the reason of a disruption that is still by choice, or "". The claim may be nil.
func choiceOf(claim *karpv1.NodeClaim, now time.Time) karpv1.DisruptionReason {
	if claim == nil || isInterrupted(claim) {
		return ""
	}
	if expiry, expires := expiryOf(claim); expires && !now.Add(clockSlack).Before(expiry) {
		return ""
	}
	return voluntaryReason(claim)
}

func isInterrupted(claim *karpv1.NodeClaim) bool {
	return metav1.HasAnnotation(claim.ObjectMeta, annotationInterruption)
}

func expiryOf(claim *karpv1.NodeClaim) (time.Time, bool) {
	life, finite := claim.Spec.ExpireAfter.Get()
	return claim.CreationTimestamp.Add(life), finite
}

// leavingSince is when the claim was deleted or chosen for disruption, whichever came first.
func leavingSince(claim *karpv1.NodeClaim) (since time.Time, leaving bool) {
	if claim.DeletionTimestamp != nil {
		since, leaving = claim.DeletionTimestamp.Time, true
	}
	if voluntaryReason(claim) != "" {
		if chosen := condition.Get(claim, karpv1.ConditionDisruptionReason).LastTransitionTime.Time; !leaving || chosen.Before(since) {
			return chosen, true
		}
	}
	return since, leaving
}

// deadlineOf is when a drain ends, whatever protects its pods. The claim may be nil.
func deadlineOf(claim *karpv1.NodeClaim) (time.Time, bool) {
	if claim == nil {
		return time.Time{}, false
	}
	if deadline, err := time.Parse(time.RFC3339, claim.Annotations[karpv1.AnnotationTerminationTimestamp]); err == nil {
		return deadline, true
	}
	period, finite := claim.Spec.TerminationGracePeriod.Get()
	if !finite || claim.DeletionTimestamp == nil {
		return time.Time{}, false
	}
	unhurried := []karpv1.DisruptionReason{karpv1.DisruptionReasonEmpty, karpv1.DisruptionReasonUnderutilized, reasonExpired, reasonUndersized}
	if slices.Contains(unhurried, voluntaryReason(claim)) && !isInterrupted(claim) {
		expiry, expires := expiryOf(claim)
		return expiry.Add(period), expires
	}
	return claim.DeletionTimestamp.Add(period), true
}

// deadlineWithin reports whether the claim has a deadline that is at most so far away.
func deadlineWithin(claim *karpv1.NodeClaim, length time.Duration, now time.Time) bool {
	deadline, has := deadlineOf(claim)
	return has && !now.Add(length+clockSlack).Before(deadline)
}
