package aws

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/account"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
)

// mostTypes keeps a fleet's request to a size that EC2 is known to take.
const mostTypes = 60

// candidate is an offering that would do for a claim.
type candidate struct {
	*offering.Offering
	model *model
}

func (c candidate) dedicated() bool {
	return c.Labels[awsv1.LabelInstanceTenancy] == awsv1.TenancyDedicated
}

// choice is what one fleet may launch for a claim. Claims with equal choices can share the fleet.
type choice struct {
	blueprint *blueprint
	shape     shape
	// candidates share a placement, and are in order of preference.
	candidates []candidate
}

// choose returns a *cloud.CapacityError if nothing that would do can be had. The types are the blueprint's.
func choose(b *blueprint, types []offering.InstanceType, claim *karpv1.NodeClaim) (choice, error) {
	all := candidatesFor(b, types, claim)
	if len(all) == 0 {
		return choice{}, &cloud.CapacityError{Reason: "NoMatchingOffering",
			Message: "no instance type of class " + b.object.Name + " meets the claim's requirements and requests"}
	}
	first := all[0]
	all = slices.DeleteFunc(all, func(c candidate) bool { return c.Unavailable != "" || c.Stock != nil && c.Stock.Left <= 0 })
	if len(all) == 0 {
		return choice{}, &cloud.CapacityError{Reason: "OfferingsUnavailable", Message: fmt.Sprintf("nothing that the claim allows can be had; %s %s in %s: %s",
			first.CapacityType, first.model.Name, first.Zone, cmp.Or(first.Unavailable, "none is left"))}
	}
	typeOrder, zoneOrder := listed(claim, corev1.LabelInstanceTypeStable), listed(claim, corev1.LabelTopologyZone)
	if len(typeOrder) == 0 || len(typeOrder) > mostTypes {
		// Nobody has planned this claim down to a fleet.
		all, typeOrder = sensible(all, claim), nil
	}
	placement := placementFor(all, claim.Name)
	all = slices.DeleteFunc(all, func(c candidate) bool { return placementOf(c.Offering) != placement })
	rank(all, typeOrder, zoneOrder)
	if b.Placement.Strategy == account.PlacementCluster {
		zone := all[0].Zone
		all = slices.DeleteFunc(all, func(c candidate) bool { return c.Zone != zone })
	}
	for i, seen := 0, 0; i < len(all); i++ {
		if i == 0 || all[i].model != all[i-1].model {
			if seen++; seen > mostTypes {
				all = all[:i]
			}
		}
	}
	return choice{blueprint: b, shape: shapeOf(claim, placement), candidates: all}, nil
}

// candidatesFor includes the offerings that are unavailable.
func candidatesFor(b *blueprint, types []offering.InstanceType, claim *karpv1.NodeClaim) []candidate {
	ofType, ofOffering := splitRequirements(claim.Spec.Requirements, claim.Labels)
	var all []candidate
	for i := range types {
		t := &types[i]
		if !requirement.Matches(ofType, t.Labels) || !holds(t.Allocatable, claim.Spec.Resources.Requests) {
			continue
		}
		for j := range t.Offerings {
			if o := &t.Offerings[j]; offeringMatches(ofOffering, o) {
				all = append(all, candidate{o, &b.models[i]})
			}
		}
	}
	return all
}

var offeringLabels = []string{
	corev1.LabelTopologyZone, karpv1.LabelCapacityType, awsv1.LabelZoneID, awsv1.LabelInstanceTenancy,
	awsv1.LabelCapacityReservationID, awsv1.LabelCapacityReservationType, awsv1.LabelCapacityReservationInterruptible,
	awsv1.LabelPlacementGroupID, awsv1.LabelPlacementGroupPartition,
}

// splitRequirements leaves out those on labels that the claim gives its node itself.
// A label that the launch decides is a requirement too.
func splitRequirements(requirements []karpv1.Requirement, labels map[string]string) (ofType, ofOffering []karpv1.Requirement) {
	all := slices.Clone(requirements)
	for key, value := range labels {
		all = append(all, requires(key, value))
	}
	for _, r := range all {
		switch r.Key = karpv1.CanonicalLabel(r.Key); {
		case slices.Contains(offeringLabels, r.Key):
			ofOffering = append(ofOffering, r)
		case karpv1.IsWellKnownLabel(r.Key) && r.Key != karpv1.LabelNodePool:
			ofType = append(ofType, r)
		}
	}
	return ofType, ofOffering
}

func requires(key string, values ...string) karpv1.Requirement {
	return karpv1.Requirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}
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

func holds(allocatable, requests corev1.ResourceList) bool {
	for name, request := range requests {
		if request.Cmp(allocatable[name]) > 0 {
			return false
		}
	}
	return true
}

