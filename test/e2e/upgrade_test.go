package e2e

import (
	"flag"
	"maps"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

var released = flag.String("released", "", "the binary of the first release, which make test-upgrade builds")

// The first release is killed with work of every kind in flight, each in a pool of its own, and this build takes over.
func TestUpgradeReplacesLosesAndBuysNothing(t *testing.T) {
	if *released == "" {
		t.Skip("make test-upgrade runs this test")
	}
	env := harness.Serial(t)
	env.RestartProduct(sandbox.ProductOptions{Binary: *released})
	poolOf := func(app string) string { return env.Name + "-" + app }
	deploy := func(app string, replicas int32) {
		env.Pool(harness.Suffix(app), harness.Types("m6i.large"), harness.Consolidate(karpv1.ConsolidationPolicyWhenEmpty, "0s"))
		env.Deploy(app, replicas, harness.CPU("1500m"), harness.Select(karpv1.LabelNodePool, poolOf(app)))
	}
	claimsOf := func(app string) []*karpv1.NodeClaim {
		return slices.DeleteFunc(env.Claims(), func(claim *karpv1.NodeClaim) bool { return claim.Labels[karpv1.LabelNodePool] != poolOf(app) })
	}
	// The keys are spelt out, so that no change to the product's constants can change them too.
	awaitStored := func(app, key string) {
		env.Await("a claim of "+app+" with the annotation "+key, func() bool {
			return slices.ContainsFunc(claimsOf(app), func(claim *karpv1.NodeClaim) bool { return claim.Annotations["karpenter-scheduler/"+key] != "" })
		})
	}

	// Nodes at rest, and a node that only holds a buffer's spare room.
	deploy("steady", 2)
	deploy("spare", 0)
	deploy("moving", 1)
	deploy("replacing", 1)
	env.ApplyYAML("apiVersion: autoscaling.x-k8s.io/v1beta1\nkind: CapacityBuffer\nmetadata: {name: spare}\nspec: {scalableRef: {kind: Deployment, name: spare}, replicas: 1}")
	steady := env.AwaitRunning("steady", 2)
	source := env.ClaimOf(env.AwaitRunning("moving", 1)[0].Spec.NodeName)
	replaced := env.ClaimOf(env.AwaitRunning("replacing", 1)[0].Spec.NodeName)
	awaitSpareRoom(env, 1)
	awaitStored("spare", "headroom")

	// A move whose replacement is up, and which waits for a PodDisruptionBudget before it evicts.
	env.Kubelets.SetBehaviour(instanceOf(source), bootsAsUsual)
	env.Kubelets.SetBehaviour(poolOf("moving"), bootsNever)
	env.EditPool(poolOf("moving"), newRelease)
	awaitStored("moving", "move.v1")
	env.PDB("moving", 0)
	env.Kubelets.SetBehaviour(poolOf("moving"), bootsAsUsual)
	env.AwaitClaims(6, karpv1.ConditionInitialized)

	// A move whose replacement still boots.
	env.Kubelets.SetBehaviour(instanceOf(replaced), bootsAsUsual)
	env.Kubelets.SetBehaviour(poolOf("replacing"), bootsNever)
	env.EditPool(poolOf("replacing"), newRelease)
	awaitStored("replacing", "move.v1")

	// A node that boots, with a slot for a pending pod.
	env.Kubelets.SetBehaviour(poolOf("booting"), bootsNever)
	deploy("booting", 1)
	awaitStored("booting", "slots")
	awaitStored("booting", "purchase")
	env.AwaitClaims(8, karpv1.ConditionLaunched)

	// A launch that EC2 has made, and whose answer the release never gets.
	t.Cleanup(env.AWS.ClearFaults)
	env.AWS.Inject(awssim.Fault{Action: "ec2:CreateFleet", Times: 1, Delay: time.Minute})
	deploy("launching", 1)
	awaitStored("launching", "launch")
	env.Await("the last launch", func() bool { return len(env.Launches()) == 9 })
	if !closed(env, source) || !closed(env, replaced) || claimsOf("launching")[0].Status.ProviderID != "" {
		t.Fatal("a move or the launch is no longer in flight")
	}
	kept := slices.DeleteFunc(env.Claims(), func(claim *karpv1.NodeClaim) bool { return claim.Name == source.Name || claim.Name == replaced.Name })

	env.StopProduct()
	env.Must(env.Kube.PolicyV1().PodDisruptionBudgets(env.Name).Delete(env.Ctx, "moving", metav1.DeleteOptions{}))
	env.RestartProduct(sandbox.ProductOptions{})
	env.Kubelets.SetBehaviour(poolOf("booting"), bootsAsUsual)

	awaitRemoved(env, source)
	env.Kubelets.SetBehaviour(poolOf("replacing"), bootsAsUsual)
	awaitRemoved(env, replaced)
	for _, app := range []string{"moving", "replacing", "booting", "launching"} {
		env.AwaitRunning(app, 1)
	}
	// An empty node that comes and goes shows that this build has had its chance to remove the others.
	deploy("probe", 1)
	env.AwaitRunning("probe", 1)
	env.Scale("probe", 0)
	env.Await("the empty node to go", func() bool { return len(claimsOf("probe")) == 0 })

	env.ExpectLaunches(10)
	for _, was := range kept {
		if claim := env.GetClaim(was.Name); claim == nil || claim.DeletionTimestamp != nil || condition.IsTrue(claim, karpv1.ConditionDrifted) {
			t.Errorf("NodeClaim %s is gone, is going or has drifted: %+v", was.Name, claim)
		}
	}
	for _, was := range steady {
		if onNodes := env.PodsPerNode("steady"); onNodes[was.Spec.NodeName] != 1 {
			t.Errorf("pod %s has left its node: the pods are on %v", was.Name, slices.Collect(maps.Keys(onNodes)))
		}
	}
	awaitSpareRoom(env, 1)
}
