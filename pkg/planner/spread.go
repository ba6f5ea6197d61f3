package planner

import (
	"cmp"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/assign"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/newnodes"
)

const (
	// SpreadPremium is how much more than the cheapest a plan may cost to keep workloads off a single
	// node and out of a single zone.
	SpreadPremium = 0.25
	// BalancePremium is the same for keeping a zone to half of a pool's replicas.
	BalancePremium = 0.10
	// evenPremium is the same for an even spread, where a less even one would meet both rules.
	evenPremium = 0.002
	// Beyond newnodes.MaxThoroughPods, strategies are compared by quick packings, and only the best is packed thoroughly.
	// The even spread is then taken at once if it is within quickPremium of the quick packing without a spread.
	quickPremium = 0.01
	// From minRetryPods, a spread that costs over retryPremium is searched for again, with retrySteps more.
	minRetryPods, retryPremium, retrySteps = 50, 0.005, 1_500_000
	// priceEpsilon is less than any difference in price, and more than a sum's rounding.
	priceEpsilon = 1e-9
)

// candidate is an attempt with one strategy for the default spread.
type candidate struct {
	attempt
	strategy assign.Strategy
	// outcomes is indexed by component. See model.Pool.Component.
	outcomes []outcome
}

// spreadAttempt returns the attempt that spreads replicas best within the premiums, with its nodes arranged.
// Each component gets a strategy of its own, so that one pool's savings do not pay for the spread of another.
func (s *solver) spreadAttempt() attempt {
	even := s.assignWith(assign.ThreeZones)
	if !even.Spread {
		return s.cheapestAttempt() // The pods' own constraints leave the strategies nothing to choose.
	}
	if s.problem.PodCount > newnodes.MaxThoroughPods {
		if baseline := s.tryStrategy(assign.NoSpread, newnodes.Options{Quick: true}); baseline.packedAll() {
			if best, found := s.improveOn(baseline, even); found {
				return best
			}
			return s.cheapestAttempt()
		}
	}
	cheapest := s.cheapestAttempt()
	if best, found := s.improveOn(candidate{cheapest, assign.NoSpread, outcomesOf(s.problem, cheapest)}, even); found {
		return best
	}
	return cheapest
}

// improveOn compares the strategies with a baseline that has no default spread, and returns the best
// attempt, thoroughly packed. It reports false if that attempt would not hold up against the baseline.
// The pods have been assigned for ThreeZones already.
func (s *solver) improveOn(baseline candidate, threeZones *assign.Result) (attempt, bool) {
	// Spot prices differ between zones, so there the even spread is seldom the one that is kept.
	quick := baseline.quick && baseline.mostlySpot()
	even := s.candidateFor(threeZones, newnodes.Options{Quick: quick})
	if even.quick && even.nearlyFree(baseline) {
		even = s.candidateFor(threeZones, newnodes.Options{})
	}
	if even.nearlyFree(baseline) {
		return even.attempt, true
	}
	candidates := []candidate{even}
	for _, strategy := range slices.Backward(s.furtherStrategies(baseline.assigned)) {
		c := s.tryStrategy(strategy, newnodes.Options{Quick: baseline.quick})
		if candidates = slices.Insert(candidates, 1, c); strategy == assign.TwoReplicas && c.outOfReach(baseline) {
			break // The strategies that are left constrain the packer more.
		}
	}
	candidates = append(slices.DeleteFunc(candidates, func(c candidate) bool { return !c.packed.KeepsOrder() }), baseline)

	strategies, wanted, cost := bestOf(candidates)
	if !baseline.quick && s.problem.PodCount >= minRetryPods && cost > baseline.packed.Cost()*(1+retryPremium) {
		// These strategies leave the packer the most freedom, and it needs more steps to use that.
		for _, strategy := range []assign.Strategy{assign.Quarters, assign.TwoReplicas} {
			if c := s.tryStrategy(strategy, newnodes.Options{ExtraSteps: retrySteps}); c.packed.KeepsOrder() {
				candidates = slices.Insert(candidates, len(candidates)-1, c)
			}
		}
		strategies, wanted, _ = bestOf(candidates)
	}
	for _, c := range candidates {
		if !c.quick && slices.Equal(c.outcomes, wanted) {
			return c.attempt, true
		}
	}
	// Components share the existing nodes and the pods' own constraints, so a mix of strategies may turn out
	// worse than its parts did.
	mixed := s.try(assign.Options{Strategies: strategies}, newnodes.Options{})
	mixed.packed.Arrange()
	return mixed, mixed.packed.KeepsOrder() && slices.EqualFunc(outcomesOf(s.problem, mixed), baseline.outcomes, func(a, b outcome) bool {
		return a.givesUpNothing(b) && (a.extentLost < b.extentLost || a.cost <= b.cost*(1+SpreadPremium)+priceEpsilon)
	})
}

// mostlySpot reports whether spot nodes make up over half of the cost.
func (a attempt) mostlySpot() bool {
	var spot float64
	for _, n := range a.packed.Nodes {
		if n.Tier.CapacityType == offering.Spot {
			spot += n.Offering.Price
		}
	}
	return spot > a.packed.Cost()/2
}

