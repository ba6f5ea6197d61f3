package app

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1alpha1"
	karpfake "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/clientset/versioned/fake"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/simulator"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/explain"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// testCluster is a cluster of one pool of m6i.large nodes, which cost $0.096, in another region than that of the built-in prices.
type testCluster struct {
	pool         *karpv1.NodePool
	core, custom []runtime.Object
	features     report.Features
	// overlays are apart because the fake would guess their plural wrongly.
	overlays []*v1alpha1.NodeOverlay
	// forbidden are the resources that may not be listed.
	forbidden []string
}

func newTestCluster(budgets ...karpv1.Budget) *testCluster {
	pool := &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "general"}}
	pool.Spec.Template.Spec.NodeClassRef = karpv1.NodeClassReference{Group: awsv1.Group, Kind: awsv1.KindEC2NodeClass, Name: "default"}
	pool.Spec.Template.Spec.Requirements = []karpv1.Requirement{
		{Key: corev1.LabelInstanceTypeStable, Operator: corev1.NodeSelectorOpIn, Values: []string{"m6i.large"}},
		{Key: karpv1.LabelCapacityType, Operator: corev1.NodeSelectorOpIn, Values: []string{karpv1.CapacityTypeOnDemand}}}
	pool.Spec.Disruption = karpv1.Disruption{ConsolidateAfter: "0s", Budgets: budgets}
	class := &awsv1.EC2NodeClass{ObjectMeta: metav1.ObjectMeta{Name: "default"},
		Spec:   awsv1.EC2NodeClassSpec{AMISelectorTerms: []awsv1.AMISelectorTerm{{Alias: "al2023@latest"}}},
		Status: awsv1.EC2NodeClassStatus{Subnets: []awsv1.Subnet{{Zone: "eu-west-1a"}}}}
	return &testCluster{pool: pool, custom: []runtime.Object{pool, class}}
}

func (c *testCluster) node(name string, podCPUs ...string) *karpv1.NodeClaim {
	meta := metav1.ObjectMeta{Name: name, UID: types.UID(name), Labels: map[string]string{corev1.LabelHostname: name, karpv1.LabelNodePool: c.pool.Name, karpv1.LabelInitialized: "true",
		corev1.LabelInstanceTypeStable: "m6i.large", corev1.LabelTopologyZone: "eu-west-1a", karpv1.LabelCapacityType: karpv1.CapacityTypeOnDemand}}
	size := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1930m"), corev1.ResourceMemory: resource.MustParse("6Gi"), corev1.ResourcePods: resource.MustParse("29")}
	claim := &karpv1.NodeClaim{ObjectMeta: meta, Spec: karpv1.NodeClaimSpec{NodeClassRef: c.pool.Spec.Template.Spec.NodeClassRef},
		Status: karpv1.NodeClaimStatus{ProviderID: name, NodeName: name, Capacity: size}}
	condition.SetTrue(claim, karpv1.ConditionInitialized, time.Now().Add(-time.Hour))
	c.custom = append(c.custom, claim)
	c.core = append(c.core, &corev1.Node{ObjectMeta: meta, Spec: corev1.NodeSpec{ProviderID: name},
		Status: corev1.NodeStatus{Allocatable: size, Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}})
	for i, cpu := range podCPUs {
		c.pod(fmt.Sprintf("%s-%d", name, i), cpu).Spec.NodeName = name
	}
	return claim
}

func (c *testCluster) pod(name, cpu string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name),
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: name, Controller: new(true)}}}, Spec: corev1.PodSpec{SchedulerName: "karpenter-scheduler",
		Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}}}}}}
	c.core = append(c.core, pod)
	return pod
}

