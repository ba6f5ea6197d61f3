package e2e

import (
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/kubelet"
)

var underutilized = harness.Consolidate(karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized, "0s")

func consolidations(env *harness.Env, outcome string) float64 {
	return env.Metric("karpenter_scheduler_consolidation_moves_total", `nodepool="`+env.Name+`"`, `outcome="`+outcome+`"`)
}

func isDisrupted(node *corev1.Node) bool { return harness.HasTaint(node, karpv1.TaintKeyDisrupted) }

// The small pod would fit on either node that stays, and the large one only on the emptier.
func TestConsolidationKeepsItsPlan(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool(harness.Types("m6i.xlarge"))
	env.Deploy("large", 1, harness.CPU("2500m"))
	env.Deploy("small", 1, harness.CPU("1"))
	env.Deploy("filler", 1, harness.CPU("400m"))
	for _, app := range []string{"large", "small", "filler"} {
		env.AwaitRunning(app, 1)
	}
	env.Deploy("c", 1, harness.CPU("2820m"), harness.DoNotDisrupt())
	c := env.AwaitRunning("c", 1)[0].Spec.NodeName
	env.Deploy("b", 1, harness.CPU("1320m"), harness.DoNotDisrupt())
	b := env.AwaitRunning("b", 1)[0].Spec.NodeName
	env.Scale("filler", 0)
	env.Await("the filler to go", func() bool { return len(env.Pods("filler")) == 0 })
	a := env.Running("large")[0].Spec.NodeName

	env.EditPool(env.Name, underutilized)
	env.AwaitEvent(a, "ConsolidationApproved", "saves $0.1920 an hour")
	env.Await("the pods to be where they were planned", func() bool {
		return env.GetNode(a) == nil && env.PodsPerNode("large")[b] == 1 && env.PodsPerNode("small")[c] == 1
	})
	env.ExpectLaunches(3)
	env.AwaitEvent(b, "Unconsolidatable", karpv1.AnnotationDoNotDisrupt)
	saved := env.Metric("karpenter_scheduler_consolidation_saved_dollars_per_hour_total", `nodepool="`+env.Name+`"`)
	if made := consolidations(env, "made"); made != 1 || math.Abs(saved-0.192) > 1e-9 {
		t.Errorf("the metrics count %v moves that save $%v", made, saved)
	}
}

func TestConsolidationSplitsABigNode(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool(harness.Types("c6i.4xlarge"))
	env.Deploy("web", 3, harness.CPU("3"))
	old := env.AwaitRunning("web", 3)

	env.Behave(kubelet.Behaviour{BootTime: 2 * time.Second, BootJitter: 2 * time.Second})
	env.EditPool(env.Name, harness.Types("c6i.xlarge", "c6i.2xlarge", "c6i.4xlarge"), underutilized)
	env.Await("the first eviction", func() bool {
		return !slices.EqualFunc(env.Running("web"), old, func(a, b *corev1.Pod) bool { return a.UID == b.UID && a.DeletionTimestamp == nil })
	})
	for _, claim := range env.Claims() {
		if node := env.GetNode(claim.Status.NodeName); claim.DeletionTimestamp == nil && (node == nil || node.Labels[karpv1.LabelInitialized] != "true") {
			t.Errorf("a pod was evicted before %s was initialised", claim.Name)
		}
	}
	env.Await("the big node to go", func() bool { return env.GetNode(old[0].Spec.NodeName) == nil && len(env.Running("web")) == 3 })
	var price float64
	for _, instance := range env.Launches()[1:] {
		price += instance.Price
	}
	if math.Abs(price-0.51) > 1e-9 {
		t.Errorf("the replacements cost $%v: %+v", price, env.Launches())
	}
}

func TestConsolidationIsDroppedWhenTheReplacementIsSoldOut(t *testing.T) {
	env := harness.Parallel(t)
	// No other test buys these.
	const dear, cheap = "r7g.2xlarge", "m7g.2xlarge"
	env.Pool(harness.Types(dear), harness.Require(corev1.LabelArchStable, "arm64"))
	env.Deploy("db", 1, harness.CPU("6"), harness.Memory("20Gi"))
	pod := env.AwaitRunning("db", 1)[0]

	env.Must(env.SellOut(cheap))
	env.EditPool(env.Name, harness.Types(dear, cheap), underutilized)
	env.Await("the move to be dropped and the taint lifted", func() bool {
		return consolidations(env, "dropped") >= 1 && len(env.Claims()) == 1 && !isDisrupted(env.GetNode(pod.Spec.NodeName))
	})
	env.AwaitEvent(pod.Spec.NodeName, "Unconsolidatable", "cheapest room")
	env.ExpectLaunches(1)
	if now := env.Running("db"); len(now) != 1 || now[0].UID != pod.UID {
		t.Error("the pod was evicted")
	}
}

func TestConsolidationOfAnotherSchedulersPods(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool(harness.Types("m6i.xlarge"), harness.Budgets(karpv1.Budget{Nodes: "1"}))
	env.Deploy("filler", 3, harness.CPU("3"))
	env.AwaitRunning("filler", 3)
	env.Deploy("web", 3, harness.CPU("800m"), harness.DefaultScheduler())
	env.AwaitRunning("web", 3)
	env.Scale("filler", 0)
	env.Await("the filler to go", func() bool { return len(env.Pods("filler")) == 0 })

	shunned := func(node *corev1.Node) bool { return harness.HasTaint(node, consolidate.TaintConsolidating.Key) }
	env.EditPool(env.Name, underutilized)
	env.Await("the node that goes second to be shunned", func() bool { return slices.ContainsFunc(env.Nodes(), shunned) })
	env.Await("one node with all the pods", func() bool {
		nodes := env.Nodes()
		return len(nodes) == 1 && len(env.Running("web")) == 3 && !shunned(nodes[0])
	})
	env.ExpectLaunches(3)
	if moved := env.Metric("karpenter_scheduler_consolidation_pods_moved_total", `nodepool="`+env.Name+`"`); moved != 2 {
		t.Errorf("%v pods were moved, want 2", moved)
	}
}

func TestScaleDownEmptiesWholeNodes(t *testing.T) {
	env := harness.Parallel(t)
	env.Pool(harness.Types("m6i.xlarge"), harness.Consolidate(karpv1.ConsolidationPolicyWhenEmpty, "1h"))
	env.Deploy("web", 9, harness.CPU("1200m"))
	env.Deploy("own", 1, harness.Annotate(corev1.PodDeletionCost, "5"))
	env.AwaitRunning("web", 9)
	env.AwaitRunning("own", 1)
	// An edit of the pool spares the wait for the next pass.
	env.EditPool(env.Name, harness.Weight(1))
	env.Await("every pod to have a cost", func() bool {
		return !slices.ContainsFunc(env.Pods("web"), func(pod *corev1.Pod) bool { return pod.Annotations[corev1.PodDeletionCost] == "" })
	})

	env.Scale("web", 6)
	env.Await("the scale-down", func() bool { return len(env.Pods("web")) == 6 })
	if counts := slices.Collect(maps.Values(env.PodsPerNode("web"))); !slices.Equal(counts, []int{3, 3}) {
		t.Errorf("the nodes are left with %v pods", counts)
	}
	if own := env.Pods("own")[0].Annotations; own[corev1.PodDeletionCost] != "5" || own[consolidate.AnnotationDeletionCost] != "" {
		t.Errorf("the pod with a cost of its own has %v", own)
	}
}
