package consolidation

import (
	"errors"
	"maps"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/drain"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

func TestOnlyTheReplicasThatMustGoTogetherDo(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofTypes("m6i.xlarge")))
	api, cache := s.workload("api", "100m", "256Mi", near("cache", corev1.LabelHostname)), s.workload("cache", "100m", "256Mi", near("cache", corev1.LabelHostname))
	n := s.launch("m6i.xlarge", api, api, api, cache, cache, cache)
	move := drain.Move{Input: s.snapshot(), Nodes: []drain.Node{{Node: n.Node, Pods: objects(n.pods)}},
		Limit: func(pod *corev1.Pod) workload.Limit { return s.workloads().Limit(pod, workload.Renewal) }}
	move.Cluster.Nodes = nil
	for _, w := range s.Workloads {
		move.Groups = append(move.Groups, nodeless.Group{Key: w.key, Pod: w.Template, Names: []string{w.pods[0].Name, w.pods[1].Name, w.pods[2].Name}})
	}
	var err error
	if move.Plan, err = planner.Solve(t.Context(), move.Input); err != nil {
		t.Fatal(err)
	}
	together, err := drain.Verify(t.Context(), move)
	if want := (map[workload.ID]int{"shop/ReplicaSet/cache": 3}); err != nil || !maps.Equal(together, want) {
		t.Errorf("got %v (error %v), want %v", together, err, want)
	}
}

func TestMoveWaitsForPodsThatItsAffinitiesDependOn(t *testing.T) {
	for name, c := range map[string]struct {
		// leaving runs on the node that is drained. The node that stays holds room for awaited, and runs staying.
		leaving, awaited, staying string
		waits                     bool
	}{
		"the cache has yet to arrive":          {leaving: "web", awaited: "cache", waits: true},
		"another cache is there already":       {leaving: "web", awaited: "cache", staying: "cache"},
		"an awaited pod needs the only cache":  {leaving: "cache", awaited: "web", waits: true},
		"an awaited pod has another cache too": {leaving: "cache", awaited: "web", staying: "cache"},
		"the awaited pod needs no other":       {leaving: "cache", awaited: "cache"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestCluster(t, newPool("default", ofTypes("m6i.xlarge")))
			workloads := map[string]*Workload{
				"cache": s.workload("cache", "100m", "256Mi"),
				"web":   s.workload("web", "100m", "256Mi", near("cache", corev1.LabelTopologyZone)),
				"":      s.workload("other", "100m", "256Mi"),
			}
			source := s.launch("m6i.xlarge", workloads[c.leaving])
			s.launch("m6i.xlarge", workloads[c.staying]).slots = []slot{{workload: workloads[c.awaited], move: true}}
			move := drain.Move{Input: s.inputWithout(source), Nodes: []drain.Node{{Node: source.Node, Pods: objects(source.pods)}},
				Limit: func(pod *corev1.Pod) workload.Limit { return s.workloads().Limit(pod, workload.Renewal) }}
			var err error
			if move.Plan, err = planner.Solve(t.Context(), move.Input); err != nil || len(move.Plan.Unplaced) > 0 {
				t.Fatalf("the plan is %+v, with the error %v", move.Plan, err)
			}
			_, err = drain.Verify(t.Context(), move)
			if _, waits := errors.AsType[*drain.DependencyError](err); waits != c.waits || !waits && err != nil {
				t.Errorf("got %v, want to wait: %t", err, c.waits)
			}
		})
	}
}
