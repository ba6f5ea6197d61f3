package newnodes

import (
	"cmp"
	"math"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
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
		var alternatives []*model.OfferingSet
		if len(minValues) > 0 {
			alternatives = alternativesTo(set, sets, func(other usableSet) bool { return other.accepts.Covers(set.accepts) })
		}
		if !set.Draws {
			for _, o := range p.problem.Frontier(set.OfferingSet, alternatives, minValues) {
				kinds = append(kinds, kind{pack.Kind{Price: o.Price, Room: o.Room, Accepts: set.accepts}, o})
			}
			continue
		}
		first := len(kinds)
		for _, o := range set.ByPrice() {
			k := kind{pack.Kind{Price: o.Price, Room: o.Room, Accepts: set.accepts, Draws: p.problem.Draws(o)}, o}
			if pack.Affordable(k.Draws, p.result.Budgets, 1) && !dominated(&k, kinds[first:]) && p.meetsMinValues(o, alternatives, minValues) {
				kinds = append(kinds, k)
			}
		}
	}
	unshrunk := len(kinds)
	kinds = append(kinds, p.shrunkKinds(kinds, sets, classes)...)
	if len(sets) == 1 && len(kinds) == unshrunk {
		return upToSufficient(kinds, classes)
	}
	slices.SortStableFunc(kinds, func(a, b kind) int { return cmp.Compare(a.Price, b.Price) })
	kinds = upToSufficient(kinds, classes)
	best := kinds[:0]
	for _, k := range kinds {
		if !dominated(&k, best) {
			best = append(best, k)
		}
	}
	return best
}

// meetsMinValues reports whether enough of the alternatives hold all that the offering does.
func (p *tierPacker) meetsMinValues(o *model.Offering, alternatives []*model.OfferingSet, minValues []model.MinValues) bool {
	if met := model.MeetMinValues(alternatives, o.Room, minValues); !met || !p.options.NoExcess {
		return met
	}
	within := slices.DeleteFunc(slices.Clone(model.ByPrice(alternatives)), func(other *model.Offering) bool {
		return slices.ContainsFunc(o.Template.Pool.Limits, func(l model.Limit) bool { return other.Charge(l.Resource) > o.Charge(l.Resource) })
	})
	return !slices.ContainsFunc(minValues, func(m model.MinValues) bool { return len(m.Examples(within, o.Room)) < m.Count })
}

// upToSufficient cuts kinds that are in order of price after the first that holds all of the classes at once. It would
// do for whatever a later one is bought for.
func upToSufficient(kinds []kind, classes []*class) []kind {
	total, all := make(pack.Vector, len(classes[0].Size)), bitset.New(len(classes))
	for i, c := range classes {
		// The sum of absurd requests must not overflow.
		for r, amount := range c.Size {
			total[r] = int64(min(float64(total[r])+float64(amount)*float64(c.unpacked), math.MaxInt64/2))
		}
		all.Add(i)
	}
	for n := range kinds {
		if k := &kinds[n]; len(k.Draws) == 0 && k.Room.Holds(total) && k.Accepts.Covers(all) {
			return kinds[:n+1]
		}
	}
	return kinds
}

// anyHolds reports whether any of the kinds takes a copy of the ith class.
func anyHolds(kinds []kind, i int, size pack.Vector) bool {
	for n := range kinds {
		if kinds[n].Accepts.Has(i) && kinds[n].Room.Holds(size) {
			return true
		}
	}
	return false
}

// alternativesTo returns the suitable sets whose offerings one NodeClaim could list beside those of this set.
func alternativesTo(set usableSet, sets []usableSet, suitable func(usableSet) bool) (alternatives []*model.OfferingSet) {
	for _, other := range sets {
		if other.Template.SharesClaimWith(set.Template) && suitable(other) {
			alternatives = append(alternatives, other.OfferingSet)
		}
	}
	return alternatives
}

// dominated reports whether one of the cheaper kinds holds all that k does, and draws no more on any budget.
func dominated(k *kind, cheaper []kind) bool {
	for n := range slices.Backward(cheaper) {
		if c := &cheaper[n]; c.Room.Holds(k.Room) && c.Accepts.Covers(k.Accepts) && !slices.ContainsFunc(c.Draws, func(d pack.Draw) bool {
			return !slices.ContainsFunc(k.Draws, func(e pack.Draw) bool { return e.Budget == d.Budget && e.PerBin >= d.PerBin })
		}) {
			return true
		}
	}
	return false
}

// shrunkKinds returns kinds for the classes that none of the given kinds holds. Such a class needs one of
// the largest offerings, which have too few alternatives when full, and so may be filled only in part.
func (p *tierPacker) shrunkKinds(kinds []kind, sets []usableSet, classes []*class) (shrunk []kind) {
	// tried has, for each class, a template of each sort of claim that has been tried for it.
	tried, held := make([][]*model.Template, len(classes)), make([]bool, len(classes))
	for _, set := range sets {
		minValues := p.flexibility.MinValues(set.Template.Pool, set.CapacityType)
		if len(minValues) == 0 {
			continue
		}
		for i := range set.accepts.All() {
			if held[i] || slices.ContainsFunc(tried[i], set.Template.SharesClaimWith) {
				continue
			}
			size := classes[i].Size
			if held[i] = anyHolds(kinds, i, size) || anyHolds(shrunk, i, size); held[i] {
				continue
			}
			tried[i] = append(tried[i], set.Template)
			alternatives := alternativesTo(set, sets, func(other usableSet) bool { return other.accepts.Has(i) })
			if model.MeetMinValues(alternatives, size, minValues) {
				if offerings := p.cheapestMeeting(alternatives, size, minValues); offerings != nil {
					shrunk = append(shrunk, p.commonKind(offerings, sets))
				}
			}
		}
	}
	return shrunk
}

// cheapestMeeting returns the cheapest offering that holds the size within the budgets, and then the cheapest that
// meet the minValues. It returns nil if the budgets allow none.
func (p *tierPacker) cheapestMeeting(sets []*model.OfferingSet, size pack.Vector, minValues []model.MinValues) []*model.Offering {
	all := slices.DeleteFunc(slices.Clone(model.ByPrice(sets)), func(o *model.Offering) bool { return !o.Room.Holds(size) })
	cheapest := slices.IndexFunc(all, func(o *model.Offering) bool { return pack.Affordable(p.problem.Draws(o), p.result.Budgets, 1) })
	if cheapest < 0 {
		return nil
	}
	offerings := []*model.Offering{all[cheapest]}
	for _, m := range minValues {
		offerings = append(offerings, m.Examples(all, size)...)
	}
	return offerings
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