func (c *testCluster) view(t *testing.T) *clusterView {
	t.Helper()
	kubeClient := fake.NewSimpleClientset(c.core...)
	shared := informers.NewSharedInformerFactory(kubeClient, 0)
	filters := must(simulator.New(t.Context(), simulator.Config{Informers: shared, Client: kubeClient}))
	custom := karpfake.NewSimpleClientset(c.custom...)
	for _, o := range c.overlays {
		must(custom.KarpenterV1alpha1().NodeOverlays().Create(t.Context(), o, metav1.CreateOptions{}))
	}
	for _, name := range c.forbidden {
		forbid := func(action clienttesting.Action) (bool, runtime.Object, error) {
			return true, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), "", errors.New("no role allows it"))
		}
		kubeClient.PrependReactor("list", name, forbid)
		custom.PrependReactor("list", name, forbid)
	}
	view := must(newClusterView(kube.Clients{Kube: kubeClient, Karpenter: custom}, shared, filters,
		explain.Options{Features: c.features, Serves: func(name string) bool { return name == "karpenter-scheduler" }}))
	if err := view.Load(t.Context()); err != nil {
		t.Fatal(err)
	}
	if notes := must(view.loadPrices(t.Context(), priceSource{kind: pricesBuiltIn})); len(notes) != 2 || !strings.Contains(notes[1], "stand in for those of eu-west-1a") {
		t.Errorf("the notes on prices are %q", notes)
	}
	return view
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestExplainPodStates(t *testing.T) {
	c := newTestCluster()
	c.node("a", "1")
	c.pod("small", "500m")
	c.pod("large", "1500m")
	c.pod("huge", "3")
	c.pod("gated", "1").Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/quota"}}
	c.pod("foreign", "1").Spec.SchedulerName = "volcano"
	c.pod("nominated", "100m").Status.NominatedNodeName = "a"
	c.pod("stale", "100m").Status.NominatedNodeName = "gone"
	view := c.view(t)
	for name, want := range map[string]struct {
		state    report.PodState
		fragment string
	}{
		"a-0":       {report.Bound, "a (m6i.large, on-demand, eu-west-1a, NodePool general, $0.0960 an hour)"},
		"small":     {report.Fits, "a (m6i.large"},
		"large":     {report.NeedsNode, "a new node (m6i.large, on-demand, eu-west-1a"},
		"huge":      {report.Unplaceable, "NodePool general: the pod needs 3 cpu"},
		"gated":     {report.Ignored, "example.com/quota"},
		"foreign":   {report.Ignored, "volcano"},
		"nominated": {report.Preempting, "node a"},
		"stale":     {report.Fits, "fits on a node"},
	} {
		if got := must(view.Pod(t.Context(), "shop", name)); got.State != want.state || !strings.Contains(got.Text(), want.fragment) {
			t.Errorf("pod %s is %s, want %+v:\n%s", name, got.State, want, got.Text())
		}
	}
}

func TestExplainCountsEmptyNodesWithinTheBudget(t *testing.T) {
	c := newTestCluster(karpv1.Budget{Nodes: "1"})
	c.node("a")
	c.node("b")
	got := must(c.view(t).Savings(t.Context()))
	if got.HourlySaving != 0.096 || got.LaterHourlySaving != 0.096 || len(got.Stays) != 1 || got.Stays[0].Cause != consolidate.AwaitsTurn {
		t.Errorf("got\n%s", got.Text())
	}
}

func TestExplainNamesWhatKeepsADestinationAnyway(t *testing.T) {
	c := newTestCluster()
	c.node("pinned")
	c.node("spare", "300m")
	pod := c.pod("local", "1")
	pod.Spec.NodeName, pod.Spec.NodeSelector = "pinned", map[string]string{corev1.LabelHostname: "pinned"}
	view := c.view(t)
	if got := must(view.Node(t.Context(), "pinned")); got.Cause != consolidate.NoRoom || got.Pod != "shop/local" {
		t.Errorf("got\n%s", got.Text())
	}
	if got := must(view.Node(t.Context(), "spare")); !strings.Contains(got.Text(), "pod shop/spare-0 moves to pinned") {
		t.Errorf("got\n%s", got.Text())
	}
}

