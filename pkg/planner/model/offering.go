package model

import (
	"cmp"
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
	// Room is what the template's DaemonSets leave for other pods.
	Room pack.Vector
}

// Label returns the value of a label on the node that the offering launches.
func (o *Offering) Label(key string) (string, bool) {
	if value, ok := o.Template.Pool.Catalog.OfferingLabels[o.LabelsIndex][key]; ok {
		return value, true
	}
	if value, ok := o.InstanceType.Label(key); ok {
		return value, true
	}
	value, ok := o.Template.Labels[key]
	return value, ok
}

// Discouraged reports whether the offering is metal, or in a subnet so full that pods which the
// scheduler adds later would get no address.
func (o *Offering) Discouraged() bool {
	const enoughAddresses = 64
	return o.InstanceType.Metal || o.Addresses != nil && int64(o.Addresses.Left) < min(o.Room[0], enoughAddresses)
}

// CompareOfferings orders offerings by price, and those of equal price in a fixed way.
func CompareOfferings(a, b *Offering) int {
	if a.Price != b.Price {
		return cmp.Compare(a.Price, b.Price)
	}
	if a.InstanceType != b.InstanceType {
		return cmp.Compare(a.InstanceType.Name, b.InstanceType.Name)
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
	order := []offering.CapacityType{offering.Reserved, offering.Spot, offering.OnDemand}
	return cmp.Or(cmp.Compare(other.Weight, t.Weight), compare.Bools(t.LastResort, other.LastResort),
		slices.Index(order, t.CapacityType)-slices.Index(order, other.CapacityType))
}

// OfferingSet is those available offerings of a template that are in the same tier for any pod.
type OfferingSet struct {
	Template     *Template
	CapacityType offering.CapacityType
	Discouraged  bool
	Accelerators []corev1.ResourceName
	// Offerings are in no particular order. See ByPrice.
	Offerings []*Offering
	// Largest are the rooms that no other exceeds, among the offerings that the budgets allow.
	Largest []pack.Vector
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
	return slices.ContainsFunc(s.Largest, func(room pack.Vector) bool { return room.Holds(size) })
}

// ByPrice returns the offerings, the cheapest first. It sorts them on first use, since most sets are never needed.
func (s *OfferingSet) ByPrice() []*Offering {
	if !slices.IsSortedFunc(s.Offerings, CompareOfferings) {
		slices.SortFunc(s.Offerings, CompareOfferings)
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
	templates := bitset.New(len(p.Templates))
	for _, t := range planned.Template.Pool.Templates {
		if allowed.Has(t.ID) && t.SharesClaimWith(planned.Template) {
			templates.Add(t.ID)
		}
	}
	var sets []*OfferingSet
	key := templates.AppendKey(nil)
	for id := range templates.All() {
		for i := range p.Templates[id].OfferingSets {
			set := &p.Templates[id].OfferingSets[i]
			if t := set.TierFor(load, p.Dimensions); t.CapacityType == tier.CapacityType && t.Compare(tier) <= 0 {
				sets, key = append(sets, set), append(key, byte(i))
			}
		}
		key = append(key, 0xff)
	}
	if cached := p.alternatives[string(key)]; cached != nil {
		return cached
	}
	var offerings []*Offering
	for _, set := range sets {
		offerings = append(offerings, set.ByPrice()...)
	}
	if len(sets) > 1 {
		slices.SortFunc(offerings, CompareOfferings)
	}
	if p.alternatives == nil {
		p.alternatives = map[string][]*Offering{}
	}
	p.alternatives[string(key)] = offerings
	return offerings
}
