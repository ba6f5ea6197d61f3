package consolidation

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/projection"
)

// projectionInput is the cluster as explain gives it to package projection.
func (s testCluster) projectionInput() projection.Input {
	in := projection.Input{Input: s.Input(), Facts: map[string]projection.Facts{}}
	for _, n := range s.Nodes {
		facts := projection.Facts{Price: n.Price, LastPodEvent: n.lastEvent}
		if n.Protected {
			facts.Obstacles = []consolidate.Blocked{{Cause: consolidate.DoNotDisrupt}}
		}
		in.Facts[n.Name] = facts
	}
	return in
}

// wasteful has risen and fallen with consolidation held off, which is now allowed again.
func wasteful(t tester, seed uint64, services int, otherScheduler bool) testCluster {
	s := riseAndFall(t, seed)
	s.OtherScheduler, s.Pools[0].Spec.Disruption.ConsolidateAfter = otherScheduler, karpv1.Never
	for _, step := range s.steps[:4] {
		for _, w := range s.Workloads[:services] {
			w.Replicas = int(step.Replicas["shop/"+w.Template.Name])
		}
		s.run(time.Minute)
	}
	s.Pools[0].Spec.Disruption.ConsolidateAfter = "30s"
	return s.testCluster
}

// compareWithProjection returns by what share the projected cost and evictions exceed those that the cluster then has.
func (s testCluster) compareWithProjection(log func(string, ...any)) (costError, evictionError float64) {
	before := s.Cost()
	projected, err := projection.Run(s.t.Context(), s.projectionInput())
	if err != nil {
		s.t.Fatalf("%v", err)
	}
	for calm := time.Duration(0); calm < 4*time.Minute; calm += 10 * time.Second {
		if s.run(10 * time.Second); s.Busy() || s.Report.Busy() {
			calm = 0
		}
	}
	log("from $%.3f, projected $%.3f with %d evictions, and reached $%.3f with %d", before, projected.HourlyCost(), len(projected.Evictions), s.Cost(), s.Evictions)
	if projected.Unfinished || s.Cost() > 0.85*before {
		s.t.Fatalf("the projection is unfinished (%t), or the cluster had little to save", projected.Unfinished)
	}
	return projected.HourlyCost()/s.Cost() - 1, float64(len(projected.Evictions))/float64(s.Evictions) - 1
}

// On these few nodes, one more or less is a large share. BenchmarkProjectionError measures larger clusters.
func TestProjectionIsWhereConsolidationComesToRest(t *testing.T) {
	for seed := range uint64(3) {
		for _, otherScheduler := range []bool{false, true} {
			t.Run(fmt.Sprintf("seed %d, other scheduler %t", seed, otherScheduler), func(t *testing.T) {
				costError, evictionError := wasteful(t, seed, 10, otherScheduler).compareWithProjection(t.Logf)
				if math.Abs(costError) > 0.08 || math.Abs(evictionError) > 0.5 {
					t.Errorf("the cost is off by %+.1f%%, and the evictions by %+.1f%%", 100*costError, 100*evictionError)
				}
			})
		}
	}
}

// BenchmarkProjectionError reports the worst and the mean error of the projected cost, over ten clusters of about 400 pods.
func BenchmarkProjectionError(b *testing.B) {
	for _, otherScheduler := range []bool{false, true} {
		b.Run(fmt.Sprintf("other-scheduler-%t", otherScheduler), func(b *testing.B) {
			const seeds = 10
			var worst, cost, evictions float64
			for b.Loop() {
				worst, cost, evictions = 0, 0, 0
				for seed := range uint64(seeds) {
					costError, evictionError := wasteful(b, seed, 60, otherScheduler).compareWithProjection(b.Logf)
					worst, cost, evictions = max(worst, math.Abs(costError)), cost+costError/seeds, evictions+evictionError/seeds
				}
			}
			b.ReportMetric(100*worst, "%worst-cost")
			b.ReportMetric(100*cost, "%mean-cost")
			b.ReportMetric(100*evictions, "%mean-evictions")
		})
	}
}

// BenchmarkProjection takes 300 nodes and 9,000 pods to rest, when nearly every node could go.
func BenchmarkProjection(b *testing.B) {
	input := large(b, slices.Repeat([]int{100}, 3)...).projectionInput()
	var projected *projection.Projection
	began := cpuTime(b)
	for b.Loop() {
		var err error
		if projected, err = projection.Run(b.Context(), input); err != nil || projected.Unfinished {
			b.Fatalf("the projection has failed or is unfinished: %v", err)
		}
	}
	b.ReportMetric((cpuTime(b)-began).Seconds()/float64(b.N), "cpu-s/op")
	b.ReportMetric(projected.HourlyCost()/projected.Path[0].HourlyCost, "of-cost")
}
