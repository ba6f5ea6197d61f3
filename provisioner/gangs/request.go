package gangs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	autoscalingv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/gang"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// A request may be created just before its PodTemplates. They are looked for after each templateRetry, for templateWait.
const templateRetry, templateWait = 2 * time.Second, 2 * time.Minute

// requestRecord is what is remembered of a ProvisioningRequest.
type requestRecord struct {
	stage gang.RequestStage
	// podSets are read once, since the spec cannot change. templatesReadAt is when that was last tried.
	podSets         []gang.PodSet
	templatesReadAt time.Time
	invalid         error
	// booking is nil unless the request is open or booked.
	booking *gang.Booking
	// written is the request as we last wrote it. It stands in for the cached one while that is of a superseded version.
	written    *autoscalingv1.ProvisioningRequest
	superseded []string
}

// readRequest also ends a request whose time is up.
func (c *Controller) readRequest(ctx context.Context, s *subject, request *autoscalingv1.ProvisioningRequest) error {
	if slices.Contains(s.superseded, request.ResourceVersion) {
		s.object = s.written
	} else {
		s.written, s.superseded = nil, nil
	}
	var err error
	if stage := gang.StageOf(s.request()); stage == gang.Open || stage == gang.Booked {
		err = c.reviewRequest(ctx, s, stage)
	}
	request = s.request()
	switch s.stage = gang.StageOf(request); {
	case s.stage == gang.Foreign:
		s.treatAs(nil)
	case s.stage == gang.Failed:
		s.booking, s.treatment, s.blocker = nil, blocked, blockerOfFailed(request)
	case s.stage == gang.Expired:
		s.booking = nil
		s.treatAs(gang.FromRequest(request))
	case s.podSets != nil:
		s.treatAs(gang.FromRequest(request))
		if s.gang.Sets = s.podSets; s.booking == nil {
			s.booking = gang.NewBooking(s.podSets)
		}
	}
	return err
}

func (s *subject) request() *autoscalingv1.ProvisioningRequest {
	return s.object.(*autoscalingv1.ProvisioningRequest)
}

func blockerOfFailed(request *autoscalingv1.ProvisioningRequest) string {
	if failed := meta.FindStatusCondition(request.Status.Conditions, autoscalingv1.ConditionFailed); failed != nil && failed.Status == metav1.ConditionTrue {
		return "it has failed: " + failed.Message
	}
	return "its capacity was revoked: " + meta.FindStatusCondition(request.Status.Conditions, autoscalingv1.ConditionCapacityRevoked).Message
}

// reviewRequest reads the templates of a request that is open or booked, and writes the conditions that need no look at the nodes.
func (c *Controller) reviewRequest(ctx context.Context, s *subject, stage gang.RequestStage) error {
	request, now := s.request(), time.Now()
	if s.podSets == nil && now.Sub(s.templatesReadAt) >= templateRetry {
		s.templatesReadAt = now
		reading, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		templates, err := readTemplates(reading, c.config.Kube.Clients, request)
		if err != nil {
			return err
		}
		s.podSets, s.invalid = c.setsOf(request, templates)
	}
	validUntil, _ := gang.ValidUntil(request) // SetsOf has the same error.
	switch {
	case stage == gang.Booked && s.invalid != nil:
		// A template was deleted before this process could read it. The pods that come are planned for as they are.
		return c.setConditions(ctx, s, nil, trueCondition(autoscalingv1.ConditionBookingExpired, "PodTemplateLost", s.invalid.Error()))
	case stage == gang.Booked && now.Sub(meta.FindStatusCondition(request.Status.Conditions, autoscalingv1.ConditionProvisioned).LastTransitionTime.Time) >= c.config.Booking:
		return c.setConditions(ctx, s, nil, trueCondition(autoscalingv1.ConditionBookingExpired, "CapacityReservationTimeExpired",
			fmt.Sprintf("the room was held for %s, and is held no longer for the pods that have not come", c.config.Booking)))
	case stage == gang.Booked:
		return nil
	case errors.Is(s.invalid, gang.ErrNoTemplate) && now.Sub(request.CreationTimestamp.Time) < templateWait:
		return c.setConditions(ctx, s, nil, falseCondition(autoscalingv1.ConditionAccepted, "PodTemplateNotFound", s.invalid.Error()))
	case s.invalid != nil:
		return c.fail(ctx, s, "Invalid", s.invalid.Error())
	case s.podSets != nil && now.After(validUntil):
		last := ptr.Deref(meta.FindStatusCondition(request.Status.Conditions, autoscalingv1.ConditionProvisioned), metav1.Condition{Message: "it was never planned for"})
		return c.fail(ctx, s, "Expired", fmt.Sprintf("it was not provisioned within %s: %s", validUntil.Sub(request.CreationTimestamp.Time), last.Message))
	}
	return nil
}

func (c *Controller) setsOf(request *autoscalingv1.ProvisioningRequest, templates map[string]*corev1.Pod) ([]gang.PodSet, error) {
	podSets, err := gang.SetsOf(request, templates, c.config.MaxRequestPods)
	for i, set := range podSets {
		if name := set.Pod.Spec.SchedulerName; !c.config.BuysFor(name) {
			return nil, fmt.Errorf("spec.podSets[%d].podTemplateRef: its pods have the schedulerName %s, and no nodes are bought for that scheduler", i, name)
		}
	}
	return podSets, err
}

// readTemplates returns, by name, a pod of each of the request's PodTemplates that exists. It has the priority that
// admission will give the real ones.
func readTemplates(ctx context.Context, clients kube.Clients, request *autoscalingv1.ProvisioningRequest) (map[string]*corev1.Pod, error) {
	classes, err := clients.Kube.SchedulingV1().PriorityClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing PriorityClasses: %w", err)
	}
	pods := map[string]*corev1.Pod{}
	for _, set := range request.Spec.PodSets {
		name := set.PodTemplateRef.Name
		template, err := clients.Kube.CoreV1().PodTemplates(request.Namespace).Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("reading PodTemplate %s/%s: %w", request.Namespace, name, err)
		}
		pod := cluster.PodFrom(&template.Template)
		pod.Spec.Priority = new(int32(0))
		for _, class := range classes.Items {
			if class.Name == pod.Spec.PriorityClassName || class.GlobalDefault && pod.Spec.PriorityClassName == "" {
				pod.Spec.Priority = new(class.Value)
			}
		}
		pods[name] = pod
	}
	return pods, nil
}

// promisedZones has the zone that a booked request's status gives, for as long as none of its pods has come.
func (s *subject) promisedZones() []string {
	if s.booking == nil || s.stage != gang.Booked || s.members.Placed()+len(s.members.Pending) > 0 {
		return nil
	}
	if zone := s.request().Status.ProvisioningClassDetails[gang.DetailZone]; zone != "" {
		return []string{string(zone)}
	}
	return nil
}
