package overlay

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1alpha1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
)

// freeShare is what is left of a price that an overlay takes to nothing. The planner weighs room
// per dollar, so it needs a price above zero, and this one keeps a small type ahead of a large one.
const freeShare = 1e-7

// rule is a valid overlay, read for matching.
type rule struct {
	name   string
	weight int32
	// ofPool are the requirements that a pool's labels decide, and ofLaunch the rest.
	ofPool, ofLaunch []karpv1.Requirement
	setsPrice        bool
	// namesReserved is set if a requirement lists the capacity type reserved.
	namesReserved  bool
	factor, amount float64
	capacity       corev1.ResourceList
}

func newRule(o *v1alpha1.NodeOverlay) *rule {
	r := &rule{name: o.Name, weight: ptr.Deref(o.Spec.Weight, 0), setsPrice: o.Spec.SetsPrice(), capacity: o.Spec.Capacity}
	r.factor, r.amount, _ = o.Spec.Pricing() // Validate reports the fault.
	for _, each := range o.Spec.NodeRequirements() {
		if each.Key = karpv1.CanonicalLabel(each.Key); karpv1.IsWellKnownLabel(each.Key) && each.Key != karpv1.LabelNodePool {
			r.ofLaunch = append(r.ofLaunch, each)
		} else {
			r.ofPool = append(r.ofPool, each)
		}
		if each.Key == karpv1.LabelCapacityType && each.Operator == corev1.NodeSelectorOpIn && slices.Contains(each.Values, string(offering.Reserved)) {
			r.namesReserved = true
		}
	}
	return r
}

// reprices reports whether the rule sets the price of an offering that it selects. A reservation is
// paid for whether or not it is used, so consolidation must not leave it for an overlay that never meant it.
func (r *rule) reprices(o *offering.Offering) bool {
	return r.setsPrice && (o.CapacityType != offering.Reserved || r.namesReserved)
}

// selects appends the indexes of the type's offerings that meet the requirements.
func (r *rule) selects(t *offering.InstanceType, indexes []int) []int {
	// Most types fail on a label of their own, whatever the offering. Tenancy may be on both.
	for _, each := range r.ofLaunch {
		if value, present := typeLabel(t, each.Key); present && each.Key != awsv1.LabelInstanceTenancy && !requirement.Allows(each, value, true) {
			return indexes
		}
	}
	for i := range t.Offerings {
		if !slices.ContainsFunc(r.ofLaunch, func(each karpv1.Requirement) bool {
			value, present := label(t, &t.Offerings[i], each.Key)
			return !requirement.Allows(each, value, present)
		}) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

func typeLabel(t *offering.InstanceType, key string) (string, bool) {
	if key == corev1.LabelInstanceTypeStable {
		return t.Name, true
	}
	value, present := t.Labels[key]
	return value, present
}

func label(t *offering.InstanceType, o *offering.Offering, key string) (string, bool) {
	switch key {
	case corev1.LabelTopologyZone:
		return o.Zone, true
	case karpv1.LabelCapacityType:
		return string(o.CapacityType), true
	}
	if value, present := o.Labels[key]; present {
		return value, true
	}
	return typeLabel(t, key)
}

// price is rounded, so that prices which are equal on paper compare as equal.
func (r *rule) price(listed float64) float64 {
	return max(math.Round((listed*r.factor+r.amount)*1e9)/1e9, listed*freeShare)
}