func TestExplainNamesTheBudgetThatKeepsADriftedNode(t *testing.T) {
	c := newTestCluster(karpv1.Budget{Nodes: "0", Reasons: []karpv1.DisruptionReason{karpv1.DisruptionReasonDrifted}})
	condition.Set(c.node("a", "1"), karpv1.ConditionDrifted, metav1.ConditionTrue, "AMIDrift", "", time.Now())
	if got := must(c.view(t).Node(t.Context(), "a")); got.Drift != "AMIDrift" || !strings.Contains(got.DriftBlocker, "allow no node to go for being Drifted") {
		t.Errorf("got\n%s", got.Text())
	}
}

// One pass verifies only so many moves, and this cluster needs more.
func TestSavingsOfSeveralPassesPromiseNoRoomTwice(t *testing.T) {
	const nodes = 160
	c := newTestCluster()
	for i := range nodes {
		c.node(fmt.Sprintf("n%03d", i), "900m")
	}
	got := must(c.view(t).Savings(t.Context()))
	removed, received := map[string]bool{}, map[string]int{}
	for _, move := range got.Moves {
		for _, node := range move.Remove {
			removed[node.Node] = true
		}
		for _, pod := range move.Pods {
			received[pod.Node]++
		}
	}
	for node, pods := range received {
		if pods > 1 || removed[node] {
			t.Errorf("node %q is to take %d pods; it is to go: %t", node, pods, removed[node])
		}
	}
	if len(removed) != nodes/2 || len(got.Stays) != nodes/2 || math.Abs(got.HourlySaving-got.HourlyCost/2) > 1e-9 || got.Unfinished {
		t.Errorf("%d nodes go and %d stay, which saves %.4f of %.4f; unfinished: %t", len(removed), len(got.Stays), got.HourlySaving, got.HourlyCost, got.Unfinished)
	}
}

func TestMain(m *testing.M) {
	// Before any test has informers that log.
	silenceLibraries()
	m.Run()
}

func TestExplainSaysWhatIsWrong(t *testing.T) {
	kubeconfig := func(server *httptest.Server) string {
		t.Cleanup(server.Close)
		path := filepath.Join(t.TempDir(), "kubeconfig")
		content := fmt.Sprintf("{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}", server.URL)
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return " --prices=built-in --kubeconfig " + path
	}
	answering := func(status int) string {
		return kubeconfig(httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })))
	}
	hangingUp := kubeconfig(httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })))
	failing := answering(http.StatusInternalServerError)
	for args, cause := range map[string]string{
		"":                                             "pod, node, nodes or savings",
		"pod" + failing:                                "name one pod",
		"pod a/b/c" + failing:                          "NAMESPACE/NAME",
		"pod a/b -n c" + failing:                       "not in --namespace=c",
		"savings -o xml" + failing:                     "--output",
		"savings" + failing + " --prices=free":         "--prices",
		"savings --catalog c.json" + failing:           "exclude each other",
		"savings --context other" + failing:            "other",
		"savings --timeout 100ms" + failing:            "--timeout=100ms",
		"savings" + hangingUp:                          "cannot reach the API server",
		"savings" + answering(http.StatusUnauthorized): "credentials",
		"savings" + answering(http.StatusNotFound):     "CRDs",
	} {
		cmd := newKubectlPluginCommand("/usr/bin/kubectl-karpenter")
		cmd.SetArgs(strings.Fields("explain " + args))
		cmd.SetOut(io.Discard)
		if err := cmd.ExecuteContext(t.Context()); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("explain %s: got %v, want %q", args, err, cause)
		}
	}
}

func TestKubectlPluginHasHelpAndAVersion(t *testing.T) {
	for flag, want := range map[string]string{"--version": "built on Kubernetes", "--help": "kubectl karpenter"} {
		var out strings.Builder
		cmd := newKubectlPluginCommand("kubectl-karpenter")
		cmd.SetArgs([]string{flag})
		cmd.SetOut(&out)
		if err := cmd.ExecuteContext(t.Context()); err != nil || !strings.Contains(out.String(), want) {
			t.Errorf("%s: got %v and %q", flag, err, out.String())
		}
	}
}
