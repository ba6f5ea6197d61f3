package e2e

import (
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
)

func TestReplicasSpreadOverNearlyEmptyNodes(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool(harness.Types("m6i.2xlarge"))
	for i, cpu := range []string{"5", "500m", "500m"} {
		zone := env.Catalog.Zones[i]
		env.Pod(zone, harness.CPU(cpu), harness.Select(corev1.LabelTopologyZone, zone))
	}
	env.AwaitRunning("", 3)
	// The stock plugin spreads a pod only once the scheduler has seen its ReplicaSet, which the first pod may outrun.
	env.Deploy("web", 1, harness.CPU("100m"))
	env.AwaitRunning("web", 1)
	env.Scale("web", 3)
	env.AwaitRunning("web", 3)
	if counts := env.PodsPerNode("web"); !slices.Equal(slices.Collect(maps.Values(counts)), []int{1, 1, 1}) {
		t.Errorf("the replicas are on %v, want one on each node", counts)
	}
}
