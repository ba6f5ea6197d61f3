package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

var (
	spotAndOnDemand  = harness.Require(karpv1.LabelCapacityType, karpv1.CapacityTypeSpot, karpv1.CapacityTypeOnDemand)
	sixtyPercentSpot = harness.Annotate(spotshare.Annotation, "60")
)

func sidesOf(env *harness.Env, pods []*corev1.Pod) (tally spotshare.Counts) {
	for _, pod := range pods {
		if node := env.GetNode(pod.Spec.NodeName); node != nil {
			tally.Add(spotshare.CapacityTypeOf(node), 1)
		}
	}
	return tally
}

func expectSides(env *harness.Env, spot, onDemand int) {
	env.T.Helper()
	if got := sidesOf(env, env.AwaitRunning("web", spot+onDemand)); got != (spotshare.Counts{Spot: spot, OnDemand: onDemand}) {
		env.T.Fatalf("the pods are %+v, want %d on spot and %d on demand", got, spot, onDemand)
	}
}

func TestSpotShareHoldsThroughScaleUpAndConsolidation(t *testing.T) {
	env := harness.Parallel(t)
	// One node of each side has room for all twenty pods, so the scale-up is the scheduler's alone.
	env.Pool(spotAndOnDemand, harness.Types("m6i.8xlarge"))
	env.Deploy("web", 10, harness.CPU("1"), sixtyPercentSpot)
	expectSides(env, 6, 4)
	env.Scale("web", 20)
	expectSides(env, 12, 8)
	env.ExpectLaunches(2)

	env.EditPool(env.Name, harness.Types("m6i.8xlarge", "m6i.4xlarge"), underutilized)
	env.Await("the on-demand node to be replaced", func() bool { return consolidations(env, "made") == 1 && len(env.Nodes()) == 2 })
	expectSides(env, 12, 8)
}

func TestSpotShareRunsOnDemandWhileSpotIsSoldOut(t *testing.T) {
	env := harness.Parallel(t)
	// No other test buys this.
	const instanceType = "c7g.4xlarge"
	env.Must(env.AWS.SellOut(awssim.Pool{InstanceType: instanceType, CapacityType: karpv1.CapacityTypeSpot}))
	env.Pool(spotAndOnDemand, harness.Types(instanceType), harness.Require(corev1.LabelArchStable, "arm64"))
	env.Deploy("web", 10, harness.CPU("1"), sixtyPercentSpot)
	expectSides(env, 0, 10)
	env.ExpectLaunches(1)
}

func TestBadSpotPercentGetsAnEventAndTheDefault(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool(spotAndOnDemand)
	env.Deploy("web", 2, harness.CPU("1"), harness.Annotate(spotshare.Annotation, "half"))
	env.AwaitEvent("", "InvalidSpotPercent", spotshare.Annotation, `"half"`)
	expectSides(env, 2, 0)
}

func TestPodsReturnToSpotOnceThereIsSome(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool(harness.Types("m6i.xlarge"), underutilized)
	env.Deploy("web", 2, harness.CPU("3"), sixtyPercentSpot)
	expectSides(env, 0, 2)

	env.EditPool(env.Name, spotAndOnDemand)
	env.AwaitEvent("", "ConsolidationApproved", "spot share of 60%")
	env.Await("a pod on each side", func() bool {
		return len(env.Nodes()) == 2 && sidesOf(env, env.Running("web")) == spotshare.Counts{Spot: 1, OnDemand: 1}
	})
	env.ExpectLaunches(3)
}
