package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spend"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

const (
	launchTimeout = 5 * time.Minute
	// callTimeout leaves time within a sync to record the failure.
	callTimeout = 90 * time.Second
	classPoll   = 250 * time.Millisecond
	// classWait is how long a new process has to look up the class of a claim that is out of time.
	classWait = time.Minute
)

func (c *Controller) launch(ctx context.Context, claim *karpv1.NodeClaim) (time.Duration, error) {
	left := time.Until(claim.CreationTimestamp.Add(launchTimeout))
	if c.env.Cloud.Class(claim.Spec.NodeClassRef.Name).Pending && (left > 0 || time.Since(*c.started.Load()) < classWait) {
		return classPoll, nil
	}
	// Even a claim that is out of time gets one call: a dead process may have launched its instance.
	call, cancel := context.WithTimeout(ctx, callTimeout)
	launched, err := c.env.Cloud.Launch(call, claim, c.env.Offerings.LayerOf(claim))
	cancel()

	var noCapacity *cloud.CapacityError
	var notReady *cloud.ClassNotReadyError
	switch {
	case err == nil:
		return 0, c.recordLaunch(ctx, claim, launched)
	case errors.As(err, &noCapacity):
		c.env.Events.Warning(claim, "InsufficientCapacityError", "The launch failed: %v", err)
		return 0, c.env.Writer.DeleteClaim(ctx, claim, "insufficient_capacity")
	case errors.As(err, &notReady):
		c.env.Events.Warning(claim, "NodeClassNotReady", "The launch failed: %v", err)
		return 0, c.env.Writer.DeleteClaim(ctx, claim, "nodeclass_not_ready")
	case left <= 0 && errors.Is(err, cloud.ErrUnavailable):
		// The pool is not at fault, and a pause would outlast the outage. The outage may be that of one zone, though.
		c.env.Zones.Delayed(claim, time.Now())
		c.env.Events.Warning(claim, karpv1.ConditionLaunched, "No instance could be launched within %s: %v", launchTimeout, err)
		return 0, c.env.Writer.DeleteClaim(ctx, claim, "launch_timeout")
	case left <= 0:
		return 0, c.giveUp(ctx, claim, karpv1.ConditionLaunched, "launch_timeout",
			fmt.Sprintf("No instance could be launched within %s: %v", launchTimeout, err))
	}
	c.loop.AddAfter(claim.Name, left)
	_, writeErr := c.env.Writer.EditClaimStatus(ctx, claim, func(claim *karpv1.NodeClaim) {
		if claim.Status.ProviderID == "" {
			condition.SetUnknown(claim, karpv1.ConditionLaunched, "LaunchFailed", err.Error(), time.Now())
		}
	})
	if writeErr != nil {
		return 0, writeErr
	}
	return 0, fmt.Errorf("launching: %w", err)
}

// recordLaunch writes the provider ID last, so that a claim that has one has its labels too.
func (c *Controller) recordLaunch(ctx context.Context, claim *karpv1.NodeClaim, launched *cloud.Launched) error {
	claim, err := c.env.Writer.AddToClaim(ctx, claim, merged(merged(impliedLabels(claim), claim.Labels), launched.Labels), launched.Annotations)
	if err != nil {
		return err
	}
	var first bool
	claim, err = c.env.Writer.EditClaimStatus(ctx, claim, func(claim *karpv1.NodeClaim) {
		if first = claim.Status.ProviderID == ""; !first {
			return
		}
		claim.Status.ProviderID, claim.Status.ImageID = launched.ProviderID, launched.ImageID
		claim.Status.Capacity, claim.Status.Allocatable = launched.Capacity, launched.Allocatable
		condition.SetTrue(claim, karpv1.ConditionLaunched, time.Now())
		condition.SetUnknown(claim, karpv1.ConditionRegistered, "NodeNotFound", "no Node has joined the cluster from this instance yet", time.Now())
	})
	if err != nil || !first {
		return err
	}
	instanceType, zone, capacityType := claim.Labels[corev1.LabelInstanceTypeStable], claim.Labels[corev1.LabelTopologyZone], claim.Labels[karpv1.LabelCapacityType]
	message, boughtFor := fmt.Sprintf("Launched %s %s in %s as %s", capacityType, instanceType, zone, launched.ProviderID), spend.BoughtForOf(claim).String()
	if boughtFor != "" {
		message += ", for " + boughtFor
	}
	c.env.Events.Event(claim, corev1.EventTypeNormal, karpv1.ConditionLaunched, message)
	klog.FromContext(ctx).Info("Launched an instance", "nodeClaim", claim.Name, "providerID", launched.ProviderID,
		"instanceType", instanceType, "zone", zone, "capacityType", capacityType, "boughtFor", boughtFor)
	return nil
}

// impliedLabels are the labels that a claim written by hand may leave unsaid: that of its class,
// and those of the user's own that its requirements allow one value for.
func impliedLabels(claim *karpv1.NodeClaim) map[string]string {
	labels := map[string]string{karpv1.NodeClassLabel(claim.Spec.NodeClassRef): claim.Spec.NodeClassRef.Name}
	for _, r := range claim.Spec.Requirements {
		if r.Operator == corev1.NodeSelectorOpIn && len(r.Values) == 1 && !karpv1.IsWellKnownLabel(r.Key) {
			labels[r.Key] = r.Values[0]
		}
	}
	return labels
}

// abandonLaunch settles a claim that was deleted before it recorded an instance. That is done in
// this loop because here no launch for the claim can be under way.
func (c *Controller) abandonLaunch(ctx context.Context, claim *karpv1.NodeClaim) error {
	if claim.Status.ProviderID != "" || !provisioner.HasFinalizer(claim) {
		return nil
	}
	// The cache may not show yet what the last launch wrote.
	claim, err := c.env.Karpenter.KarpenterV1().NodeClaims().Get(ctx, claim.Name, metav1.GetOptions{})
	if err != nil || claim.Status.ProviderID != "" || claim.DeletionTimestamp == nil {
		return err
	}
	switch instance, err := c.env.Cloud.Find(ctx, claim); {
	case errors.Is(err, cloud.ErrInstanceNotFound):
		_, err = c.env.Writer.EditClaim(ctx, claim, provisioner.RemoveFinalizer)
		return err
	case err != nil:
		return fmt.Errorf("looking for the instance of an unfinished launch: %w", err)
	default:
		_, err = c.env.Writer.EditClaimStatus(ctx, claim, func(claim *karpv1.NodeClaim) { claim.Status.ProviderID = instance.ProviderID })
		return err
	}
}

func ignoreNoInstance(err error) error {
	if errors.Is(err, cloud.ErrInstanceNotFound) {
		return nil
	}
	return err
}
