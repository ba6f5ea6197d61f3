package planner

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/offer"
)

// claimFor describes an offer as its NodeClaim needs it: all of a Node but its pods and their requests.
// labelKeys are the node labels that anything in the problem reads.
func claimFor(offered offer.Offer, labelKeys []string) Node {
	planned := offered.ByType[0]
	pool := planned.Template.Pool
	node := Node{
		Pool: pool.NodePool, InstanceType: planned.InstanceType.InstanceType, Offering: *planned.Offering,
		Zones: offered.Zones, Labels: maps.Clone(planned.Template.Labels),
	}
	charge := cluster.Resources{karpv1.ResourceNodes: 1}
	for _, o := range offered.ByType {
		node.InstanceTypes = append(node.InstanceTypes, o.InstanceType.Name)
		for _, limit := range pool.Limits {
			charge[limit.Resource] = max(charge[limit.Resource], o.Charge(limit.Resource))
		}
	}
	node.Charge = charge.List()
	for name, quantity := range planned.InstanceType.Capacity {
		if _, limited := node.Charge[name]; !limited {
			node.Charge[name] = quantity
		}
	}
	node.Requirements, node.MinValuesRelaxed = claimRequirements(offered, chosenValues(offered, node.InstanceTypes, labelKeys))
	return node
}

// chosenValues returns, by key, the label values to which the plan narrows a node.
func chosenValues(offered offer.Offer, instanceTypes, labelKeys []string) map[string][]string {
	planned := offered.ByType[0]
	chosen := map[string][]string{
		corev1.LabelInstanceTypeStable: instanceTypes,
		corev1.LabelTopologyZone:       offered.Zones,
		karpv1.LabelCapacityType:       {string(planned.CapacityType)},
	}
	reservation := planned.Labels[awsv1.LabelCapacityReservationID]
	if reservation != "" {
		chosen[awsv1.LabelCapacityReservationID] = []string{reservation}
	}
	for key, value := range planned.Labels {
		// A label that follows from the zone, the capacity type and the reservation gets no requirement of its own.
		// The cluster may have the NodeClaim CRD of an older Karpenter, which rejects the keys that it does not list.
		varies := slices.ContainsFunc(planned.InstanceType.Offerings, func(x offering.Offering) bool {
			return x.Zone == planned.Zone && x.CapacityType == planned.CapacityType &&
				x.Labels[awsv1.LabelCapacityReservationID] == reservation && x.Labels[key] != value
		})
		if varies && slices.Contains(labelKeys, key) {
			chosen[key] = []string{value}
		}
	}
	for _, r := range planned.Template.Pool.CustomRequirements {
		if value, ok := planned.Template.Labels[r.Key]; ok {
			chosen[r.Key] = []string{value}
		}
	}
	return chosen
}

// claimRequirements returns the pool's requirements, narrowed to the chosen values. Each minValues is lowered
// to what the offer has, and relaxed reports whether that breaks one that the offer ought to meet.
func claimRequirements(offered offer.Offer, chosen map[string][]string) (requirements []karpv1.Requirement, relaxed bool) {
	planned := offered.ByType[0]
	pool := planned.Template.Pool
	ofPool := pool.NodePool.Spec.Template.Spec.Requirements
	minValues := map[string]*int{}
	for _, r := range ofPool {
		r.Key = karpv1.CanonicalLabel(r.Key)
		if r.MinValues != nil {
			have := len(model.MinValues{Key: r.Key, Count: *r.MinValues}.Examples(offered.All, nil))
			relaxed = relaxed || have < *r.MinValues && planned.CapacityType != offering.Reserved && pool.Catalog.SetsLabel(r.Key)
			r.MinValues = new(max(have, 1))
			minValues[r.Key] = r.MinValues
		}
		if chosen[r.Key] == nil {
			requirements = append(requirements, r)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(chosen)) {
		if key == corev1.LabelInstanceTypeStable || key == corev1.LabelTopologyZone || karpv1.IsWellKnownLabel(key) ||
			slices.ContainsFunc(ofPool, func(r karpv1.Requirement) bool { return r.Key == key }) {
			requirements = append(requirements, karpv1.Requirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: chosen[key], MinValues: minValues[key]})
		}
	}
	return requirements, relaxed
}
