package launch

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/catalog"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/digest"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/nodeclass"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
)

// maxTypes keeps a fleet's request to a size that EC2 is known to take.
const maxTypes = 60

// candidate is an offering that would do for a claim.
type candidate struct {
	*offering.Offering
	instanceType *nodeclass.InstanceType
}

// choice is what one fleet may launch for a claim. Claims with equal choices can share the fleet.
type choice struct {
	class *nodeclass.Resolved
	node  nodeSettings
	// candidates all have the placement of the node, and are in order of preference.
	candidates []candidate
}

// choose picks among a class's instance types, which must be in the order of class.InstanceTypes.
// It returns a *cloud.CapacityError if nothing that would do is available, or if the claim had better be planned again.
func choose(class *nodeclass.Resolved, types []offering.InstanceType, claim *karpv1.NodeClaim) (choice, error) {
	all := candidatesFor(class, types, claim)
	if len(all) == 0 {
		return choice{}, &cloud.CapacityError{Reason: "NoMatchingOffering",
			Message: "no instance type of class " + class.Object.Name + " meets the claim's requirements and requests"}
	}
	// The planner lists a claim's types and zones in order of preference.
	typeOrder, zoneOrder := allowedValues(claim, corev1.LabelInstanceTypeStable), allowedValues(claim, corev1.LabelTopologyZone)
	first, planned, onDemand := all[0], plannedAmong(all, typeOrder, zoneOrder), lowestOnDemandPrice(all, types)
	all = slices.DeleteFunc(all, func(c candidate) bool { return c.Unavailable != "" || c.Stock != nil && c.Stock.Left <= 0 })
	if len(all) == 0 {
		return choice{}, &cloud.CapacityError{Reason: "OfferingsUnavailable", Message: fmt.Sprintf("nothing that the claim allows can be had; %s %s in %s: %s",
			first.CapacityType, first.instanceType.Name, first.Zone, cmp.Or(first.Unavailable, "none is left"))}
	}
	if len(typeOrder) == 0 || len(typeOrder) > maxTypes {
		// This claim was not planned by us, so it may allow anything and its order means nothing.
		all, typeOrder, planned = withoutPoorValue(all, claim), nil, nil
		onDemand = lowestOnDemandPrice(all, types)
	}
	if !hasMinValues(claim) {
		var onlyDear bool
		// A new plan weighs this spot against on-demand. If it picks the spot, that is the planned offering and is launched.
		if all, onlyDear = withoutDearSpot(all, onDemand); onlyDear && planned != nil && planned.Price <= onDemand {
			return choice{}, &cloud.CapacityError{Reason: "OfferingsUnavailable",
				Message: fmt.Sprintf("the spot that is left for the claim costs more than the $%.4f an hour of an on-demand node", onDemand)}
		}
	}
	placement := bestPlacement(all, claim.Name)
	all = slices.DeleteFunc(all, func(c candidate) bool { return catalog.PlacementOf(c.Offering) != placement })
	sortByPreference(all, typeOrder, zoneOrder)
	if class.PlacementGroup.Strategy == api.PlacementCluster {
		zone := all[0].Zone
		all = slices.DeleteFunc(all, func(c candidate) bool { return c.Zone != zone })
	}
	return choice{class: class, node: nodeSettingsOf(claim, placement), candidates: firstTypes(all, maxTypes)}, nil
}

// candidatesFor returns the offerings that meet a claim's requirements and requests, available or not.
func candidatesFor(class *nodeclass.Resolved, types []offering.InstanceType, claim *karpv1.NodeClaim) []candidate {
	ofType, ofOffering := splitRequirements(claim.Spec.Requirements, claim.Labels)
	var all []candidate
	for i := range types {
		t := &types[i]
		if !requirement.Matches(ofType, t.Labels) || !fits(claim.Spec.Resources.Requests, t.Allocatable) {
			continue
		}
		for j := range t.Offerings {
			if o := &t.Offerings[j]; offeringMatches(ofOffering, o) {
				all = append(all, candidate{o, &class.InstanceTypes[i]})
			}
		}
	}
	return all
}

// withoutPoorValue drops bare metal, accelerators, and spot that costs more than on-demand, unless nothing
// else is left or the claim has minValues.
func withoutPoorValue(all []candidate, claim *karpv1.NodeClaim) []candidate {
	if hasMinValues(claim) {
		return all
	}
	specialized := func(c candidate) bool { return c.instanceType.Specialized() && c.CapacityType != offering.Reserved }
	if ordinary := slices.DeleteFunc(slices.Clone(all), specialized); len(ordinary) > 0 {
		all = ordinary
	}
	onDemand := math.Inf(1)
	for _, c := range all {
		if c.CapacityType == offering.OnDemand {
			onDemand = min(onDemand, c.Price)
		}
	}
	return slices.DeleteFunc(all, func(c candidate) bool { return c.CapacityType == offering.Spot && c.Price > onDemand })
}

func hasMinValues(claim *karpv1.NodeClaim) bool {
	return slices.ContainsFunc(claim.Spec.Requirements, func(r karpv1.Requirement) bool { return r.MinValues != nil })
}

// lowestOnDemandPrice is the least that any of the candidates' types costs on demand.
func lowestOnDemandPrice(all []candidate, types []offering.InstanceType) float64 {
	names, lowest := sets.New[string](), math.Inf(1)
	for _, c := range all {
		names.Insert(c.instanceType.Name)
	}
	for i := range types {
		if !names.Has(types[i].Name) {
			continue
		}
		for _, o := range types[i].Offerings {
			if o.CapacityType == offering.OnDemand {
				lowest = min(lowest, o.Price)
			}
		}
	}
	return lowest
}

