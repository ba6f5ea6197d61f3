package model

import "slices"

// offeringsByType has the offerings of the templates that share a claim, in order of InstanceType.Index.
type offeringsByType struct {
	offerings []*Offering
	// starts has the position in offerings of each type's first, and then their number.
	starts []int32
}

func newOfferingsByType(templates []*Template) *offeringsByType {
	types := len(templates[0].Pool.Catalog.InstanceTypes)
	starts := make([]int32, types+1)
	for _, t := range templates {
		for i := range t.Offerings {
			starts[t.Offerings[i].InstanceType.Index]++
		}
	}
	for i := range types {
		starts[i+1] += starts[i]
	}
	// Each start is now the end of its type, and moves down as the type's offerings are filled in.
	offerings := make([]*Offering, starts[types])
	for _, t := range templates {
		for i := range t.Offerings {
			at := &starts[t.Offerings[i].InstanceType.Index]
			*at--
			offerings[*at] = &t.Offerings[i]
		}
	}
	return &offeringsByType{offerings, starts}
}

// OfferingsOfType returns all offerings of an instance type, the unavailable ones too, that one NodeClaim could
// stand for beside those of the template. The result must not be modified.
func (t *Template) OfferingsOfType(it *InstanceType) []*Offering {
	if t.byType == nil {
		templates := slices.DeleteFunc(slices.Clone(t.Pool.Templates), func(other *Template) bool { return !other.SharesClaimWith(t) })
		byType := newOfferingsByType(templates)
		for _, other := range templates {
			other.byType = byType
		}
	}
	return t.byType.offerings[t.byType.starts[it.Index]:t.byType.starts[it.Index+1]]
}
