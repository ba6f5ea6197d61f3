package projection

import (
	"context"
	"fmt"
	"slices"
	"time"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
)

const (
	// passEvery is the virtual time between two passes, which is about what a move takes.
	passEvery = time.Minute
	// maxPasses bounds the search of a very large cluster.
	maxPasses = 60
	// maxWait is the longest consolidateAfter that is waited for. A longer one keeps its nodes.
	maxWait = 24 * time.Hour
	// clockStep is how often the start time changes while the cluster does not. Minimum savings fall as nodes age, so
	// with the true time no two answers need be the same.
	clockStep = 20 * time.Minute
)

// startTime is when every node is quiet, and whole steps later if that is long past.
func (s *simulation) startTime() time.Time {
	var start time.Time
	for _, n := range s.managed {
		start = later(start, later(n.LastPodEvent, n.claim.CreationTimestamp.Time))
	}
	if start.IsZero() {
		return s.in.Now
	}
	start = later(start, s.allQuietAt())
	return start.Add(max(s.in.Now.Sub(start), 0).Truncate(clockStep))
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// quietAt is when the node's consolidateAfter will have run. It is zero if that is Never.
func (s *simulation) quietAt(n managedNode) time.Time {
	pool := planner.PoolNamed(s.Pools, n.pool())
	if pool == nil || pool.NodePool.Spec.Replicas != nil || pool.NodePool.Spec.Disruption.ConsolidateAfter == karpv1.Never {
		return time.Time{}
	}
	after, _ := pool.NodePool.Spec.Disruption.ConsolidateAfter.Get()
	return n.LastPodEvent.Add(after)
}

func (s *simulation) allQuietAt() (at time.Time) {
	for _, n := range s.managed {
		if quiet := s.quietAt(n); quiet.Sub(n.LastPodEvent) <= maxWait {
			at = later(at, quiet)
		}
	}
	return at
}

// consolidate makes passes until one finds no move, and no node waits for a pod event or a move to be long enough ago.
func (s *simulation) consolidate(ctx context.Context) error {
	for range maxPasses {
		if s.outOfTime() {
			return nil
		}
		report, err := s.search.Pass(ctx, s.searchInput())
		if err != nil {
			return err
		}
		s.blocked = report.Blocked
		for _, move := range report.Moves {
			s.search.Started(move, s.move(move.Nodes, move.Plan), s.now)
		}
		next := s.now.Add(passEvery)
		if removed := s.removeEmpty(); !removed && len(report.Moves) == 0 && !report.Unfinished {
			waitsEnd := s.waitsEnd()
			if !waitsEnd.After(s.now) {
				return nil
			}
			next = later(next, waitsEnd)
		}
		s.now = next
	}
	s.unfinished = true
	return nil
}

func (s *simulation) waitsEnd() time.Time {
	end := s.allQuietAt()
	for _, blocked := range s.blocked {
		if blocked.Cause == consolidate.JustMoved {
			end = later(end, blocked.Until)
		}
	}
	return end
}

func (s *simulation) searchInput() consolidate.Input {
	in := consolidate.Input{Input: s.Input, Managed: make(map[string]consolidate.Managed, len(s.managed)), Budgets: map[string]consolidate.Budget{},
		Pods: s.pods, SpotToSpot: s.in.SpotToSpot, DefaultSchedulerScoring: s.in.DefaultSchedulerScoring, Now: s.now}
	for name, n := range s.managed {
		m := consolidate.Managed{Claim: n.claim, QuietAt: s.quietAt(n)}
		if obstacles := s.obstacles(name); len(obstacles) > 0 {
			m.Obstacle = &obstacles[0]
		}
		in.Managed[name] = m
		if s.frozen(n.pool(), karpv1.DisruptionReasonUnderutilized) {
			in.Budgets[n.pool()] = consolidate.Budget{}
		}
	}
	return in
}

// obstacles returns all that keep a node from being consolidated now.
func (s *simulation) obstacles(name string) []consolidate.Blocked {
	all := slices.Clone(s.managed[name].Obstacles)
	for _, pod := range s.Node(name).Pods {
		all = append(all, s.pods.obstaclesOf(pod)...)
	}
	return slices.DeleteFunc(all, func(b consolidate.Blocked) bool {
		return slices.Contains(s.lifted, b.Cause) || !b.Until.IsZero() && !b.Until.After(s.now)
	})
}

// removeEmpty removes the nodes that the last pass has left to go as empty, and reports whether there were any.
func (s *simulation) removeEmpty() bool {
	var empty []string
	for _, name := range s.names() {
		switch pool := s.managed[name].pool(); {
		case s.blocked[name].Cause != consolidate.Empty || len(s.movablePods(name)) > 0:
		case s.frozen(pool, karpv1.DisruptionReasonEmpty):
			s.blocked[name] = consolidate.Blocked{Cause: consolidate.PoolBudget,
				Message: fmt.Sprintf("the disruption budgets of NodePool %s never allow a node to go for being Empty", pool)}
		default:
			empty = append(empty, name)
		}
	}
	if len(empty) > 0 {
		s.move(empty, &planner.Plan{})
	}
	return len(empty) > 0
}
