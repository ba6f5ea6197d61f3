package nodepool

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

// ConditionFieldsHonored is False while a pool sets a field that is not acted on. Ready does not depend on it.
const ConditionFieldsHonored = "FieldsHonored"

const (
	autoModeGroup  = "eks.amazonaws.com"
	staticPoolsOff = "spec.replicas: static pools need --feature-gates=StaticCapacity=true, so this pool neither launches nor disrupts nodes"
)

func whyIgnored(ref karpv1.NodeClassReference) string {
	why := fmt.Sprintf("This pool is ignored: spec.template.spec.nodeClassRef names a %s of group %s, which karpenter-scheduler does not serve", ref.Kind, ref.Group)
	if ref.Group == autoModeGroup {
		why += ". It belongs to EKS Auto Mode; to launch nodes here, make a pool that names an EC2NodeClass of group karpenter.k8s.aws"
	}
	return why
}

func (c *Controller) setConditions(pool *karpv1.NodePool, class cloud.ClassStatus, launches []bool, now time.Time) {
	unserved := pool.Spec.Replicas != nil && !c.options.StaticCapacity
	switch errs := pool.Validate(); {
	case len(pool.Unrecognized()) > 0:
		condition.SetFalse(pool, karpv1.ConditionValidationSucceeded, "UnsupportedField", errs.ToAggregate().Error()+"; so this pool neither launches nor disrupts nodes", now)
	case len(errs) > 0:
		condition.SetFalse(pool, karpv1.ConditionValidationSucceeded, "NodePoolValidationFailed", errs.ToAggregate().Error(), now)
	case unserved:
		condition.SetFalse(pool, karpv1.ConditionValidationSucceeded, "UnsupportedField", staticPoolsOff, now)
	default:
		condition.SetTrue(pool, karpv1.ConditionValidationSucceeded, now)
	}

	switch ref := pool.Spec.Template.Spec.NodeClassRef; {
	case !class.Exists:
		condition.SetFalse(pool, karpv1.ConditionNodeClassReady, "NodeClassNotFound", fmt.Sprintf("%s %s does not exist", ref.Kind, ref.Name), now)
	case !class.Ready:
		condition.SetFalse(pool, karpv1.ConditionNodeClassReady, "NodeClassNotReady", fmt.Sprintf("%s %s is not ready: %s", ref.Kind, ref.Name, class.Message), now)
	default:
		condition.SetTrue(pool, karpv1.ConditionNodeClassReady, now)
	}

	if ignored := ignoredFields(pool, unserved); len(ignored) > 0 {
		condition.SetFalse(pool, ConditionFieldsHonored, "FieldsIgnored", strings.Join(ignored, "; "), now)
	} else {
		condition.SetTrue(pool, ConditionFieldsHonored, now)
	}
	setRegistrationHealth(pool, class, slices.Contains(launches, false), now)
}

func ignoredFields(pool *karpv1.NodePool, unserved bool) []string {
	ignored := pool.Unread.Ignored()
	if unserved {
		ignored = append(ignored, staticPoolsOff)
	}
	for _, err := range pool.ValidateBudgets() {
		ignored = append(ignored, fmt.Sprintf("%v, so no node of this pool is disrupted by choice", err))
	}
	for _, err := range slices.Concat(pool.ValidateLimits(), pool.ValidateDefaultSpread(), pool.ValidateKubeletConversion()) {
		ignored = append(ignored, fmt.Sprintf("%v, so it is ignored", err))
	}
	return ignored
}

func setRegistrationHealth(pool *karpv1.NodePool, class cloud.ClassStatus, initialized bool, now time.Time) {
	const health = karpv1.ConditionNodeRegistrationHealthy
	history, was := provisioner.LaunchHistoryOf(pool), condition.Get(pool, health)
	edited := was == nil || was.ObservedGeneration != pool.Generation || pool.Status.NodeClassObservedGeneration != class.Generation
	switch {
	case history.Unhealthy():
		condition.SetFalse(pool, health, "RegistrationFailed", history.String(), now)
	case initialized:
		condition.SetTrue(pool, health, now)
	case edited || was.Status == metav1.ConditionFalse:
		condition.SetUnknown(pool, health, "AwaitingRegistration", "no node has initialised since the pool or its node class was last edited", now)
	}
	pool.Status.NodeClassObservedGeneration = class.Generation
}

// reportConditions raises an event for each condition that has turned False or has recovered.
func (c *Controller) reportConditions(before, after *karpv1.NodePool) {
	for _, current := range after.Status.Conditions {
		was := condition.Get(before, current.Type)
		failed := was != nil && was.Status == metav1.ConditionFalse
		switch {
		case current.Type == karpv1.ConditionReady || current.Type == ConditionFieldsHonored:
		case current.Status == metav1.ConditionFalse && (!failed || was.Message != current.Message):
			c.env.Events.Warning(after, current.Type, "%s is False: %s", current.Type, current.Message)
		case current.Status == metav1.ConditionTrue && failed:
			c.env.Events.Normal(after, current.Type, "%s is True again", current.Type)
		}
	}
}

// usage sums the capacity of a pool's launched nodes that are not being deleted.
func (c *Controller) usage(poolName string) corev1.ResourceList {
	sum := corev1.ResourceList{corev1.ResourceCPU: {}, corev1.ResourceMemory: {}, corev1.ResourcePods: {}, corev1.ResourceEphemeralStorage: {}}
	var nodes int64
	for _, claim := range c.env.Cache.ClaimsOf(poolName) {
		if claim.DeletionTimestamp != nil || claim.Status.ProviderID == "" {
			continue
		}
		nodes++
		capacity := claim.Status.Capacity
		if node := c.env.Cache.NodeOf(claim); node != nil && provisioner.Initialized(claim) {
			capacity = node.Status.Capacity
		}
		for name, quantity := range capacity {
			total := sum[name]
			total.Add(quantity)
			sum[name] = total
		}
	}
	sum[karpv1.ResourceNodes] = *resource.NewQuantity(nodes, resource.DecimalSI)
	return sum
}
