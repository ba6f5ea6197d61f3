package model

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// minSpotTypes is how many instance types should hold a spot node's pods, so that Fleet can avoid the
// ones that are about to be reclaimed.
const minSpotTypes = 15

// MinValues asks that the offerings which a NodeClaim allows have at least Count values of a label.
type MinValues struct {
	Key   string
	Count int
}

// Examples returns the first offerings that hold the load and differ in the label, up to Count of them.
// If it returns fewer, the offerings do not meet m.
func (m MinValues) Examples(offerings []*Offering, load pack.Vector) []*Offering {
	var found []*Offering
	var values []string
	for _, o := range offerings {
		if len(found) == m.Count {
			break
		}
		if o.Room.Holds(load) {
			if value, ok := o.Label(m.Key); ok && !slices.Contains(values, value) {
				found, values = append(found, o), append(values, value)
			}
		}
	}
	return found
}

// Flexibility is how much choice a new node is sized to leave Fleet.
type Flexibility int

// The levels of flexibility, from the most to the least. Pods that cannot be packed at one level are
// tried at the next.
const (
	// FullFlexibility meets the pool's minValues, and on spot also has minSpotTypes instance types.
	FullFlexibility Flexibility = iota
	// MinValuesOnly meets the pool's minValues.
	MinValuesOnly
	// NoFlexibility may leave Fleet a single offering.
	NoFlexibility
)

// MinValues returns what the level asks of a node of this pool and capacity type. Do not modify it.
func (f Flexibility) MinValues(p *Pool, capacityType offering.CapacityType) []MinValues {
	switch {
	case f == NoFlexibility || capacityType == offering.Reserved:
		return nil
	case f == FullFlexibility && capacityType == offering.Spot:
		return append([]MinValues{{corev1.LabelInstanceTypeStable, minSpotTypes}}, p.MinValues...)
	}
	return p.MinValues
}
