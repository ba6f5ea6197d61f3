package consolidate

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// spotTypes is how many cheaper types a lone spot node's replacement must choose from. It is offered
// only the cheapest so many, so whichever Fleet launches has too few below it to be replaced in turn.
const spotTypes = 15

func spotToSpotDisabled() *Blocked {
	return because(SpotToSpotDisabled, "its pods would need another spot node, and the feature gate SpotToSpotConsolidation is off")
}

// narrow takes from the new nodes every choice with which Fleet could undo the saving.
func (r *reading) narrow(sources []*node, purchases []planner.Node) *Blocked {
	price, toll := sums(sources)
	planned := (&planner.Plan{Nodes: purchases}).HourlyCost()
	fromSpot := !slices.ContainsFunc(sources, func(n *node) bool { return !n.spot })
	for i := range purchases {
		purchase := &purchases[i]
		spotToSpot := fromSpot && purchase.Offering.CapacityType == offering.Spot
		if spotToSpot && !r.SpotToSpot {
			return spotToSpotDisabled().comparing(price, planned)
		}
		types := r.within(purchase, max(purchase.Offering.Price*(price-toll)/planned, purchase.Offering.Price)+priceNoise)
		if spotToSpot && len(sources) == 1 {
			if len(types) < spotTypes {
				return because(TooFewTypes, "a spot node is replaced only if %d cheaper types hold its pods, and %d do", spotTypes, len(types)).comparing(price, planned)
			}
			kept := spotTypes
			for kept < len(types) && shortOf(purchase, types[:kept]) != "" {
				kept++
			}
			types = types[:kept]
		}
		if key := shortOf(purchase, types); key != "" {
			return because(TooFewTypes, "too few of the types that hold its pods are cheaper to meet the minValues of NodePool %s for %s", purchase.Pool.Name, key).comparing(price, planned)
		}
		offer(purchase, types)
	}
	return nil
}

// within drops the zones in which the planned type costs more than the ceiling, and returns the
// types that cost no more in any of the others.
func (r *reading) within(purchase *planner.Node, ceiling float64) []*offering.InstanceType {
	dearIn := func(t *offering.InstanceType, zone string) bool {
		return slices.ContainsFunc(t.Offerings, func(o offering.Offering) bool {
			return o.Zone == zone && o.CapacityType == purchase.Offering.CapacityType && o.Price > ceiling
		})
	}
	purchase.Zones = slices.DeleteFunc(slices.Clone(purchase.Zones), func(zone string) bool {
		return zone != purchase.Offering.Zone && dearIn(purchase.InstanceType, zone)
	})
	types := []*offering.InstanceType{purchase.InstanceType}
	for _, name := range purchase.InstanceTypes[1:] {
		t := r.pools[purchase.Pool.Name].types[name]
		if !slices.ContainsFunc(purchase.Zones, func(zone string) bool { return dearIn(t, zone) }) {
			types = append(types, t)
		}
	}
	return types
}

// shortOf returns a key of which the types and the node's zones have fewer values than its minValues, or "".
func shortOf(purchase *planner.Node, types []*offering.InstanceType) string {
	for _, r := range purchase.Requirements {
		if r.MinValues == nil {
			continue
		}
		values := sets.New[string]()
		for _, t := range types {
			if value, ok := t.Labels[r.Key]; ok {
				values.Insert(value)
			} else if r.Key == corev1.LabelInstanceTypeStable {
				values.Insert(t.Name)
			}
		}
		if r.Key == corev1.LabelTopologyZone {
			values.Insert(purchase.Zones...)
		}
		if len(values) > 0 && len(values) < *r.MinValues {
			return r.Key
		}
	}
	return ""
}

func offer(purchase *planner.Node, types []*offering.InstanceType) {
	purchase.InstanceTypes, purchase.Requirements = nil, slices.Clone(purchase.Requirements)
	for _, t := range types {
		purchase.InstanceTypes = append(purchase.InstanceTypes, t.Name)
	}
	for i := range purchase.Requirements {
		switch r := &purchase.Requirements[i]; r.Key {
		case corev1.LabelInstanceTypeStable:
			r.Values = purchase.InstanceTypes
		case corev1.LabelTopologyZone:
			r.Values = purchase.Zones
		}
	}
}