// listed returns the values of the claim's shortest list for a label.
func listed(claim *karpv1.NodeClaim, key string) (values []string) {
	for _, r := range claim.Spec.Requirements {
		if karpv1.CanonicalLabel(r.Key) == key && r.Operator == corev1.NodeSelectorOpIn && (values == nil || len(r.Values) < len(values)) {
			values = r.Values
		}
	}
	return values
}

// sensible drops metal, accelerators and spot that is dearer than on-demand, unless nothing
// else is left or the claim asks for variety.
func sensible(all []candidate, claim *karpv1.NodeClaim) []candidate {
	if slices.ContainsFunc(claim.Spec.Requirements, func(r karpv1.Requirement) bool { return r.MinValues != nil }) {
		return all
	}
	exotic := func(c candidate) bool { return c.model.exotic() && c.CapacityType != offering.Reserved }
	if plain := slices.DeleteFunc(slices.Clone(all), exotic); len(plain) > 0 {
		all = plain
	}
	onDemand := math.Inf(1)
	for _, c := range all {
		if c.CapacityType == offering.OnDemand {
			onDemand = min(onDemand, c.Price)
		}
	}
	return slices.DeleteFunc(all, func(c candidate) bool { return c.CapacityType == offering.Spot && c.Price > onDemand })
}

// placementFor prefers reserved to spot to on-demand, then shared tenancy, then the
// cheapest. The claim's name spreads launches over partitions.
func placementFor(all []candidate, name string) account.Placement {
	order := []offering.CapacityType{offering.Reserved, offering.Spot, offering.OnDemand}
	best := slices.MinFunc(all, func(x, y candidate) int {
		if by := slices.Index(order, x.CapacityType) - slices.Index(order, y.CapacityType); by != 0 || x.dedicated() == y.dedicated() {
			return cmp.Or(by, cmp.Compare(x.Price, y.Price))
		}
		if x.dedicated() {
			return 1
		}
		return -1
	})
	placement := placementOf(best.Offering)
	var partitions []int32
	for _, c := range all {
		other := placementOf(c.Offering)
		if placement.Partition = other.Partition; other == placement && c.model == best.model && c.Zone == best.Zone {
			partitions = append(partitions, other.Partition)
		}
	}
	placement.Partition = partitions[crc32.ChecksumIEEE([]byte(name))%uint32(len(partitions))]
	return placement
}

// rank keeps each type's candidates together. Where no order is given, the cheapest come first.
func rank(all []candidate, typeOrder, zoneOrder []string) {
	worth := map[*model]float64{}
	for _, c := range all {
		if least, seen := worth[c.model]; typeOrder != nil && !seen {
			worth[c.model] = float64(slices.Index(typeOrder, c.model.Name))
		} else if typeOrder == nil && (!seen || c.Price < least) {
			worth[c.model] = c.Price
		}
	}
	slices.SortFunc(all, func(x, y candidate) int {
		if x.model != y.model {
			return cmp.Or(cmp.Compare(worth[x.model], worth[y.model]), strings.Compare(x.model.Name, y.model.Name))
		}
		return cmp.Or(slices.Index(zoneOrder, x.Zone)-slices.Index(zoneOrder, y.Zone), cmp.Compare(x.Price, y.Price), strings.Compare(x.Zone, y.Zone))
	})
}

// overlaid reports whether EC2's own prices could lead it to another candidate than ours do.
func (c choice) overlaid() bool {
	return slices.ContainsFunc(c.candidates, func(each candidate) bool { return each.PriceOverlay != "" })
}

// priorities ranks a fleet's pools from 0, the cheapest. Of equal prices the preferred comes first.
func (c choice) priorities(pools []account.Pool) []int {
	byPrice, ranks := slices.Clone(c.candidates), map[account.Pool]int{}
	slices.SortStableFunc(byPrice, func(x, y candidate) int { return cmp.Compare(x.Price, y.Price) })
	for rank, each := range byPrice {
		ranks[account.Pool{InstanceType: each.model.Name, Zone: each.Zone}] = rank
	}
	return convert(pools, func(pool account.Pool) int { return ranks[pool] })
}

// key is equal for choices that can share a fleet.
func (c choice) key() string {
	var key strings.Builder
	fmt.Fprintf(&key, "%p %v %t %s %s", c.blueprint, c.shape.Placement, c.shape.efa, toJSON(c.shape.labels), toJSON(c.shape.taints))
	for _, candidate := range c.candidates {
		key.WriteString(" " + candidate.model.Name + "/" + candidate.Zone)
		if candidate.PriceOverlay != "" {
			fmt.Fprint(&key, "@", candidate.Price)
		}
	}
	return digest(key.String())
}
