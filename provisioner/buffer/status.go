package buffer

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	autoscalingv1beta1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1beta1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/patch"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

const (
	// maxMessageLength is well within what the API server stores.
	maxMessageLength = 4096
	writeTimeout     = 30 * time.Second
)

func (c *Controller) writeStatus(ctx context.Context, name string) (time.Duration, error) {
	c.mu.Lock()
	o, known := c.reported[name]
	c.mu.Unlock()
	object := c.get(name)
	if !known || object == nil || object.UID != o.uid || object.Generation != o.generation {
		return 0, nil
	}
	changed := object.DeepCopy()
	if o.describe(changed) {
		if o.invalid != nil {
			c.api.Events.Warning(object, autoscalingv1beta1.ReasonNotReadyForProvisioning, "No room is kept: %v", o.invalid)
		} else if o.Obstacle != "" {
			c.api.Events.Warning(object, "FailedProvisioning", "No node can be bought for the spare room: %s", o.Obstacle)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	_, err := patch.Status(ctx, c.api.Karpenter.AutoscalingV1beta1().CapacityBuffers(object.Namespace), object, changed)
	if err = kube.IgnoreNotFound(err); err != nil {
		return 0, fmt.Errorf("writing the status of CapacityBuffer %s: %w", name, err)
	}
	return 0, nil
}

// describe fills in the buffer's status, and reports whether a condition has changed.
func (o outcome) describe(object *autoscalingv1beta1.CapacityBuffer) (changed bool) {
	status := &object.Status
	*status = autoscalingv1beta1.CapacityBufferStatus{ProvisioningStrategy: object.Spec.ProvisioningStrategy, Conditions: status.Conditions}
	set := func(kind string, holds metav1.ConditionStatus, reason, message string) {
		message = strings.ToValidUTF8(message[:min(len(message), maxMessageLength)], "")
		changed = meta.SetStatusCondition(&status.Conditions, metav1.Condition{Type: kind, Status: holds, Reason: reason, Message: message, ObservedGeneration: o.generation}) || changed
	}
	const ready, provisioning = autoscalingv1beta1.ConditionReadyForProvisioning, autoscalingv1beta1.ConditionProvisioning
	if o.invalid != nil {
		set(ready, metav1.ConditionFalse, reasonOf(o.invalid, object), o.invalid.Error())
		set(provisioning, metav1.ConditionFalse, autoscalingv1beta1.ReasonNotReadyForProvisioning, "no room is kept")
		return changed
	}
	status.Replicas = new(int32(o.Replicas))
	if object.Spec.PodTemplateRef != nil {
		status.PodTemplateRef, status.PodTemplateGeneration = object.Spec.PodTemplateRef, new(o.TemplateGeneration)
	}
	if o.Unreadable != "" {
		set(ready, metav1.ConditionFalse, autoscalingv1beta1.ReasonResolutionFailed, o.Unreadable+"; so the buffer keeps the size that it last had")
	} else {
		set(ready, metav1.ConditionTrue, autoscalingv1beta1.ReasonResolved, strings.Join(o.Notes, "; "))
	}
	switch {
	case o.Replicas == 0:
		set(provisioning, metav1.ConditionFalse, autoscalingv1beta1.ReasonBufferEmpty, "the spec comes to no pods")
	case o.Ready >= o.Replicas:
		set(provisioning, metav1.ConditionTrue, autoscalingv1beta1.ReasonFitsExistingCapacity, fmt.Sprintf("there is room for %d of %d pods", o.Replicas, o.Replicas))
	default:
		message := fmt.Sprintf("there is room for %d of %d pods, and for %d more on nodes that are starting", o.Ready, o.Replicas, o.Starting)
		if o.Obstacle != "" {
			message += "; no node can be bought for the rest: " + o.Obstacle
		}
		set(provisioning, metav1.ConditionFalse, autoscalingv1beta1.ReasonRequiresNewCapacity, message)
	}
	return changed
}

// reasonOf returns the reason that Karpenter gives for a buffer that cannot be used.
func reasonOf(invalid error, object *autoscalingv1beta1.CapacityBuffer) string {
	switch {
	case !errors.Is(invalid, headroom.ErrNotFound):
		return autoscalingv1beta1.ReasonResolutionFailed
	case object.Spec.PodTemplateRef != nil:
		return autoscalingv1beta1.ReasonPodTemplateNotFound
	default:
		return autoscalingv1beta1.ReasonScalableRefNotFound
	}
}
