package provisioner

import (
	"slices"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// ReasonExpired is the reason for replacing a node ahead of its expireAfter. No budget can name it, so
// only those that name no reason apply.
const ReasonExpired karpv1.DisruptionReason = "Expired"

// These reasons of a claim's Drained condition mean that the drain evicts nothing just now.
const (
	// ReasonDrainBlocked is for a protection or a PodDisruptionBudget.
	ReasonDrainBlocked = "DrainBlocked"
	// ReasonAwaitingSuccessors is for the brake, which holds evictions back while the successors of evicted pods fail.
	ReasonAwaitingSuccessors = "AwaitingSuccessors"
)

// reclaimNotice is the warning that the cloud gives before it takes back a spot or reserved instance.
const reclaimNotice = 2 * time.Minute

// DisruptionReasonOf returns the reason for which the claim's node was chosen for disruption, or "".
func DisruptionReasonOf(claim *karpv1.NodeClaim) karpv1.DisruptionReason {
	if !condition.IsTrue(claim, karpv1.ConditionDisruptionReason) {
		return ""
	}
	return karpv1.DisruptionReason(condition.Get(claim, karpv1.ConditionDisruptionReason).Reason)
}

// UsesGracePeriod reports whether a disruption for this reason may end protected pods once the node's
// terminationGracePeriod has run. A node that only costs too much, or is not yet at its expireAfter, is in no hurry.
func UsesGracePeriod(reason karpv1.DisruptionReason) bool {
	return reason == karpv1.DisruptionReasonDrifted || reason == karpv1.DisruptionReasonUnhealthy
}

// DrainOf describes the drain of a claim that is being deleted.
func DrainOf(claim *karpv1.NodeClaim, now time.Time) workload.Drain {
	drain := workload.Drain{Began: now}
	if claim.DeletionTimestamp != nil {
		drain.Began = claim.DeletionTimestamp.Time
	}
	reason := DisruptionReasonOf(claim)
	var forcedAt []time.Time
	if reason == "" {
		forcedAt = append(forcedAt, drain.Began)
	}
	if expiry, finite := Expiry(claim); finite && !now.Before(expiry) {
		forcedAt = append(forcedAt, expiry)
	}
	if notice, interrupted := InterruptionOf(claim); interrupted {
		forcedAt = append(forcedAt, notice.At)
		switch notice.Kind {
		case cloud.SpotInterrupted, cloud.ReservationInterrupted:
			drain.ReclaimedAt = notice.At.Add(reclaimNotice)
		case cloud.Stopped, cloud.Terminated:
			drain.ReclaimedAt = notice.At
		}
	}
	if len(forcedAt) == 0 {
		drain.Motive = workload.MotiveOf(reason)
	} else if drain.ForcedAt = slices.MinFunc(forcedAt, time.Time.Compare); drain.ForcedAt.Before(drain.Began) {
		drain.ForcedAt = drain.Began
	}

	drain.Deadline, _ = time.Parse(time.RFC3339, claim.Annotations[karpv1.AnnotationTerminationTimestamp]) // Without one it is zero.
	graceFrom := drain.ForcedAt
	if UsesGracePeriod(reason) {
		graceFrom = drain.Began
	}
	if grace, finite := claim.Spec.TerminationGracePeriod.Get(); finite && claim.DeletionTimestamp != nil && !graceFrom.IsZero() {
		if end := graceFrom.Add(grace); drain.Deadline.IsZero() || end.Before(drain.Deadline) {
			drain.Deadline = end
		}
	}
	return drain
}

// Deadline returns when a claim's drain ends whatever holds it up, if it has such a time: the
// earlier of the one recorded and the end of its terminationGracePeriod.
func Deadline(claim *karpv1.NodeClaim) (deadline time.Time, bounded bool) {
	deadline = DrainOf(claim, time.Now()).Deadline
	return deadline, !deadline.IsZero()
}