// tryStrategy makes an attempt with one strategy for every component.
func (s *solver) tryStrategy(strategy assign.Strategy, packing newnodes.Options) candidate {
	return s.candidateFor(s.assignWith(strategy), packing)
}

func (s *solver) assignWith(strategy assign.Strategy) *assign.Result {
	return s.assign(assign.Options{Strategies: slices.Repeat([]assign.Strategy{strategy}, len(s.problem.Pools)+1)})
}

// candidateFor packs the result of assignWith.
func (s *solver) candidateFor(assigned *assign.Result, packing newnodes.Options) candidate {
	a := s.pack(assigned, packing)
	if packing.Quick {
		a.packed.ChooseZones()
	} else {
		a.packed.Arrange()
	}
	return candidate{a, assigned.Strategies[0], outcomesOf(s.problem, a)}
}

// furtherStrategies lists those, beside ThreeZones, that could give a plan of their own.
func (s *solver) furtherStrategies(baseline *assign.Result) []assign.Strategy {
	strategies := []assign.Strategy{assign.TwoZones, assign.Quarters}
	if !slices.ContainsFunc(s.problem.Groups, func(g *model.Group) bool { return g.ReplicaSet != nil }) {
		return strategies
	}
	strategies = append(strategies, assign.TwoReplicas)
	if slices.ContainsFunc(s.problem.Replicas.Sets, func(set *model.ReplicaSet) bool { return set.FormerExtent > model.OneNode }) {
		strategies = append(strategies, assign.FormerExtentOnly)
	}
	if slices.ContainsFunc(baseline.Steps, func(step assign.Step) bool { return step.Node != nil && step.Group.ReplicaSet != nil }) {
		strategies = append(strategies, assign.ExistingNodesOnly)
	}
	return strategies
}

// nearlyFree reports whether the candidate is so cheap, and in all else so good, that no other need be tried.
func (c candidate) nearlyFree(baseline candidate) bool {
	premium := evenPremium
	if baseline.quick {
		premium = quickPremium
	}
	return c.packedAll() && c.packed.Cost() <= baseline.packed.Cost()*(1+premium)+priceEpsilon &&
		slices.EqualFunc(c.outcomes, baseline.outcomes, func(a, b outcome) bool {
			return a.givesUpNothing(b) && a.cost <= b.cost*(1+BalancePremium)+priceEpsilon &&
				a.extentLost <= b.extentLost && a.extentMissing <= b.extentMissing && a.overCeiling <= b.overCeiling
		})
}

// outOfReach reports whether the candidate of a large problem costs far over the premium for every component that
// buys anything, and keeps no former extent that would be worth it.
func (c candidate) outOfReach(baseline candidate) bool {
	return baseline.quick && slices.EqualFunc(c.outcomes, baseline.outcomes, func(a, b outcome) bool {
		return b.cost == 0 && a.cost == 0 || b.extentLost == 0 && a.cost > b.cost*(1+SpreadPremium+BalancePremium)
	})
}

// bestOf returns each component's best strategy and its outcome, and what those cost together.
func bestOf(candidates []candidate) (strategies []assign.Strategy, outcomes []outcome, cost float64) {
	for component := range candidates[0].outcomes {
		best := bestFor(component, candidates)
		strategies, outcomes = append(strategies, best.strategy), append(outcomes, best.outcomes[component])
		cost += best.outcomes[component].cost
	}
	return strategies, outcomes, cost
}

// bestFor picks a component's candidate by elimination, applying each rule of the default spread within its
// premium. The candidates are in order of evenness, and the last is the baseline.
func bestFor(component int, candidates []candidate) candidate {
	of := func(c candidate) outcome { return c.outcomes[component] }
	baseline := of(candidates[len(candidates)-1])
	// Which pods a limit leaves out is not for the spread to decide.
	left := slices.DeleteFunc(slices.Clone(candidates), func(c candidate) bool {
		return c.strategy != assign.NoSpread && of(c).hasUnpacked || !of(c).givesUpNothing(baseline)
	})
	lowestCost := func() float64 {
		return of(slices.MinFunc(left, func(a, b candidate) int { return cmp.Compare(of(a).cost, of(b).cost) })).cost
	}
	keepUnder := func(price float64) {
		left = slices.DeleteFunc(left, func(c candidate) bool { return of(c).cost > price+priceEpsilon })
	}
	keepLowest := func(fault func(outcome) int) {
		lowest := fault(of(slices.MinFunc(left, func(a, b candidate) int { return fault(of(a)) - fault(of(b)) })))
		left = slices.DeleteFunc(left, func(c candidate) bool { return fault(of(c)) > lowest })
	}
	keepLowest(func(o outcome) int { return o.extentLost })
	base := lowestCost()
	keepUnder(base * (1 + SpreadPremium))
	keepLowest(func(o outcome) int { return o.extentMissing })
	keepUnder(max(base*(1+BalancePremium), lowestCost()))
	keepLowest(func(o outcome) int { return o.overCeiling })
	keepUnder(lowestCost() * (1 + evenPremium))
	return left[0]
}
