package model

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

var acceleratorResources = []corev1.ResourceName{
	"nvidia.com/gpu", "amd.com/gpu", "habana.ai/gaudi", "aws.amazon.com/neuron", "aws.amazon.com/neuroncore",
}

// Catalog is the instance types of a node class, indexed once for all the pools that share them.
type Catalog struct {
	// InstanceTypes are in order of name.
	InstanceTypes []InstanceType
	// OfferingLabels are the distinct sets of labels that offerings add to those of their instance type:
	// a zone, a capacity type and so on. There are few, so requirements are checked once for each.
	OfferingLabels []map[string]string
	offeringLabels []labelsOfOffering
	// offeringKeys are the keys in any of OfferingLabels.
	offeringKeys map[string]bool
	// setByTypes caches, by key, whether any instance type has the label.
	setByTypes map[string]bool
}

// InstanceType is an instance type of a catalog.
type InstanceType struct {
	*offering.InstanceType
	// Index is its position in Catalog.InstanceTypes.
	Index int
	// LabelsOfOffering has, for each of the type's offerings, an index into Catalog.OfferingLabels.
	LabelsOfOffering []int

	// The fields below are set by Measure, which is called only for the types that some pool allows.

	// Room is what an empty node holds, before DaemonSets.
	Room pack.Vector
	// Signature is equal for types that no pod, volume or DaemonSet tells apart, except by size.
	Signature    int
	Metal        bool
	Accelerators []corev1.ResourceName
}

// NewCatalog indexes the instance types.
func NewCatalog(types []offering.InstanceType) *Catalog {
	c := &Catalog{InstanceTypes: make([]InstanceType, len(types)), offeringKeys: map[string]bool{}, setByTypes: map[string]bool{}}
	total := 0
	for i := range types {
		c.InstanceTypes[i].InstanceType, total = &types[i], total+len(types[i].Offerings)
	}
	indexes := make([]int, total)
	var previous []int
	for i := range c.InstanceTypes {
		it := &c.InstanceTypes[i]
		it.LabelsOfOffering, indexes = indexes[:len(it.Offerings)], indexes[len(it.Offerings):]
		for j := range it.Offerings {
			// Most types list their offerings in the same order.
			if j < len(previous) && c.offeringLabels[previous[j]].areThoseOf(&it.Offerings[j]) {
				it.LabelsOfOffering[j] = previous[j]
			} else {
				it.LabelsOfOffering[j] = c.indexOfLabels(&it.Offerings[j])
			}
		}
		previous = it.LabelsOfOffering
	}
	slices.SortFunc(c.InstanceTypes, func(a, b InstanceType) int { return strings.Compare(a.Name, b.Name) })
	for i := range c.InstanceTypes {
		c.InstanceTypes[i].Index = i
	}
	return c
}

// labelsOfOffering is one of OfferingLabels, with the two that every offering has taken out for speed.
type labelsOfOffering struct {
	zone         string
	capacityType offering.CapacityType
	all          map[string]string
}

func (l labelsOfOffering) areThoseOf(o *offering.Offering) bool {
	return l.zone == o.Zone && l.capacityType == o.CapacityType && addsExactly(o, l.all)
}

// indexOfLabels finds the offering's labels in OfferingLabels, or adds them.
func (c *Catalog) indexOfLabels(o *offering.Offering) int {
	if n := slices.IndexFunc(c.offeringLabels, func(l labelsOfOffering) bool { return l.areThoseOf(o) }); n >= 0 {
		return n
	}
	n := c.addOfferingLabels(o)
	c.offeringLabels = append(c.offeringLabels, labelsOfOffering{o.Zone, o.CapacityType, c.OfferingLabels[n]})
	return n
}

// addsExactly reports whether the labels, which have the offering's zone and capacity type, are the
// offering's in all else too.
func addsExactly(o *offering.Offering, labels map[string]string) bool {
	others := len(labels) - 2
	if len(o.Labels) == 0 {
		return others == 0
	}
	for key, value := range o.Labels {
		if labels[key] != value {
			return false
		}
		if key != corev1.LabelTopologyZone && key != karpv1.LabelCapacityType {
			others--
		}
	}
	return others == 0
}

func (c *Catalog) addOfferingLabels(o *offering.Offering) int {
	labels := map[string]string{corev1.LabelTopologyZone: o.Zone, karpv1.LabelCapacityType: string(o.CapacityType)}
	maps.Copy(labels, o.Labels)
	for key := range labels {
		c.offeringKeys[key] = true
	}
	c.OfferingLabels = append(c.OfferingLabels, labels)
	return len(c.OfferingLabels) - 1
}

// SetsLabel reports whether the label comes with the instance. A pool can then select by it, but not set it.
func (c *Catalog) SetsLabel(key string) bool {
	if karpv1.IsWellKnownLabel(key) || c.offeringKeys[key] {
		return true
	}
	sets, known := c.setByTypes[key]
	if !known {
		sets = slices.ContainsFunc(c.InstanceTypes, func(it InstanceType) bool { return it.Labels[key] != "" })
		c.setByTypes[key] = sets
	}
	return sets
}

// AllowsInstanceType reports whether the type meets the requirements, leaving out those on labels that
// offerings decide.
func (c *Catalog) AllowsInstanceType(requirements []karpv1.Requirement, it *InstanceType) bool {
	for _, r := range requirements {
		if value, ok := it.Label(r.Key); !requirement.Allows(r, value, ok) && !c.offeringKeys[r.Key] {
			return false
		}
	}
	return true
}

// AllowsOfferingLabels checks the requirements that AllowsInstanceType leaves out.
func (c *Catalog) AllowsOfferingLabels(requirements []karpv1.Requirement, labels map[string]string) bool {
	for _, r := range requirements {
		if value, ok := labels[r.Key]; c.offeringKeys[r.Key] && !requirement.Allows(r, value, ok) {
			return false
		}
	}
	return true
}

// Label returns the value that the type gives a node label.
func (it *InstanceType) Label(key string) (string, bool) {
	if key == corev1.LabelInstanceTypeStable {
		return it.Name, true
	}
	value, ok := it.Labels[key]
	return value, ok
}

// Measure fills in the type's room, signature and special hardware.
func (it *InstanceType) Measure(dims Dimensions, signature int) {
	it.Room, it.Signature = dims.Room(it.Allocatable, it.VolumeLimits), signature
	it.Metal = strings.Contains(it.Name, ".metal")
	for _, name := range acceleratorResources {
		if quantity, ok := it.Capacity[name]; ok && !quantity.IsZero() {
			it.Accelerators = append(it.Accelerators, name)
		}
	}
	it.addClaimedAccelerators(dims)
}
