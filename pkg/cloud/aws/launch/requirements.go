package launch

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
)

// offeringLabels are the labels whose values can differ between the offerings of one instance type.
var offeringLabels = []string{
	corev1.LabelTopologyZone, karpv1.LabelCapacityType, awsv1.LabelZoneID, awsv1.LabelInstanceTenancy,
	awsv1.LabelCapacityReservationID, awsv1.LabelCapacityReservationType, awsv1.LabelCapacityReservationInterruptible,
	awsv1.LabelPlacementGroupID, awsv1.LabelPlacementGroupPartition,
}

// splitRequirements sorts a claim's or a pool's requirements into those that the instance type must meet
// and those that the offering must. Each of its labels counts as a requirement for that value.
// Custom labels are left out, since the node gets them from the claim whatever is launched.
func splitRequirements(requirements []karpv1.Requirement, labels map[string]string) (ofType, ofOffering []karpv1.Requirement) {
	all := slices.Clone(requirements)
	for key, value := range labels {
		all = append(all, requireValue(key, value))
	}
	for _, r := range all {
		r.Key = karpv1.CanonicalLabel(r.Key)
		switch {
		case slices.Contains(offeringLabels, r.Key):
			ofOffering = append(ofOffering, r)
		case karpv1.IsWellKnownLabel(r.Key) && r.Key != karpv1.LabelNodePool:
			ofType = append(ofType, r)
		}
	}
	return ofType, ofOffering
}

func requireValue(key, value string) karpv1.Requirement {
	return karpv1.Requirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}
}

func offeringMatches(requirements []karpv1.Requirement, o *offering.Offering) bool {
	for _, r := range requirements {
		value, present := o.Labels[r.Key]
		switch r.Key {
		case corev1.LabelTopologyZone:
			value, present = o.Zone, true
		case karpv1.LabelCapacityType:
			value, present = string(o.CapacityType), true
		}
		if !requirement.Allows(r, value, present) {
			return false
		}
	}
	return true
}

func fits(requests, allocatable corev1.ResourceList) bool {
	for name, quantity := range requests {
		if quantity.Cmp(allocatable[name]) > 0 {
			return false
		}
	}
	return true
}

// allowedValues returns the values of the claim's shortest In requirement for a label, in their order.
func allowedValues(claim *karpv1.NodeClaim, key string) (values []string) {
	for _, r := range claim.Spec.Requirements {
		if karpv1.CanonicalLabel(r.Key) == key && r.Operator == corev1.NodeSelectorOpIn && (values == nil || len(r.Values) < len(values)) {
			values = r.Values
		}
	}
	return values
}
