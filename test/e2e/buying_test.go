package e2e

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/kubelet"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/safety"
)

// With no node at all the scheduler skips PostFilter, so this needs the cluster to itself.
func TestFirstNodeIsBoughtOnceAcrossACrash(t *testing.T) {
	env := harness.Serial(t)
	env.Pool(harness.Types("c6i.xlarge"))
	env.Behave(kubelet.Behaviour{NeverRegister: true})

	// The product dies after EC2 has launched, and before it hears so.
	env.AWS.Inject(awssim.Fault{Action: "ec2:CreateFleet", Times: 1, Delay: harness.Patience})
	t.Cleanup(env.AWS.ClearFaults)
	env.Deploy("web", 2, harness.CPU("3"))
	env.Await("a launch", func() bool { return len(env.Launches()) > 0 })
	env.Crash()

	// Once the successor has bought for a later pod, it has had its chance to buy for the others again.
	env.AwaitClaims(2, karpv1.ConditionLaunched)
	env.Pod("later", harness.CPU("3"))
	env.AwaitEvent("later", "Nominated")
	env.Behave(kubelet.Behaviour{})
	env.AwaitRunning("", 3)
	env.ExpectLaunches(3)
}

func TestPendingPodsGetANodeAndGiveItBack(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool(harness.Types("c6i.xlarge", "m6i.xlarge", "c6i.4xlarge"), harness.Consolidate(karpv1.ConsolidationPolicyWhenEmpty, "0s"))
	env.Deploy("web", 3, harness.CPU("1"))

	pods := env.AwaitRunning("web", 3)
	claim := env.AwaitClaims(1, karpv1.ConditionReady)[0]
	instance, node := env.Instances()[0], env.GetNode(pods[0].Spec.NodeName)
	if instance.Type != "c6i.xlarge" {
		t.Errorf("bought %s, want the cheapest type that holds the pods", instance)
	}
	if claim.Status.NodeName != node.Name || claim.Status.ProviderID != node.Spec.ProviderID || instance.NodeName != node.Name {
		t.Errorf("claim %v, node %s and instance %s do not name each other", claim.Status, node.Name, instance)
	}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourcePods, corev1.ResourceEphemeralStorage} {
		if promised, got := claim.Status.Allocatable[name], node.Status.Allocatable[name]; promised.Cmp(got) != 0 {
			t.Errorf("the claim expects %s of %s, and the kubelet reports %s", &promised, name, &got)
		}
	}
	env.AwaitEvent(pods[0].Name, "Nominated", claim.Name, "c6i.xlarge", "$")

	env.Scale("web", 0)
	env.AwaitNoNodes()
	env.ExpectLaunches(1)
	if env.Safety.Judged(safety.Budgets, env.Name) == 0 {
		t.Error("the safety watcher did not see the disruption start, so it cannot hold the product to a budget")
	}
}

func TestRoomOnNodesInFlightIsUsed(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool(harness.Types("m6i.xlarge"))
	env.Behave(kubelet.Behaviour{NeverRegister: true})
	env.Pod("first", harness.CPU("1"))
	claim := env.AwaitClaims(1, karpv1.ConditionLaunched)[0]

	env.Pod("unregistered", harness.CPU("1"))
	env.AwaitEvent("unregistered", "Nominated", claim.Name)

	env.Behave(kubelet.Behaviour{NotReady: true})
	env.AwaitClaims(1, karpv1.ConditionRegistered)
	env.Pod("not-ready", harness.CPU("1"))
	env.AwaitEvent("not-ready", "Nominated")

	env.Behave(kubelet.Behaviour{})
	env.AwaitRunning("", 3)
	env.ExpectLaunches(1)
}

func TestDaemonSetsAreCounted(t *testing.T) {
	env := harness.Parallel(t)
	env.DaemonSet("agent", harness.CPU("1"))
	env.DaemonSet("elsewhere", harness.CPU("3"), harness.Select(corev1.LabelArchStable, "arm64"))
	env.Pool(harness.Types("c6i.large", "c6i.xlarge", "c6i.2xlarge"))
	env.Pod("web", harness.CPU("1500m"))

	env.AwaitRunning("web", 1)
	env.AwaitRunning("agent", 1)
	if launches := env.Launches(); len(launches) != 1 || launches[0].Type != "c6i.xlarge" {
		t.Errorf("launched %v, want one c6i.xlarge: room for the pod and for the one DaemonSet that runs there", launches)
	}
}

