package consolidate

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// minSpotTypes is how many cheaper instance types the replacement of a single spot node must be able to choose from.
// Fleet is offered only the cheapest so many, so whichever it launches has too few below it to be replaced in turn.
const minSpotTypes = 15

func spotToSpotDisabled() *Blocked {
	return because(SpotToSpotDisabled, "its pods would need another spot node, and the feature gate SpotToSpotConsolidation is off")
}

// narrowFleetChoices takes from the replacements every instance type and zone with which the move would save less than
// its minimum. It says why the sources stay if too few choices are left.
func (c *clusterState) narrowFleetChoices(sources []*node, replacements []planner.Node) *Blocked {
	price, plannedPrice := totalPrice(sources), (&planner.Plan{Nodes: replacements}).HourlyCost()
	maxTotal := (price - totalMinSaving(sources)) / replacementWeight(sources)
	fromSpot := !slices.ContainsFunc(sources, func(n *node) bool { return !n.spot })
	for i := range replacements {
		planned := &replacements[i]
		spotToSpot := fromSpot && planned.Offering.CapacityType == offering.Spot
		if spotToSpot && !c.SpotToSpot {
			return spotToSpotDisabled().withPrices(price, plannedPrice)
		}
		// Each replacement gets a part of what all may cost, in proportion to its planned price.
		maxPrice := max(planned.Offering.Price*maxTotal/plannedPrice, planned.Offering.Price) + priceEpsilon
		types := c.limitPrice(planned, maxPrice)
		if spotToSpot && len(sources) == 1 {
			if len(types) < minSpotTypes {
				return because(TooFewTypes, "a spot node is replaced only if %d cheaper types hold its pods, and %d do", minSpotTypes, len(types)).
					withPrices(price, plannedPrice)
			}
			kept := minSpotTypes
			for kept < len(types) && unmetMinValues(planned, types[:kept]) != "" {
				kept++
			}
			types = types[:kept]
		}
		if key := unmetMinValues(planned, types); key != "" {
			return because(TooFewTypes, "too few of the types that hold its pods are cheaper to meet the minValues of NodePool %s for %s", planned.Pool.Name, key).
				withPrices(price, plannedPrice)
		}
		setChoices(planned, types)
	}
	return nil
}

// limitPrice drops the node's zones in which its planned type costs more than maxPrice. It returns those of its types
// that cost no more in any zone that is left.
func (c *clusterState) limitPrice(planned *planner.Node, maxPrice float64) []*offering.InstanceType {
	tooExpensive := func(t *offering.InstanceType, zone string) bool {
		return slices.ContainsFunc(t.Offerings, func(o offering.Offering) bool {
			return o.Zone == zone && o.CapacityType == planned.Offering.CapacityType && o.Price > maxPrice
		})
	}
	planned.Zones = slices.DeleteFunc(slices.Clone(planned.Zones), func(zone string) bool {
		return zone != planned.Offering.Zone && tooExpensive(planned.InstanceType, zone)
	})
	types := []*offering.InstanceType{planned.InstanceType}
	for _, name := range planned.InstanceTypes[1:] {
		t := c.pools[planned.Pool.Name].types[name]
		if !slices.ContainsFunc(planned.Zones, func(zone string) bool { return tooExpensive(t, zone) }) {
			types = append(types, t)
		}
	}
	return types
}

// unmetMinValues returns a key of which the types and the node's zones have fewer values than its minValues, or "".
func unmetMinValues(planned *planner.Node, types []*offering.InstanceType) string {
	for _, r := range planned.Requirements {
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
			values.Insert(planned.Zones...)
		}
		if len(values) > 0 && len(values) < *r.MinValues {
			return r.Key
		}
	}
	return ""
}

// setChoices gives the node these instance types, and writes them and its zones into its requirements.
func setChoices(planned *planner.Node, types []*offering.InstanceType) {
	planned.InstanceTypes, planned.Requirements = nil, slices.Clone(planned.Requirements)
	for _, t := range types {
		planned.InstanceTypes = append(planned.InstanceTypes, t.Name)
	}
	for i := range planned.Requirements {
		switch r := &planned.Requirements[i]; r.Key {
		case corev1.LabelInstanceTypeStable:
			r.Values = planned.InstanceTypes
		case corev1.LabelTopologyZone:
			r.Values = planned.Zones
		}
	}
}
