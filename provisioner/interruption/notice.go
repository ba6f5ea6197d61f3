package interruption

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// deleteInterruptedEvery is how often claims that have a notice and are not deleted are looked for.
const deleteInterruptedEvery = 10 * time.Second

// eventReasons holds the reason of the event for each kind of interruption.
var eventReasons = map[cloud.InterruptionKind]string{
	cloud.SpotInterrupted:        "SpotInterrupted",
	cloud.RebalanceRecommended:   "SpotRebalanceRecommendation",
	cloud.ScheduledChange:        "InstanceUnhealthy",
	cloud.Stopped:                "InstanceStopping",
	cloud.Terminated:             "InstanceTerminating",
	cloud.ReservationInterrupted: "CapacityReservationInstanceInterrupted",
	cloud.StatusCheckFailed:      "InstanceUnhealthy",
}

// act stores a notice on its claim and deletes the claim, unless the notice leaves time. It may be repeated, and called in
// any order, with the same result. The time at which the notice was given is zero if it is not known.
func (c *Controller) act(ctx context.Context, claim *karpv1.NodeClaim, notice cloud.Interruption, given time.Time) error {
	if notice.Kind == cloud.RebalanceRecommended {
		c.env.Events.OnClaimAndNode(claim, corev1.EventTypeWarning, eventReasons[notice.Kind], "The instance is at a raised risk of interruption, and stays: %s", notice.Detail)
		countNotice(claim, notice.Kind)
		return nil
	}
	if isDistantMaintenance(notice) {
		return c.recordMaintenance(ctx, claim, provisioner.Maintenance{Due: notice.Due}, notice.Detail)
	}
	// This comes before the deletion, which is what sets off the plan for the replacement.
	c.env.Cloud.Interrupted(claim, notice.Kind)
	if claim = c.env.Writer.NewestClaim(claim); terminating(claim) {
		// The cloud reports our own terminations too, and by then there is no drain left to hurry.
		return nil
	}
	if now := time.Now(); given.IsZero() || given.After(now) {
		given = now
	}
	var stored bool
	_, err := c.env.Writer.EditClaim(ctx, claim, func(claim *karpv1.NodeClaim) {
		before := claim.Annotations[provisioner.AnnotationInterruption]
		provisioner.Interruption{Kind: notice.Kind, At: given}.StoreOn(claim)
		stored = claim.Annotations[provisioner.AnnotationInterruption] != before
	})
	if err == nil && stored {
		c.env.Events.OnClaimAndNode(claim, corev1.EventTypeWarning, eventReasons[notice.Kind], "The instance is interrupted: %s", notice.Detail)
		if _, counted := provisioner.MaintenanceOf(claim); !counted || notice.Kind != cloud.ScheduledChange {
			countNotice(claim, notice.Kind)
		}
	} else if err = kube.IgnoreNotFound(err); err != nil {
		err = fmt.Errorf("storing the notice on NodeClaim %s: %w", claim.Name, err)
	}
	// The replacement does not wait for a write that failed, which is repeated when the notice comes again.
	return errors.Join(err, c.remove(ctx, claim, notice.Kind))
}

// countNotice leaves out the end of a node that is being removed, whose notice may come before the claim says that we asked for it.
func countNotice(claim *karpv1.NodeClaim, kind cloud.InterruptionKind) {
	if claim.DeletionTimestamp == nil || kind != cloud.Terminated && kind != cloud.Stopped {
		meter.Interruptions.WithLabelValues(claim.Labels[karpv1.LabelNodePool], string(kind)).Inc()
	}
}

func (c *Controller) remove(ctx context.Context, claim *karpv1.NodeClaim, kind cloud.InterruptionKind) error {
	if claim.DeletionTimestamp != nil {
		return nil
	}
	if err := c.env.Writer.DeleteClaim(ctx, claim, string(kind)); err != nil {
		return err
	}
	c.env.Events.OnClaimAndNode(claim, corev1.EventTypeWarning, "TerminatingOnInterruption", "The node is being removed because of an interruption (%s)", kind)
	return nil
}

// deleteInterrupted deletes the claims whose notice was stored by a process that then died or failed to delete them.
func (c *Controller) deleteInterrupted(ctx context.Context) error {
	var errs []error
	for _, claim := range c.env.Cache.Claims() {
		if notice, interrupted := provisioner.InterruptionOf(claim); interrupted {
			errs = append(errs, c.remove(ctx, claim, notice.Kind))
		}
	}
	return errors.Join(errs...)
}

// avoidLostOfferings tells the provider of the interruptions that an earlier process stored, so that it avoids
// their offerings. The provider keeps that only in memory.
func (c *Controller) avoidLostOfferings() {
	for _, claim := range c.env.Cache.Claims() {
		if notice, interrupted := provisioner.InterruptionOf(claim); interrupted && !terminating(claim) {
			c.env.Cloud.Interrupted(claim, notice.Kind)
		}
	}
}

func terminating(claim *karpv1.NodeClaim) bool {
	return claim.DeletionTimestamp != nil && condition.IsTrue(claim, karpv1.ConditionInstanceTerminating)
}
