// Package requirement judges node labels against the requirements of pools, claims and pods.
package requirement

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

// Matches reports whether the labels meet every requirement.
func Matches(requirements []karpv1.Requirement, labels map[string]string) bool {
	for _, r := range requirements {
		if value, present := labels[karpv1.CanonicalLabel(r.Key)]; !Allows(r, value, present) {
			return false
		}
	}
	return true
}

// Allows reports whether a label's value, or its absence, meets the requirement.
func Allows(r karpv1.Requirement, value string, present bool) bool {
	switch r.Operator {
	case corev1.NodeSelectorOpIn:
		return present && slices.Contains(r.Values, value)
	case corev1.NodeSelectorOpNotIn:
		return !present || !slices.Contains(r.Values, value)
	case corev1.NodeSelectorOpExists:
		return present
	case corev1.NodeSelectorOpDoesNotExist:
		return !present
	default:
		return present && compares(r, value)
	}
}

func compares(r karpv1.Requirement, value string) bool {
	if len(r.Values) != 1 {
		return false
	}
	have, err := strconv.ParseInt(value, 10, 64)
	if err != nil {
		return false
	}
	bound, err := strconv.ParseInt(r.Values[0], 10, 64)
	if err != nil {
		return false
	}
	switch r.Operator {
	case corev1.NodeSelectorOpGt:
		return have > bound
	case corev1.NodeSelectorOpLt:
		return have < bound
	case karpv1.NodeSelectorOpGte:
		return have >= bound
	case karpv1.NodeSelectorOpLte:
		return have <= bound
	default:
		return false
	}
}

// Text writes a requirement for people to read.
func Text(r karpv1.Requirement) string {
	if len(r.Values) == 0 {
		return fmt.Sprintf("%s %s", r.Key, r.Operator)
	}
	return fmt.Sprintf("%s %s [%s]", r.Key, r.Operator, strings.Join(r.Values, ", "))
}

// Labels returns those that a node has for being this offering of this type.
func Labels(instanceType *offering.InstanceType, o offering.Offering) map[string]string {
	labels := make(map[string]string, len(instanceType.Labels)+len(o.Labels)+3)
	SetLabels(labels, instanceType, o)
	return labels
}

// SetLabels adds the result of Labels to a node's labels.
func SetLabels(labels map[string]string, instanceType *offering.InstanceType, o offering.Offering) {
	maps.Copy(labels, instanceType.Labels)
	maps.Copy(labels, o.Labels)
	labels[corev1.LabelInstanceTypeStable] = instanceType.Name
	labels[corev1.LabelTopologyZone] = o.Zone
	labels[karpv1.LabelCapacityType] = string(o.CapacityType)
}
