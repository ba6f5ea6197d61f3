package consolidation

import (
	"maps"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/drain"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

func TestOnlyTheReplicasThatMustGoTogetherDo(t *testing.T) {
	s := newScene(t, newPool("default", ofTypes("m6i.xlarge")))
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
