// Package offering describes what can be bought: instance types, where, and at what price.
package offering

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// CapacityType is how an instance is paid for.
type CapacityType string

// The capacity types, in the order in which they are used.
const (
	Reserved CapacityType = "reserved"
	Spot     CapacityType = "spot"
	OnDemand CapacityType = "on-demand"
)

// InstanceType is a kind of machine, sized for one node class. Values are shared: never modify one.
type InstanceType struct {
	Name string `json:"name"`
	// Labels are those that every node of this type carries, wherever it runs.
	Labels      map[string]string   `json:"labels"`
	Capacity    corev1.ResourceList `json:"capacity"`
	Allocatable corev1.ResourceList `json:"allocatable"`
	// VolumeLimits is how many volumes of each CSI driver a node can attach.
	VolumeLimits map[string]int32 `json:"volumeLimits,omitempty"`
	Offerings    []Offering       `json:"offerings"`

	// CapacityOverlays names the NodeOverlays that have set some of Capacity.
	CapacityOverlays []string `json:"-"`
}

// Offering is one way to buy an instance type.
type Offering struct {
	Zone         string       `json:"zone"`
	CapacityType CapacityType `json:"capacityType"`
	// Price is in dollars an hour.
	Price float64 `json:"price"`
	// Labels are those that depend on the offering, other than zone and capacity type:
	// the zone's ID, say, or a reservation's.
	Labels map[string]string `json:"labels,omitempty"`

	// PriceOverlay names the NodeOverlay that has set Price, if one has. ListPrice is then the cloud's own.
	PriceOverlay string  `json:"-"`
	ListPrice    float64 `json:"-"`
	// Unavailable says why nothing can be launched just now. The zone still counts for topology spread.
	Unavailable string `json:"-"`
	// ZoneFailing says that the pool's nodes have lately failed to start in the zone, so that others are preferred.
	ZoneFailing bool `json:"-"`
	// Stock, if set, bounds the number of nodes that are planned as this offering. For a reservation it counts the free
	// instances. Any other offering has one only after a shortage, until a launch has probed whether that is over. A probe
	// uses nothing up, so any number of claims may list such an offering as a fallback, and it counts for minValues.
	Stock *Stock `json:"-"`
	// Addresses, if set, bounds the pod addresses in the zone. A node takes one, and so does each
	// of its pods that is not on the host's network.
	Addresses *Stock `json:"-"`
}

// Listed returns the price before any overlay.
func (o Offering) Listed() float64 { return cmp.Or(o.ListPrice, o.Price) }

// Overlays names, sorted, the NodeOverlays that bear on one of the type's offerings.
func (t *InstanceType) Overlays(o Offering) []string {
	names := slices.Clone(t.CapacityOverlays)
	if o.PriceOverlay != "" && !slices.Contains(names, o.PriceOverlay) {
		names = append(names, o.PriceOverlay)
	}
	slices.Sort(names)
	return names
}

// Sold returns the first of the type's offerings in a zone and of a capacity type. A nil type has none.
func (t *InstanceType) Sold(zone string, capacityType CapacityType) (Offering, bool) {
	if t != nil {
		for _, o := range t.Offerings {
			if o.Zone == zone && o.CapacityType == capacityType {
				return o, true
			}
		}
	}
	return Offering{}, false
}

// SoldAs is Sold for the labels of a node or a claim.
func (t *InstanceType) SoldAs(labels map[string]string) (Offering, bool) {
	return t.Sold(labels[corev1.LabelTopologyZone], CapacityType(labels[karpv1.LabelCapacityType]))
}

// Find returns the named type from a list that is sorted by name, or nil.
func Find(types []InstanceType, name string) *InstanceType {
	if i, found := slices.BinarySearchFunc(types, name, func(t InstanceType, name string) int { return cmp.Compare(t.Name, name) }); found {
		return &types[i]
	}
	return nil
}

// SameRange reports whether two lists have the same types and offerings, whatever their prices, sizes and supply.
func SameRange(a, b []InstanceType) bool {
	return slices.EqualFunc(a, b, func(x, y InstanceType) bool {
		return x.Name == y.Name && maps.Equal(x.Labels, y.Labels) && slices.EqualFunc(x.Offerings, y.Offerings, func(p, q Offering) bool {
			return p.Zone == q.Zone && p.CapacityType == q.CapacityType && maps.Equal(p.Labels, q.Labels)
		})
	})
}

// Stock is a supply that offerings draw on. Stocks of equal name are the same supply.
type Stock struct {
	Name string
	Left int
}
