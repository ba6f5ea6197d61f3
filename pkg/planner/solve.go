package planner

import (
	"context"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/assign"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/newnodes"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/offer"
)

const (
	// maxRetries is how often pods that were refused, or that ran into a limit, may try other nodes before
	// the planner settles for fewer of them.
	maxRetries = 3
	// Up to maxPodsToGather pods, a second attempt is made that gathers pods in one zone where they have a choice.
	maxPodsToGather = 300
	// minFillSaving is more than the chance difference between two quick packings.
	minFillSaving = 0.02
)

// Solve returns the cheapest plan that it can find and that the filters accept. Whatever they refuse is
// planned again, never launched.
func Solve(ctx context.Context, in Input) (*Plan, error) {
	in, devices, err := withDevices(ctx, in)
	if err != nil {
		return nil, err
	}
	problem, restrictions, err := read(ctx, in, maxSelections)
	if err != nil {
		return nil, err
	}
	s := &solver{problem: problem, restrictions: restrictions, relaxMinValues: in.RelaxMinValues}
	plan, err := s.solveWithoutStranding(ctx, in)
	if err != nil {
		return nil, err
	}
	devices.restore(plan)
	return plan, nil
}

// solve makes attempts until the filters accept one.
func (s *solver) solve(ctx context.Context, in Input) (*Plan, error) {
	problem := s.problem
	planned := bitset.New(len(problem.Templates))
	problem.FindSpreadDomains(planned)
	for retries, deferrals := maxRetries, maxDeferrals; ; {
		merged := s.mergeGroups()
		best := merged.bestAttempt(in.Cheapest)
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		best.enlargeForGrowth(merged.problem, in.Pools)
		proposed := newProposal(merged.problem, best, offer.Choose(merged.problem, best.packed))
		merged.unmerge(proposed)
		refusals, err := proposed.verify(ctx, in.Filters, in.RelaxMinValues)
		if err != nil {
			return nil, err
		}
		if len(refusals) == 0 {
			plan := newPlan(problem, proposed, newExplainer(s, best.assigned, proposed.budgets))
			if err := ctx.Err(); err != nil {
				return nil, err
			}
			return plan, nil
		}
		// A limit that the nodes use up leaves nothing for larger fallbacks. That is no fault of the pods on them.
		if !s.noExcess && !s.relaxMinValues && slices.ContainsFunc(proposed.claims, func(n Node) bool { return n.MinValuesRelaxed }) {
			s.noExcess = true
			continue
		}
		// A node bought for other pods may have added a domain that a topology spread has to count. That
		// would explain the refusals, so the groups are restricted only if there is no such domain.
		for _, n := range best.packed.Nodes {
			planned.Add(n.Offering.Template.ID)
		}
		if problem.FindSpreadDomains(planned) {
			continue
		}
		if causes := withoutConsequences(proposed, refusals); len(causes) < len(refusals) && deferrals > 0 {
			s.restrictRefused(proposed, causes, retries > 0)
			deferrals--
		} else {
			s.restrictRefused(proposed, refusals, retries > 0)
			retries--
		}
	}
}

// solver makes attempts at a problem.
type solver struct {
	problem *model.Problem
	// restrictions has, for each group, what earlier attempts have shown to be out of its reach.
	restrictions   []assign.Restriction
	relaxMinValues bool
	// noExcess is the newnodes.Options.NoExcess of every attempt.
	noExcess bool
	// fillColocated is the assign.Options.FillColocated of every attempt.
	fillColocated bool
}

// attempt is the result of the stages assign and pack.
type attempt struct {
	assigned *assign.Result
	packed   *newnodes.Result
	// quick is set if it was packed with newnodes.Options.Quick, so that a thorough packing may cost less.
	quick bool
}

func (a attempt) packedAll() bool { return len(a.packed.Unpacked) == 0 }

// try assigns and packs once, under the present restrictions.
func (s *solver) try(assigning assign.Options, packing newnodes.Options) attempt {
	return s.pack(s.assign(assigning), packing)
}

func (s *solver) assign(options assign.Options) *assign.Result {
	options.FillColocated = s.fillColocated
	return assign.Assign(s.problem, s.restrictions, options)
}

func (s *solver) pack(assigned *assign.Result, packing newnodes.Options) attempt {
	packing.RelaxMinValues, packing.NoExcess = s.relaxMinValues, s.noExcess
	return attempt{assigned, newnodes.Pack(s.problem, assigned, packing), packing.Quick}
}

// bestAttempt returns the attempt to propose, with its nodes arranged.
func (s *solver) bestAttempt(cheapest bool) attempt {
	s.chooseColocation()
	if s.problem.Replicas == nil || cheapest {
		return s.cheapestAttempt()
	}
	return s.spreadAttempt()
}

// chooseColocation sets fillColocated if that is cheaper. Pods that join their partners in turn make items of
// one size, which waste much if that is a little over half of the largest node.
func (s *solver) chooseColocation() {
	s.fillColocated = false
	if !slices.ContainsFunc(s.problem.Counters, func(c *model.Counter) bool { return c.Kind == model.Affinity && c.ByHostname() }) {
		return
	}
	inTurn := s.assign(assign.Options{})
	if !slices.ContainsFunc(inTurn.Items, func(item *assign.Item) bool { return len(item.Followers) > 0 }) {
		return
	}
	s.fillColocated = true
	filled, other := s.try(assign.Options{}, newnodes.Options{Quick: true}), s.pack(inTurn, newnodes.Options{Quick: true})
	s.fillColocated = filled.savesOver(other) && filled.packed.Cost() < other.packed.Cost()*(1-minFillSaving)
}

// cheapestAttempt returns the best attempt that ignores the default spread, with its nodes arranged.
func (s *solver) cheapestAttempt() attempt {
	best := s.try(assign.Options{}, newnodes.Options{})
	if !best.packedAll() {
		best = s.trimToLimits(best)
	} else if s.problem.PodCount <= maxPodsToGather && best.assigned.ZonesUsed > 1 {
		if gathered := s.try(assign.Options{GatherZones: true}, newnodes.Options{}); gathered.savesOver(best) {
			best = gathered
		}
	}
	best.packed.Arrange()
	return best
}

// savesOver reports whether the attempt places the same pods as the other for less, and keeps as many preferences.
func (a attempt) savesOver(other attempt) bool {
	return a.packedAll() && slices.Equal(a.assigned.Placed, other.assigned.Placed) &&
		slices.EqualFunc(a.assigned.PreferencesKept, other.assigned.PreferencesKept, func(x, y int) bool { return x >= y }) &&
		a.packed.Cost() < other.packed.Cost()*(1-1e-9)
}
