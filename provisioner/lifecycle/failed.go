package lifecycle

import (
	"context"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// noteFailedInstance holds a deleted claim against its pool if the cloud ended its instance before a node registered,
// as when the volume's key may not be used. Otherwise the pool would launch one such instance after another.
func (c *Controller) noteFailedInstance(ctx context.Context, claim *karpv1.NodeClaim) error {
	awaitsNode := func(claim *karpv1.NodeClaim) bool {
		return !condition.IsTrue(claim, karpv1.ConditionRegistered) && !condition.IsFalse(claim, karpv1.ConditionRegistered)
	}
	if !awaitsNode(claim) {
		return nil
	}
	// An error is no failure of the instance, and package termination reports it.
	instance, _ := c.env.Cloud.Find(ctx, claim)
	if instance.Failure == "" {
		return nil
	}
	var first bool
	_, err := c.env.Writer.EditClaimStatus(ctx, claim, func(claim *karpv1.NodeClaim) {
		first = awaitsNode(claim)
		condition.SetFalse(claim, karpv1.ConditionRegistered, "InstanceFailed", instance.Failure, time.Now())
	})
	// The claim of a dead instance is soon gone, and counts all the same.
	if first && kube.IgnoreNotFound(err) == nil {
		c.env.Events.Warning(claim, "InstanceFailed", "The instance was ended before a node registered: %s", instance.Failure)
		c.holdAgainstPool(claim)
	}
	return err
}

// holdAgainstPool counts a failed launch, unless the claim was made from earlier settings than its pool has now.
func (c *Controller) holdAgainstPool(claim *karpv1.NodeClaim) {
	if !condition.IsTrue(claim, karpv1.ConditionDrifted) {
		c.history.LaunchEnded(claim, true)
	}
}
