package consolidation

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
)

// Two pods must leave their node, and the large one fits only on the node that has more CPU free. The move is
// safe only if the other scheduler would send the small one to the fuller node.
func TestOtherSchedulerIsSimulatedWithTheClustersScoring(t *testing.T) {
	only := func(name corev1.ResourceName) map[corev1.ResourceName]int64 {
		return map[corev1.ResourceName]int64{name: 1}
	}
	for name, c := range map[string]struct {
		scoring   cluster.ResourceScoring
		scheduler string
		// sibling has a replica of the small pod on the fuller node.
		sibling, moves bool
	}{
		"the default":   {},
		"MostAllocated": {scoring: cluster.ResourceScoring{MostAllocated: true}, moves: true},
		"MostAllocated by memory, which is lower":  {scoring: cluster.ResourceScoring{MostAllocated: true, Weights: only(corev1.ResourceMemory)}},
		"LeastAllocated by memory":                 {scoring: cluster.ResourceScoring{Weights: only(corev1.ResourceMemory)}, moves: true},
		"MostAllocated, outvoted by the spread":    {scoring: cluster.ResourceScoring{MostAllocated: true}, sibling: true},
		"MostAllocated, but for a third scheduler": {scoring: cluster.ResourceScoring{MostAllocated: true}, scheduler: "batch"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestCluster(t, newPool("default", ofTypes("m6i.xlarge")))
			s.OtherScheduler = true
			scheduled := func(pod *corev1.Pod) { pod.Spec.SchedulerName = c.scheduler }
			small, neighbour := s.workload("small", "1000m", "1Gi", scheduled), s.workload("neighbour", "1000m", "1Gi")
			if c.sibling {
				neighbour = small
			}
			source := s.launch("m6i.xlarge", small, s.workload("large", "2500m", "1Gi", scheduled))
			protected(s.launch("m6i.xlarge", s.workload("emptier", "1000m", "3Gi")))
			protected(s.launch("m6i.xlarge", s.workload("fuller", "1500m", "1Gi"), neighbour))

			in := s.Input()
			in.DefaultSchedulerScoring = c.scoring
			report, err := consolidate.NewSearch().Pass(t.Context(), in)
			if err != nil {
				t.Fatal(err)
			}
			if !c.moves {
				s.wantBlocked(report, source, consolidate.NoMargin, "shop/large-")
			} else if len(report.Moves) != 1 {
				t.Errorf("the node stays: %+v", report.Blocked[source.Name])
			}
		})
	}
}
