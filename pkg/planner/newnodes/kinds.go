package newnodes

import (
	"cmp"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// kind is an offering as a kind of bin for package pack. Its room may be less than the offering's, so that
// enough other offerings hold whatever is packed in it.
type kind struct {
	pack.Kind
	offering *model.Offering
}

// kindsFor returns the kinds worth buying for the classes: those that the budgets allow, that leave Fleet
// enough choice even when full, and that no cheaper kind dominates.
func (p *tierPacker) kindsFor(sets []usableSet, classes []*class) []kind {
	var kinds []kind
	for _, set := range sets {
		minValues := p.flexibility.MinValues(set.Template.Pool, set.CapacityType)
		var alternatives []*model.Offering
		if len(minValues) > 0 {
			alternatives = alternativesTo(set, sets, func(other usableSet) bool { return other.accepts.Covers(set.accepts) })
		}
		first := len(kinds)
		for _, o := range set.ByPrice() {
			k := kind{pack.Kind{Price: o.Price, Room: o.Room, Accepts: set.accepts, Draws: p.problem.Draws(o)}, o}
			if pack.Affordable(k.Draws, p.result.Budgets, 1) && !dominated(&k, kinds[first:]) && meetMinValues(alternatives, o.Room, minValues) {
				kinds = append(kinds, k)
			}
		}
	}
	kinds = append(kinds, p.shrunkKinds(kinds, sets, classes)...)
	slices.SortStableFunc(kinds, func(a, b kind) int { return cmp.Compare(a.Price, b.Price) })
	var best []kind
	for _, k := range kinds {
		if !dominated(&k, best) {
			best = append(best, k)
		}
	}
	return best
}

// alternativesTo returns the offerings of the suitable sets that one NodeClaim could list beside those of
// this set. The most expensive come first, since they are the likeliest to hold a load.
func alternativesTo(set usableSet, sets []usableSet, suitable func(usableSet) bool) []*model.Offering {
	var offerings []*model.Offering
	for _, other := range sets {
		if other.Template.SharesClaimWith(set.Template) && suitable(other) {
			offerings = append(offerings, other.Offerings...)
		}
	}
	offerings = slices.DeleteFunc(offerings, func(o *model.Offering) bool { return o.Stock != nil })
	slices.SortFunc(offerings, func(a, b *model.Offering) int { return model.CompareOfferings(b, a) })
	return offerings
}

// dominated reports whether one of the cheaper kinds holds all that k does, and draws no more on any budget.
func dominated(k *kind, cheaper []kind) bool {
	for _, c := range slices.Backward(cheaper) {
		if c.Room.Holds(k.Room) && c.Accepts.Covers(k.Accepts) && !slices.ContainsFunc(c.Draws, func(d pack.Draw) bool {
			return !slices.ContainsFunc(k.Draws, func(e pack.Draw) bool { return e.Budget == d.Budget && e.PerBin >= d.PerBin })
		}) {
			return true
		}
	}
	return false
}

// meetMinValues reports whether those of the offerings that hold the load meet all of the minValues.
func meetMinValues(offerings []*model.Offering, load pack.Vector, minValues []model.MinValues) bool {
	return !slices.ContainsFunc(minValues, func(m model.MinValues) bool { return len(m.Examples(offerings, load)) < m.Count })
}

// shrunkKinds returns kinds for the classes that none of the given kinds holds. Such a class needs one of
// the largest offerings, which have too few alternatives when full, and so may be filled only in part.
func (p *tierPacker) shrunkKinds(kinds []kind, sets []usableSet, classes []*class) (shrunk []kind) {
	for _, set := range sets {
		minValues := p.flexibility.MinValues(set.Template.Pool, set.CapacityType)
		if len(minValues) == 0 {
			continue
		}
		for i := range set.accepts.All() {
			size := classes[i].Size
			holds := func(k kind) bool { return k.Accepts.Has(i) && k.Room.Holds(size) }
			if slices.ContainsFunc(kinds, holds) || slices.ContainsFunc(shrunk, holds) {
				continue
			}
			alternatives := alternativesTo(set, sets, func(other usableSet) bool { return other.accepts.Has(i) })
			slices.Reverse(alternatives)
			cheapest := slices.IndexFunc(alternatives, func(o *model.Offering) bool {
				return o.Room.Holds(size) && pack.Affordable(p.problem.Draws(o), p.result.Budgets, 1)
			})
			if cheapest < 0 || !meetMinValues(alternatives, size, minValues) {
				continue
			}
			offerings := []*model.Offering{alternatives[cheapest]}
			for _, m := range minValues {
				offerings = append(offerings, m.Examples(alternatives, size)...)
			}
			shrunk = append(shrunk, p.commonKind(offerings, sets))
		}
	}
	return shrunk
}

// commonKind returns a kind for the first of the offerings, with only the room and the classes that all of
// them have in common.
func (p *tierPacker) commonKind(offerings []*model.Offering, sets []usableSet) kind {
	first := offerings[0]
	k := kind{pack.Kind{Price: first.Price, Room: slices.Clone(first.Room), Draws: p.problem.Draws(first)}, first}
	for _, o := range offerings {
		for r := range k.Room {
			k.Room[r] = min(k.Room[r], o.Room[r])
		}
		set := sets[slices.IndexFunc(sets, func(set usableSet) bool { return set.Template == o.Template && slices.Contains(set.Offerings, o) })]
		if k.Accepts == nil {
			k.Accepts = set.accepts
		}
		k.Accepts = k.Accepts.And(set.accepts)
	}
	return k
}
