package gangs

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	autoscalingv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/gang"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/patch"
)

// reportRequest writes the phase of a request that is open or booked to its status. The reasons are the Cluster
// Autoscaler's where it has one.
func (c *Controller) reportRequest(ctx context.Context, s *subject, reason string) error {
	accepted := trueCondition(autoscalingv1.ConditionAccepted, "Accepted", "karpenter-scheduler serves the request")
	lacksRoom := s.phase == Unplaceable || s.phase == BackingOff
	switch {
	case s.stage == gang.Booked && s.booking.Consumed():
		return c.setConditions(ctx, s, nil, trueCondition(autoscalingv1.ConditionBookingExpired, "CapacityConsumed", "all of the pods have been bound"))
	case s.stage == gang.Booked && lacksRoom && !s.booking.Used() && len(s.members.Binding)+len(s.members.Pending) == 0:
		// Kueue ends a job for this condition, so it is never set once the job has a pod.
		return c.setConditions(ctx, s, nil, trueCondition(autoscalingv1.ConditionCapacityRevoked, "CapacityLost", "some of the room was lost, and "+reason))
	case s.stage == gang.Booked:
		return nil
	case s.phase == Ready:
		details, why := map[string]autoscalingv1.Detail{}, "CapacityIsProvisioned"
		if len(s.zones) == 1 {
			details[gang.DetailZone] = autoscalingv1.Detail(s.zones[0])
		}
		if s.gang.BuysNothing {
			why = "CapacityIsFound"
		}
		return c.setConditions(ctx, s, details, accepted, trueCondition(autoscalingv1.ConditionProvisioned, why, reason))
	case lacksRoom && s.gang.BuysNothing && s.request().Spec.Parameters[autoscalingv1.ParameterNoRetry] == "true":
		return c.fail(ctx, s, "CapacityIsNotFound", reason, accepted)
	case s.phase == BackingOff:
		return c.setConditions(ctx, s, nil, accepted, falseCondition(autoscalingv1.ConditionProvisioned, "BackingOff", reason))
	case s.phase == Unplaceable:
		return c.setConditions(ctx, s, nil, accepted, falseCondition(autoscalingv1.ConditionProvisioned, "CapacityIsNotFound", reason))
	default:
		return c.setConditions(ctx, s, nil, accepted, falseCondition(autoscalingv1.ConditionProvisioned, "NodesStarting", reason))
	}
}

// fail ends a request for good.
func (c *Controller) fail(ctx context.Context, s *subject, reason, message string, more ...metav1.Condition) error {
	c.config.Kube.Events.Warning(s.object, "GangFailed", "The request has failed: %s", message)
	return c.setConditions(ctx, s, nil, append(more, falseCondition(autoscalingv1.ConditionProvisioned, reason, message), trueCondition(autoscalingv1.ConditionFailed, reason, message))...)
}

// maxMessageBytes keeps a reason that names many pools within what the API server takes.
const maxMessageBytes = 4096

func trueCondition(conditionType, reason, message string) metav1.Condition {
	return metav1.Condition{Type: conditionType, Status: metav1.ConditionTrue, Reason: reason, Message: strings.ToValidUTF8(message[:min(len(message), maxMessageBytes)], "")}
}

func falseCondition(conditionType, reason, message string) metav1.Condition {
	condition := trueCondition(conditionType, reason, message)
	condition.Status = metav1.ConditionFalse
	return condition
}

// setConditions writes the conditions, and the details unless there are none, if that changes anything.
func (c *Controller) setConditions(ctx context.Context, s *subject, details map[string]autoscalingv1.Detail, conditions ...metav1.Condition) error {
	before := s.request()
	after := before.DeepCopy()
	if len(details) > 0 {
		after.Status.ProvisioningClassDetails = details
	}
	for _, condition := range conditions {
		condition.ObservedGeneration = before.Generation
		meta.SetStatusCondition(&after.Status.Conditions, condition)
	}
	if equality.Semantic.DeepEqual(before.Status, after.Status) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	written, err := patch.Status(ctx, c.config.Kube.Karpenter.AutoscalingV1().ProvisioningRequests(before.Namespace), before, after, patch.OptimisticLock)
	switch {
	case apierrors.IsNotFound(err) || apierrors.IsConflict(err):
		return nil // The informer will show what has changed, and bring on another pass.
	case err != nil:
		return fmt.Errorf("writing the status of %s: %w", s.id, err)
	}
	s.object, s.written, s.superseded = written, written, append(s.superseded, before.ResourceVersion)
	return nil
}
