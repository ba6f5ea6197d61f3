package planner

import (
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
)

// Many pools, such as one for each team, differ only in their taints and in labels of their own. So do the label
// sets of one pool. The catalog is read once for all of them, and the later templates are copies: twins.

// twinKey is equal for pools that allow the same offerings.
type twinKey struct {
	catalog      *model.Catalog
	requirements string
}

// addTemplates adds the templates of one of the pool's label sets.
func (r poolReader) addTemplates(p *model.Pool, labelSet int, labels map[string]string) {
	key, first := twinKey{p.Catalog, requirementsID(p.InstanceRequirements...)}, len(p.Templates)
	originals, known := r.originals[key]
	if !known {
		r.addOfferings(p, labelSet, labels)
		r.originals[key] = slices.Clip(p.Templates[first:])
		return
	}
	for _, original := range originals {
		t := r.addPoolTemplate(p, labelSet, labels, &original.Offerings[0])
		sameRooms := slices.Equal(t.Overhead, original.Overhead)
		t.Offerings = slices.Clone(original.Offerings)
		for i := range t.Offerings {
			o := &t.Offerings[i]
			if o.Template = t; !sameRooms {
				o.Room = slices.Clone(o.InstanceType.Room)
				o.Room.Add(t.Overhead, -1)
			}
		}
		// Limits decide which offerings can be bought, so a pool that has any works out its own sets.
		if sameRooms && len(p.Limits) == 0 && len(original.Pool.Limits) == 0 {
			r.twinOf[t] = original
		}
	}
}

// addAllOfferingSets gives each template its sets.
func (r poolReader) addAllOfferingSets() {
	for _, t := range r.problem.Templates {
		original := r.twinOf[t]
		if original == nil {
			addOfferingSets(r.problem, t)
			continue
		}
		for i := range original.OfferingSets {
			t.OfferingSets = append(t.OfferingSets, original.OfferingSets[i].CopyFor(t))
		}
	}
}
