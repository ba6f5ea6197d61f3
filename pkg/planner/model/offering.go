package model

import (
	"cmp"
	"encoding/binary"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// Offering is one way to get a node: an instance type in a zone and capacity type, through one template.
type Offering struct {
	Template     *Template
	InstanceType *InstanceType
	*offering.Offering
	// LabelsIndex is the position of its labels in Catalog.OfferingLabels.
	LabelsIndex int
	// Position is its index into Template.Offerings.
	Position int32
	// Room is what the template's DaemonSets leave for other pods.
	Room pack.Vector
}

// Label returns the value of a label on the node that the offering launches.
func (o *Offering) Label(key string) (string, bool) {
	if key == corev1.LabelInstanceTypeStable {
		return o.InstanceType.Name, true
	}
	if value, ok := o.Template.Pool.Catalog.OfferingLabels[o.LabelsIndex][key]; ok {
		return value, true
	}
	if value, ok := o.InstanceType.Label(key); ok {
		return value, true
	}
	value, ok := o.Template.Labels[key]
	return value, ok
}

// Discouraged reports whether the offering is metal, in a failing zone, or in a subnet so full that pods
// which the scheduler adds later would get no address.
func (o *Offering) Discouraged() bool {
	const enoughAddresses = 64
	return o.InstanceType.Metal || o.ZoneFailing || o.Addresses != nil && int64(o.Addresses.Left) < min(o.Room[0], enoughAddresses)
}

// CompareOfferings orders offerings by price, and those of equal price in a fixed way.
func CompareOfferings(a, b *Offering) int {
	if a.Price != b.Price {
		return cmp.Compare(a.Price, b.Price)
	}
	if a.InstanceType != b.InstanceType {
		return a.InstanceType.Index - b.InstanceType.Index
	}
	return cmp.Or(cmp.Compare(a.Zone, b.Zone), a.Template.ID-b.Template.ID, a.LabelsIndex-b.LabelsIndex)
}

// Tier ranks offerings by the user's wishes. A pod goes in the best tier that holds it, and price
// decides only within a tier.
type Tier struct {
	// Weight is the pool's.
	Weight int
	// LastResort is set for discouraged offerings, and for accelerators that the pod does not request.
	LastResort   bool
	CapacityType offering.CapacityType
}

// Compare is negative if t is the better tier.
func (t Tier) Compare(other Tier) int {
	switch {
	case t.Weight != other.Weight:
		return cmp.Compare(other.Weight, t.Weight)
	case t.LastResort != other.LastResort:
		return compare.Bools(t.LastResort, other.LastResort)
	case t.CapacityType == other.CapacityType:
		return 0
	}
	return slices.Index(capacityOrder, t.CapacityType) - slices.Index(capacityOrder, other.CapacityType)
}

var capacityOrder = []offering.CapacityType{offering.Reserved, offering.Spot, offering.OnDemand}

// SetID is the ID of a template, and the index of one of its OfferingSets.
type SetID struct{ Template, Index int }

// OfferingSet is those available offerings of a template that are in the same tier for any pod.
type OfferingSet struct {
	Template *Template
	// ID is, for a copy, that of the original.
	ID           SetID
	CapacityType offering.CapacityType
	Discouraged  bool
	Accelerators []corev1.ResourceName
	// Offerings are in no particular order. See ByPrice.
	Offerings []*Offering
	// Largest are the rooms that no other exceeds, among the offerings that the budgets allow.
	Largest []pack.Vector
	// Draws is set if any of the offerings draws on a budget.
	Draws bool

	sorted bool
}

// CopyFor returns the same set for a template that has copies of all of this one's offerings.
func (s *OfferingSet) CopyFor(t *Template) OfferingSet {
	byPrice := s.ByPrice()
	copied := *s
	copied.Template, copied.Offerings = t, make([]*Offering, len(byPrice))
	for i, o := range byPrice {
		copied.Offerings[i] = &t.Offerings[o.Position]
	}
	return copied
}

// appendKey appends bytes that are equal for a set and its copies.
func (s *OfferingSet) appendKey(key []byte) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(key, uint64(s.ID.Template)), uint64(s.ID.Index))
}

// TierFor returns the set's tier for a pod of this size. Reserved capacity is paid for already, so it is
// never a last resort.
func (s *OfferingSet) TierFor(size pack.Vector, dims Dimensions) Tier {
	unwanted := len(s.Accelerators) > 0 && !slices.ContainsFunc(s.Accelerators, func(name corev1.ResourceName) bool {
		r := slices.Index(dims, name)
		return r >= 0 && size[r] > 0
	})
	return Tier{s.Template.Pool.Weight, (s.Discouraged || unwanted) && s.CapacityType != offering.Reserved, s.CapacityType}
}

// Holds reports whether some offering that the budgets allow has room for this size.
func (s *OfferingSet) Holds(size pack.Vector) bool {
	return anyHolds(s.Largest, size)
}

// ByPrice returns the offerings, the cheapest first. It sorts them on first use, since most sets are never needed.
func (s *OfferingSet) ByPrice() []*Offering {
	if !s.sorted {
		slices.SortFunc(s.Offerings, CompareOfferings)
		s.sorted = true
	}
	return s.Offerings
}

// CanLaunch reports whether some available offering of the templates holds the load.
func (p *Problem) CanLaunch(templates bitset.Set, load pack.Vector) bool {
	for id := range templates.All() {
		sets := p.Templates[id].OfferingSets
		for i := range sets {
			if sets[i].Holds(load) {
				return true
			}
		}
	}
	return false
}

// Alternatives returns, the cheapest first, the offerings that one NodeClaim could list beside the planned
// one: those of the allowed templates that have the tier's capacity type and, for this load, no worse a
// tier. They need not hold the load. The result includes the planned offering, and must not be modified.
func (p *Problem) Alternatives(planned *Offering, tier Tier, allowed bitset.Set, load pack.Vector) []*Offering {
	sets, key := make([]*OfferingSet, 0, 8), make([]byte, 0, 32)
	for id := range allowed.All() {
		template := p.Templates[id]
		if !template.SharesClaimWith(planned.Template) {
			continue
		}
		for i := range template.OfferingSets {
			set := &template.OfferingSets[i]
			if set.CapacityType == tier.CapacityType && set.TierFor(load, p.Dimensions).Compare(tier) <= 0 {
				sets, key = append(sets, set), binary.AppendUvarint(binary.AppendUvarint(key, uint64(id)), uint64(i))
			}
		}
	}
	offerings, known := p.alternatives[string(key)]
	if !known {
		if offerings = ByPrice(sets); p.alternatives == nil {
			p.alternatives = map[string][]*Offering{}
		}
		p.alternatives[string(key)] = offerings
	}
	return offerings
}

// ByPrice returns the offerings of all the sets, the cheapest first. The result must not be modified.
func ByPrice(sets []*OfferingSet) []*Offering {
	switch len(sets) {
	case 0:
		return nil
	case 1:
		return sets[0].ByPrice()
	}
	a, b := ByPrice(sets[:len(sets)/2]), ByPrice(sets[len(sets)/2:])
	merged := make([]*Offering, 0, len(a)+len(b))
	for len(a) > 0 && len(b) > 0 {
		if CompareOfferings(a[0], b[0]) <= 0 {
			merged, a = append(merged, a[0]), a[1:]
		} else {
			merged, b = append(merged, b[0]), b[1:]
		}
	}
	return append(append(merged, a...), b...)
}
