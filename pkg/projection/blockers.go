package projection

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
)

// settlingTime outlasts the hour for which the search asks more of a move after a pod has come, gone or been moved.
const settlingTime = 90 * time.Minute

// Blockers is what the nodes at the end would save if what keeps them did not.
type Blockers struct {
	// Settling is what is saved anyway once no pod has come or gone for an hour. The other figures come on top of it.
	Settling float64
	// Savings has the saving of lifting each cause alone, for those that the cluster's owner can lift.
	Savings map[consolidate.Cause]float64
	// Together is the saving of lifting them all.
	Together float64
	// Unfinished is set if the search was cut short, so that Savings lacks some causes.
	Unfinished bool
}

// Blockers consolidates the end state again, once without each cause that keeps a node.
func (p *Projection) Blockers(ctx context.Context) (*Blockers, error) {
	settled, err := p.end.continueWithout(ctx)
	if err != nil {
		return nil, err
	}
	b := &Blockers{Settling: p.HourlyCost() - settled.cost(), Savings: map[consolidate.Cause]float64{}}
	causes := p.end.liftableCauses()
	// Each cause is lifted alone, and then all together.
	lifts := slices.Collect(slices.Chunk(causes, 1))
	if len(causes) > 1 {
		lifts = append(lifts, causes)
	}
	b.Unfinished = settled.unfinished
	for _, lifted := range lifts {
		after, err := settled.continueWithout(ctx, lifted...)
		if err != nil {
			return nil, err
		}
		if b.Unfinished = after.unfinished; b.Unfinished {
			break
		}
		saving := max(settled.cost()-after.cost(), 0)
		if b.Together = max(b.Together, saving); len(lifted) == 1 {
			b.Savings[lifted[0]] = saving
		}
	}
	return b, nil
}

// liftableCauses returns, sorted, the settings and protections that keep a node. One may be hidden behind another.
func (s *simulation) liftableCauses() []consolidate.Cause {
	found := map[consolidate.Cause]bool{}
	for name := range s.managed {
		switch cause := s.blocked[name].Cause; cause {
		case consolidate.Disabled, consolidate.Policy, consolidate.PoolBudget, consolidate.ConsolidateAfter, consolidate.SpotToSpotDisabled:
			if s.staticPoolOf(name) != nil {
				continue
			}
			found[cause] = true
		}
		for _, obstacle := range s.obstacles(name) {
			found[obstacle.Cause] = true
		}
	}
	return slices.Sorted(maps.Keys(found))
}

// continueWithout returns the cluster at rest again, after settlingTime and with the causes lifted.
func (s *simulation) continueWithout(ctx context.Context, causes ...consolidate.Cause) (*simulation, error) {
	after := s.fork()
	after.now = after.now.Add(settlingTime)
	for _, cause := range causes {
		after.lift(cause)
	}
	if err := after.consolidate(ctx); err != nil {
		return nil, fmt.Errorf("consolidating without %v: %w", causes, err)
	}
	return after, nil
}

func (s *simulation) lift(cause consolidate.Cause) {
	s.lifted = append(s.lifted, cause)
	switch cause {
	case consolidate.PoolBudget:
		s.in.Frozen = nil
	case consolidate.SpotToSpotDisabled:
		s.in.SpotToSpot = true
	}
	for i := range s.Pools {
		pool := *s.Pools[i].NodePool
		settings := &pool.Spec.Disruption
		after, _ := settings.ConsolidateAfter.Get()
		switch {
		case cause == consolidate.Disabled && settings.ConsolidateAfter == karpv1.Never, cause == consolidate.ConsolidateAfter && after > maxWait:
			settings.ConsolidateAfter = "0s"
		case cause == consolidate.Policy && settings.ConsolidationPolicy == karpv1.ConsolidationPolicyWhenEmpty:
			settings.ConsolidationPolicy = karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized
		}
		s.Pools[i].NodePool = &pool
	}
}
