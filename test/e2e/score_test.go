package e2e

import (
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
)

func TestReplicasSpreadUnlessThePoolSaysNot(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool(harness.Types("m6i.2xlarge"))
	for i, cpu := range []string{"5", "500m", "500m"} {
		zone := env.Catalog.Zones[i]
		env.Pod(zone, harness.CPU(cpu), harness.Select(corev1.LabelTopologyZone, zone))
	}
	env.AwaitRunning("", 3)
	expect := func(app string, want ...int) {
		t.Helper()
		// The first pod may outrun the scheduler's sight of its ReplicaSet or of a change to the pool. It goes to the fullest node either way.
		env.Deploy(app, 1, harness.CPU("100m"))
		env.AwaitRunning(app, 1)
		env.Scale(app, 3)
		env.AwaitRunning(app, 3)
		if counts := env.PodsPerNode(app); !slices.Equal(slices.Collect(maps.Values(counts)), want) {
			t.Errorf("the replicas of %s are on %v, want %v", app, counts, want)
		}
	}
	expect("spread", 1, 1, 1)
	env.EditPool(env.Name, func(pool *karpv1.NodePool) {
		metav1.SetMetaDataAnnotation(&pool.ObjectMeta, karpv1.AnnotationDefaultSpread, "false")
	})
	expect("packed", 3)
}