func TestHeavierPoolIsUsedUpToItsLimit(t *testing.T) {
	env := harness.Parallel(t)
	heavy := env.Pool(harness.Suffix("heavy"), harness.Weight(100), harness.Types("m6i.xlarge"), harness.Limit(corev1.ResourceCPU, "10"))
	cheap := env.Pool(harness.Suffix("cheap"), harness.Weight(10), harness.Types("c6i.xlarge"))
	env.Deploy("web", 3, harness.CPU("3"))

	env.AwaitRunning("web", 3)
	perPool := map[string]int{}
	for _, instance := range env.Launches() {
		perPool[instance.Pool]++
	}
	if perPool[heavy.Name] != 2 || perPool[cheap.Name] != 1 {
		t.Errorf("launches per pool: %v, want 2 in the heavy pool and 1 in the cheap one", perPool)
	}
	if judged := env.Safety.Judged(safety.Limits, heavy.Name); judged < 4 {
		t.Errorf("the safety watcher checked the limit %d times, want at each claim's creation and launch", judged)
	}
}

func TestTaintedPoolServesOnlyPodsThatTolerateIt(t *testing.T) {
	env := harness.Parallel(t)
	const taint = "example.com/dedicated"
	env.Pool(harness.Taint(taint))
	env.Pod("tolerant", harness.CPU("100m"), harness.Tolerate(taint))
	env.Pod("intolerant", harness.CPU("100m"))

	pod := env.AwaitRunning("tolerant", 1)[0]
	env.AwaitEvent("intolerant", "", env.Name, taint)
	if !harness.HasTaint(env.GetNode(pod.Spec.NodeName), taint) || env.Pods("intolerant")[0].Spec.NodeName != "" {
		t.Error("the node lacks the pool's taint, or the pod that does not tolerate it is bound")
	}
	env.ExpectLaunches(1)
}

func TestPodsAreToldWhyNothingIsBought(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool(harness.Types("c6i.xlarge"), harness.Limit(corev1.ResourceCPU, "2"))
	env.Pod("huge", harness.CPU("64"))
	env.Pod("misplaced", harness.Select(corev1.LabelTopologyZone, "us-east-1z"))
	env.Pod("capped", harness.CPU("1"))

	env.AwaitEvent("huge", "", env.Name, "cpu")
	// Whether the message goes through the pools one by one depends on those of the other tests.
	env.AwaitEvent("misplaced", "", "No node can be bought", "the pod needs "+corev1.LabelTopologyZone+" In [us-east-1z]")
	env.AwaitEvent("capped", "", env.Name, "limit")
	env.ExpectLaunches(0)

	env.EditPool(env.Name, harness.Limit(corev1.ResourceCPU, "4"))
	env.AwaitRunning("capped", 1)
	env.ExpectLaunches(1)
}

func TestOnlyPodsThatWaitForUsAreBoughtFor(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool(harness.Types("c6i.xlarge"))
	// All three look alike, but for one field.
	same := func(pod *corev1.PodTemplateSpec) { pod.Labels[harness.AppLabel] = "web" }
	env.Pod("gated", same, harness.CPU("3"), func(pod *corev1.PodTemplateSpec) {
		pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/wait"}}
	})
	env.Pod("foreign", same, harness.CPU("3"), func(pod *corev1.PodTemplateSpec) { pod.Spec.SchedulerName = "another-scheduler" })
	env.Pod("ours", same, harness.CPU("3"))

	if pod := env.AwaitRunning("web", 1)[0]; pod.Name != "ours" {
		t.Errorf("%s runs, want ours", pod.Name)
	}
	env.ExpectLaunches(1)
}

func TestEveryImageFamilyJoinsAtTheExpectedSize(t *testing.T) {
	t.Parallel()
	for _, alias := range []string{"al2023@latest", "bottlerocket@latest", "windows2022@latest"} {
		t.Run(alias, func(t *testing.T) {
			env := harness.Parallel(t)
			env.Class(func(class *awsv1.EC2NodeClass) {
				class.Spec.AMISelectorTerms = []awsv1.AMISelectorTerm{{Alias: alias}}
				class.Spec.Kubelet = &awsv1.KubeletConfiguration{MaxPods: new(int32(20))}
			})
			env.Pool(harness.Types("m6i.large"))
			env.Pod("web", harness.CPU("1"))

			node := env.GetNode(env.AwaitRunning("web", 1)[0].Spec.NodeName)
			claim := env.ClaimOf(node.Name)
			sized := []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourcePods, corev1.ResourceEphemeralStorage}
			if node.Status.Allocatable.Pods().Value() != 20 || slices.ContainsFunc(sized, func(name corev1.ResourceName) bool {
				return !claim.Status.Allocatable[name].Equal(node.Status.Allocatable[name])
			}) {
				t.Errorf("the claim expects %v, and the kubelet reports %v", claim.Status.Allocatable, node.Status.Allocatable)
			}
		})
	}
}