// withoutDearSpot drops the spot candidates that cost more than onDemand, or if that is all of them, all but the
// cheapest. EC2 goes by the depth of a pool before its price, so it may buy any that it is offered.
func withoutDearSpot(all []candidate, onDemand float64) (kept []candidate, onlyDear bool) {
	if kept = slices.DeleteFunc(slices.Clone(all), func(c candidate) bool { return c.CapacityType == offering.Spot && c.Price > onDemand }); len(kept) > 0 {
		return kept, false
	}
	cheapest := slices.MinFunc(all, func(x, y candidate) int { return cmp.Compare(x.Price, y.Price) }).Price
	return slices.DeleteFunc(all, func(c candidate) bool { return c.Price > cheapest }), true
}

// plannedAmong returns the offering that a claim was planned as, or nil if it does not list its types and zones.
func plannedAmong(all []candidate, typeOrder, zoneOrder []string) *offering.Offering {
	for _, c := range all {
		if slices.Index(typeOrder, c.instanceType.Name) == 0 && slices.Index(zoneOrder, c.Zone) == 0 {
			return c.Offering
		}
	}
	return nil
}

// bestPlacement picks the one placement that a fleet can have. It prefers reserved to spot to on-demand,
// then shared tenancy, then the cheapest. A hash of the claim's name spreads launches over partitions.
func bestPlacement(all []candidate, claimName string) api.Placement {
	order := []offering.CapacityType{offering.Reserved, offering.Spot, offering.OnDemand}
	tenancyRank := func(c candidate) int {
		if catalog.IsDedicated(c.Offering) {
			return 1
		}
		return 0
	}
	best := slices.MinFunc(all, func(x, y candidate) int {
		return cmp.Or(slices.Index(order, x.CapacityType)-slices.Index(order, y.CapacityType), tenancyRank(x)-tenancyRank(y), cmp.Compare(x.Price, y.Price))
	})
	placement := catalog.PlacementOf(best.Offering)
	var partitions []int32
	for _, c := range all {
		other := catalog.PlacementOf(c.Offering)
		placement.Partition = other.Partition
		if other == placement && c.instanceType == best.instanceType && c.Zone == best.Zone {
			partitions = append(partitions, other.Partition)
		}
	}
	placement.Partition = partitions[crc32.ChecksumIEEE([]byte(claimName))%uint32(len(partitions))]
	return placement
}

// sortByPreference sorts by type, and within a type by zone. Where no order is given, the cheapest come first.
func sortByPreference(all []candidate, typeOrder, zoneOrder []string) {
	// A type's rank is its position in the order, or else its lowest price.
	rank := map[*nodeclass.InstanceType]float64{}
	for _, c := range all {
		if lowest, seen := rank[c.instanceType]; typeOrder != nil && !seen {
			rank[c.instanceType] = float64(slices.Index(typeOrder, c.instanceType.Name))
		} else if typeOrder == nil && (!seen || c.Price < lowest) {
			rank[c.instanceType] = c.Price
		}
	}
	slices.SortFunc(all, func(x, y candidate) int {
		if x.instanceType != y.instanceType {
			return cmp.Or(cmp.Compare(rank[x.instanceType], rank[y.instanceType]), strings.Compare(x.instanceType.Name, y.instanceType.Name))
		}
		return cmp.Or(slices.Index(zoneOrder, x.Zone)-slices.Index(zoneOrder, y.Zone), cmp.Compare(x.Price, y.Price), strings.Compare(x.Zone, y.Zone))
	})
}

// firstTypes keeps the candidates of the first so many instance types. They must be sorted by type.
func firstTypes(sorted []candidate, limit int) []candidate {
	types := 0
	for i, c := range sorted {
		if i == 0 || c.instanceType != sorted[i-1].instanceType {
			types++
		}
		if types > limit {
			return sorted[:i]
		}
	}
	return sorted
}

// hasPriceOverlay reports whether EC2, going by its own prices, could pick another candidate than ours would.
func (c choice) hasPriceOverlay() bool {
	return slices.ContainsFunc(c.candidates, func(each candidate) bool { return each.PriceOverlay != "" })
}

// priorities ranks a fleet's capacity pools from 0, the cheapest. Of equal prices the preferred comes first.
func (c choice) priorities(pools []api.CapacityPool) []int {
	byPrice, ranks := slices.Clone(c.candidates), map[api.CapacityPool]int{}
	slices.SortStableFunc(byPrice, func(x, y candidate) int { return cmp.Compare(x.Price, y.Price) })
	for rank, each := range byPrice {
		ranks[api.CapacityPool{InstanceType: each.instanceType.Name, Zone: each.Zone}] = rank
	}
	priorities := make([]int, len(pools))
	for i, pool := range pools {
		priorities[i] = ranks[pool]
	}
	return priorities
}

// key is equal for choices that can share a fleet.
func (c choice) key() string {
	var key strings.Builder
	fmt.Fprintf(&key, "%p %v %t %s %s", c.class, c.node.Placement, c.node.efa, digest.JSON(c.node.labels), digest.JSON(c.node.taints))
	for _, each := range c.candidates {
		key.WriteString(" " + each.instanceType.Name + "/" + each.Zone)
		if each.PriceOverlay != "" {
			fmt.Fprint(&key, "@", each.Price)
		}
	}
	return digest.Of(key.String())
}
