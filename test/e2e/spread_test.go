package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
)

// The first replacement has room for all three replicas, so the cheapest plan would gather them.
func TestDriftKeepsReplicasInTwoZones(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool(harness.Types("m6i.large"), harness.Require(corev1.LabelTopologyZone, "us-east-1a"), harness.Budgets(karpv1.Budget{Nodes: "1"}))
	env.Deploy("web", 2, harness.CPU("800m"))
	env.AwaitRunning("web", 2)
	env.EditPool(env.Name, harness.Require(corev1.LabelTopologyZone, "us-east-1a", "us-east-1c"))
	env.Scale("web", 3)
	zones := func() sets.Set[string] {
		zones := sets.New[string]()
		for _, pod := range env.AwaitRunning("web", 3) {
			zones.Insert(env.GetNode(pod.Spec.NodeName).Labels[corev1.LabelTopologyZone])
		}
		return zones
	}
	if got := zones(); len(got) != 2 {
		t.Fatalf("the third replica has left all in %v", sets.List(got))
	}

	old := env.AwaitClaims(2, karpv1.ConditionReady)
	env.EditPool(env.Name, harness.Types("m6i.xlarge"))
	awaitRemoved(env, old[0])
	awaitRemoved(env, old[1])
	if got := zones(); len(got) != 2 {
		t.Errorf("after the drift all replicas are in %v", sets.List(got))
	}
}
