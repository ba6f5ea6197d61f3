package app

import (
	"context"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/manifest"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/explain"
)

const (
	livePool = `
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: general}
spec:
  disruption: {consolidateAfter: 0s, budgets: [{nodes: "1"}]}
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: node.kubernetes.io/instance-type, operator: In, values: [m6i.large]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
`
	liveClass = `
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: default}
spec:
  role: node
  amiSelectorTerms: [{alias: al2023@v20260101}]
  subnetSelectorTerms: [{tags: {cluster: shop}}]
  securityGroupSelectorTerms: [{id: sg-1}]
`
)

func loadText(text string) *manifest.Set {
	return must(manifest.Load([]string{"-"}, strings.NewReader(text)))
}

// newKarpenterCluster has the pool and the class as the API server stores them, and nodes with these pods whose claims have Karpenter's hashes.
func newKarpenterCluster(pool string, podCPUs ...string) *testCluster {
	live := loadText(pool + "---" + liveClass)
	live.NodeClasses[0].Status = awsv1.EC2NodeClassStatus{Subnets: []awsv1.Subnet{{ID: "subnet-1", Zone: "eu-west-1a"}}, SecurityGroups: []awsv1.SecurityGroup{{ID: "sg-1"}}}
	c := &testCluster{pool: live.NodePools[0], custom: []runtime.Object{live.NodePools[0], live.NodeClasses[0]}}
	for i, cpus := range podCPUs {
		c.node(fmt.Sprintf("n%d", i), strings.Fields(cpus)...).Annotations = map[string]string{
			karpv1.AnnotationNodePoolHash: "123", karpv1.AnnotationNodePoolHashVersion: "v3",
			awsv1.AnnotationEC2NodeClassHash: "456", awsv1.AnnotationEC2NodeClassHashVersion: "v4"}
	}
	return c
}

func (c *testCluster) podNamed(name string) *corev1.Pod {
	for _, object := range c.core {
		if pod, is := object.(*corev1.Pod); is && pod.Name == name {
			return pod
		}
	}
	panic("there is no pod " + name)
}

func outlookOf(t *testing.T, view *clusterView, files string) *report.Savings {
	t.Helper()
	var edits *explain.Edits
	if files != "" {
		edits, _ = view.propose(loadText(files))
	}
	return must(view.Outlook(t.Context(), edits, time.Now().Add(time.Hour)))
}

// wantNodes checks the end state of a cluster whose nodes all cost $0.096.
func wantNodes(t *testing.T, got *report.Savings, nodes, evictions int) {
	t.Helper()
	if got.FinalNodes != nodes || math.Abs(got.FinalHourlyCost-0.096*float64(nodes)) > 1e-9 || got.Evictions != evictions || got.Unfinished {
		t.Errorf("want %d nodes after %d evictions, got\n%s", nodes, evictions, got.Text())
	}
}

func TestOutlookGoesPastTheBudgetAndAddsUp(t *testing.T) {
	c := newKarpenterCluster(livePool, "900m", "900m", "900m", "900m", "")
	c.podNamed("n0-0").Namespace = "data"
	got := outlookOf(t, c.view(t), "")
	wantNodes(t, got, 2, 2)
	wantEqual(t, got.Pools, []report.PoolCost{{Cost: report.Cost{Name: "general", HourlyCost: 0.48, FinalHourlyCost: 0.192, Evictions: 2}, Nodes: 5, FinalNodes: 2}})
	today, final, evictions := got.IdleHourlyCost, got.FinalIdleHourlyCost, 0
	for _, namespace := range got.Namespaces {
		today, final, evictions = today+namespace.HourlyCost, final+namespace.FinalHourlyCost, evictions+namespace.Evictions
	}
	if len(got.Namespaces) != 2 || math.Abs(today-0.48) > 1e-6 || math.Abs(final-0.192) > 1e-6 || evictions != 2 || got.HandedOver != nil {
		t.Errorf("the namespaces do not add up:\n%s", got.Text())
	}
	wantIn(t, got.Text(), "come to rest at $0.1920 an hour", "60% less, on 2 nodes in place of 5, after 2 evictions")
	wantEqual(t, string(must(json.Marshal(outlookOf(t, c.view(t), "")))), string(must(json.Marshal(got))))

	cut := must(c.view(t).Outlook(t.Context(), nil, time.Now()))
	wantEqual(t, []any{cut.Unfinished, cut.FinalHourlyCost}, []any{true, 0.48})
}

func TestOutlookPricesWhatBlocksTheRest(t *testing.T) {
	c := newKarpenterCluster(livePool, "300m", "300m", "300m", "300m")
	for _, name := range []string{"n0-0", "n1-0", "n2-0"} {
		c.podNamed(name).Annotations = map[string]string{karpv1.AnnotationDoNotDisrupt: "true"}
	}
	c.podNamed("n3-0").Labels = map[string]string{"app": "guarded"}
	c.core = append(c.core, fromYAML[policyv1.PodDisruptionBudget](`{metadata: {namespace: shop, name: guarded}, spec: {selector: {matchLabels: {app: guarded}}}}`))
	got := outlookOf(t, c.view(t), "")
	wantNodes(t, got, 4, 0)
	var blockers []string
	for _, b := range got.Blockers {
		blockers = append(blockers, fmt.Sprint(b.Cause, " ", b.Nodes, b.HourlyCost, b.HourlySaving))
	}
	wantEqual(t, blockers, []string{"do_not_disrupt 3 0.288 0.288", "pod_disruption_budget 1 0.096 0.096"})
	wantEqual(t, got.UnblockedHourlyCost, 0.096)
}

func TestOutlookHeedsOnlySettingsThatNeverEnd(t *testing.T) {
	windows := `[{nodes: "0", schedule: "0 0 * * *", duration: 23h}]`
	for edit, want := range map[[2]string]consolidate.Cause{
		{`[{nodes: "1"}]`, windows}:                                                      "",
		{`consolidateAfter: 0s`, "consolidateAfter: 30m"}:                                "",
		{`[{nodes: "1"}]`, `[{nodes: "0"}]`}:                                             consolidate.PoolBudget,
		{`[{nodes: "1"}]`, strings.Replace(windows, "23h", "24h", 1)}:                    consolidate.PoolBudget,
		{`consolidateAfter: 0s`, "consolidateAfter: Never"}:                              consolidate.Disabled,
		{`consolidateAfter: 0s`, "consolidateAfter: 100h"}:                               consolidate.ConsolidateAfter,
		{`consolidateAfter: 0s`, "consolidateAfter: 0s, consolidationPolicy: WhenEmpty"}: consolidate.Policy,
	} {
		view := newKarpenterCluster(strings.Replace(livePool, edit[0], edit[1], 1), "900m", "900m").view(t)
		got := outlookOf(t, view, "")
		if want == "" {
			wantNodes(t, got, 1, 1)
			continue
		}
		wantNodes(t, got, 2, 0)
		wantEqual(t, []any{got.Blockers[0].Cause, got.Blockers[0].HourlySaving}, []any{want, 0.096})
		lifted := outlookOf(t, view, livePool)
		wantNodes(t, lifted, 1, 1)
		wantEqual(t, []any{len(lifted.Drifted), lifted.WhatIf.UneditedFinalHourlyCost}, []any{0, 0.192})
	}
}

// The first node's pods fit only if each goes to its own place, which another scheduler does not promise.
func TestOutlookSaysWhatNeedsPodsHandedOver(t *testing.T) {
	c := newKarpenterCluster(strings.Replace(livePool, "spec:\n", "spec:\n  limits: {cpu: 0}\n", 1), "480m 480m", "1440m", "1440m")
	c.podNamed("n0-0").Spec.SchedulerName, c.podNamed("n0-1").Spec.SchedulerName = corev1.DefaultSchedulerName, corev1.DefaultSchedulerName
	got := outlookOf(t, c.view(t), "")
	wantNodes(t, got, 3, 0)
	wantEqual(t, []any{got.HandedOver.Pods, got.HandedOver.FinalHourlyCost, got.HandedOver.HourlySaving}, []any{2, 0.192, 0.096})
}

func TestOutlookFinishesWhatIsUnderWay(t *testing.T) {
	c := newKarpenterCluster(livePool, "1500m")
	// Karpenter has launched a replacement, and tainted the old node.
	c.node("old", "1500m")
	c.core[len(c.core)-2].(*corev1.Node).Spec.Taints = []corev1.Taint{karpv1.TaintDisrupted}
	c.node("new")
	c.pod("pending", "1500m")
	c.pod("huge", "9")
	got := outlookOf(t, c.view(t), "")
	wantNodes(t, got, 3, 1)
	wantEqual(t, []int{got.PendingPods, got.FinalPendingPods}, []int{2, 1})
}

func TestOutlookCountsWhatOneFailureTakesDown(t *testing.T) {
	c := newKarpenterCluster(strings.Replace(livePool, "0s", "Never", 1), "100m 100m 100m", "100m 100m")
	for pod, owner := range map[string]string{"n0-0": "stacked", "n0-1": "stacked", "n0-2": "apart", "n1-0": "apart"} {
		c.podNamed(pod).OwnerReferences[0].Name = owner
	}
	want := report.Exposure{Workloads: 2, OnOneNode: 1, InOneZone: 2, SingleReplicas: 1, WorstNode: 1, WorstZone: 3, Exposed: []report.ExposedWorkload{
		{Workload: "shop/ReplicaSet/apart", Replicas: 2, Zone: "eu-west-1a"}, {Workload: "shop/ReplicaSet/stacked", Replicas: 2, Zone: "eu-west-1a", OnOneNode: true}}}
	wantEqual(t, outlookOf(t, c.view(t), "").Concentration, report.Concentration{Exposure: want, Final: want})
}

func TestWhatIfListsTheNodesThatWouldDrift(t *testing.T) {
	view := newKarpenterCluster(livePool, "1500m", "1500m").view(t)
	for _, test := range []struct {
		from, to, reason string
		cost             float64
	}{
		{"role", "role", "", 0.192},
		{"spec:\n  disruption", "spec:\n  limits: {cpu: 100}\n  disruption", "", 0.192},
		{"[m6i.large]", "[m6i.large, m6i.8xlarge]", "", 0.192},
		{"[{tags: {cluster: shop}}]", "[{id: subnet-1}]", "", 0.192},
		{"[m6i.large]", "[m6a.large]", "RequirementsDrifted", 0.1728},
		{"  template:\n", "  template:\n    metadata: {labels: {team: shop}}\n", "NodePoolDrifted", 0.192},
		{"role: node", "role: node\n  tags: {team: shop}", "NodeClassDrift", 0.192},
		{"sg-1", "sg-2", "SecurityGroupDrift", 0.192},
		{"[{tags: {cluster: shop}}]", "[{id: subnet-2}]", "SubnetDrift", 0.192},
		{"v20260101", "v20260202", "AMIDrift, perhaps", 0.192},
	} {
		got := outlookOf(t, view, strings.Replace(livePool+"---"+liveClass, test.from, test.to, 1))
		var drifted, want []string
		for _, node := range got.Drifted {
			drifted = append(drifted, node.Node+" "+node.Reason+map[bool]string{true: ", perhaps"}[node.Uncertain]+node.Blocker)
		}
		if test.reason != "" {
			want = []string{"n0 " + test.reason, "n1 " + test.reason}
		}
		wantEqual(t, []any{test.to, drifted, got.Evictions, got.FinalHourlyCost}, []any{test.to, want, len(want), test.cost})
	}
}

func TestWhatIfSaysWhyADriftedNodeWouldStay(t *testing.T) {
	c := newKarpenterCluster(livePool, "1500m", "1500m", "1500m", "1500m")
	c.podNamed("n0-0").Annotations = map[string]string{karpv1.AnnotationDoNotDisrupt: "true"}
	c.podNamed("n1-0").Spec.NodeSelector = map[string]string{corev1.LabelInstanceTypeStable: "m6i.large"}
	condition.Set(c.custom[len(c.custom)-1].(*karpv1.NodeClaim), karpv1.ConditionDrifted, metav1.ConditionTrue, "AMIDrift", "", time.Now())
	got := outlookOf(t, c.view(t), strings.Replace(livePool, "m6i.large", "m6a.large", 1))
	wantEqual(t, []any{len(got.Drifted), got.AlreadyDrifted, got.Evictions, got.FinalHourlyCost}, []any{3, 1, 2, 0.3648})
	wantIn(t, got.Text(), "3 nodes would drift", "not be replaced, because pod shop/n0-0 has the annotation", "because pod shop/n1-0 has nowhere to go")
}

func TestWhatIfAddsPoolsAndResizesStaticOnes(t *testing.T) {
	c := newKarpenterCluster(livePool, "1500m")
	c.features.StaticCapacity = true
	view := c.view(t)
	other := strings.NewReplacer("general", "fixed", "spec:\n  disruption", "spec:\n  replicas: 3\n  disruption", "name: default", "name: other").Replace(livePool)
	// The pod moves to one of the new nodes, which are paid for anyway.
	got := outlookOf(t, view, other+"---"+strings.Replace(liveClass, "name: default", "name: other", 1))
	wantNodes(t, got, 3, 1)
	wantEqual(t, got.WhatIf.Edits, []string{"EC2NodeClass other (new)", "NodePool fixed (new)"})

	edits, _ := view.propose(loadText(other))
	if _, err := view.Outlook(t.Context(), edits, time.Now()); err == nil || !strings.Contains(err.Error(), `NodePool fixed: spec.template.spec.nodeClassRef.name`) {
		t.Errorf("without the class: %v", err)
	}

	fixed := strings.Replace(livePool, "spec:\n  disruption", "spec:\n  replicas: 3\n  disruption", 1)
	c = newKarpenterCluster(fixed, "900m", "900m", "")
	c.features.StaticCapacity = true
	wantNodes(t, outlookOf(t, c.view(t), strings.Replace(fixed, "replicas: 3", "replicas: 1", 1)), 1, 1)
}

func TestWhatIfRefusesBadFilesBeforeItReadsTheCluster(t *testing.T) {
	for text, cause := range map[string]string{
		strings.Replace(livePool, "budgets", "budget", 1):           `NodePool general: unknown field "spec.disruption.budget"`,
		"{apiVersion: v1, kind: Namespace, metadata: {name: shop}}": "no NodePool or EC2NodeClass",
		"":     "no objects",
		"a: [": "not valid YAML",
	} {
		cmd := newKubectlPluginCommand("kubectl-karpenter")
		cmd.SetArgs([]string{"explain", "savings", "-f", "-", "--kubeconfig", t.TempDir() + "/none"})
		cmd.SetIn(strings.NewReader(text))
		cmd.SetOut(io.Discard)
		if err := cmd.ExecuteContext(t.Context()); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}

func TestNamesStayTextInThePageAndInCSV(t *testing.T) {
	const script, formula = "<script>alert(1)</script>", "=SUM(A1,A2)"
	c := newKarpenterCluster(livePool, "900m", "900m", "900m")
	c.podNamed("n0-0").Namespace, c.podNamed("n1-0").Namespace, c.podNamed("n2-0").Namespace = script, formula, "1e5"
	got := outlookOf(t, c.view(t), "")
	got.PriceSource, got.Notes = report.BuiltInPrices, []string{script}
	var page, table strings.Builder
	must(0, got.WriteHTML(&page, script, time.Now()))
	wantIn(t, page.String(), "&lt;script&gt;", "$70 a month", "not your account&#39;s prices", "<polyline", "prefers-color-scheme: dark", "@media print")
	for _, unwanted := range []string{"<script", "http:", "https:", "src=", "href=", "url(", "ZgotmplZ", "NaN"} {
		if strings.Contains(page.String(), unwanted) {
			t.Errorf("the page has %q", unwanted)
		}
	}
	must(0, got.WriteCSV(&table))
	rows := must(csv.NewReader(strings.NewReader(table.String())).ReadAll())
	wantEqual(t, rows[1], []string{"total", "all", "3", "2", "", "0.2880", "0.1920", "0.0960", "70.08", "1", "", "", ""})
	wantIn(t, table.String(), `namespace,"'`+formula, "namespace,'1e5,")
}

func TestEveryFormatTakesAClusterWithoutNodes(t *testing.T) {
	got := outlookOf(t, newKarpenterCluster(livePool).view(t), "")
	var out strings.Builder
	must(0, got.WriteHTML(&out, "", time.Now()))
	must(0, got.WriteCSV(&out))
	wantIn(t, out.String()+got.Text()+string(must(json.Marshal(got))), "No node of the cluster", "total,all,0,0", "That is the same", `"pools":[]`, `"drifted":[]`)
}

// Both nodes are about to be quiet, so the search has a step for them that waits.
func TestSavingsQuoteNoTurnThatNoNodeAwaits(t *testing.T) {
	c := newKarpenterCluster(strings.Replace(livePool, "0s", "40s", 1), "900m", "900m")
	for _, object := range c.custom[2:] {
		object.(*karpv1.NodeClaim).Status.LastPodEventTime = metav1.Now()
	}
	got := must(c.view(t).Savings(t.Context()))
	wantEqual(t, []any{got.Stays[0].Cause, got.Stays[1].Cause, got.LaterHourlySaving}, []any{consolidate.ConsolidateAfter, consolidate.ConsolidateAfter, 0.0})
}

func TestExplainPodQuotesTheProvisionersRefusal(t *testing.T) {
	c := newTestCluster()
	for name, age := range map[string]time.Duration{"now": time.Minute, "then": time.Hour} {
		c.core = append(c.core, &corev1.Event{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Reason: "FailedScheduling",
			InvolvedObject: corev1.ObjectReference{UID: c.pod(name, "1500m").UID}, LastTimestamp: metav1.NewTime(time.Now().Add(-age)),
			Message: "No node can be bought for the pod: m6i.large is sold out"})
	}
	view := c.view(t)
	got := must(view.Pod(t.Context(), "shop", "now"))
	wantEqual(t, []any{got.State, len(got.Nodes), must(view.Pod(t.Context(), "shop", "then")).State}, []any{report.Unplaceable, 0, report.NeedsNode})
	wantIn(t, got.Text(), "m6i.large is sold out")
}

func TestExplainTakesNamesAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]string{"pod/web": "shop/web", "pods/web": "shop/web", "web": "shop/web", "shop/web": "shop/web", "pod/shop/web": "shop/web"} {
		namespace, name, err := (&explainFlags{namespace: "shop"}).parsePodName(text)
		wantEqual(t, must(namespace+"/"+name, err), want)
	}
	c := newTestCluster()
	for _, name := range []string{"ip-10-0-0-1.ec2.internal", "ip-10-0-0-12.ec2.internal", "twin.a", "twin.b"} {
		c.node(name)
	}
	view := c.view(t)
	wantEqual(t, must(view.Node(t.Context(), "ip-10-0-0-1")).Node, "ip-10-0-0-1.ec2.internal")
	for name, cause := range map[string]string{"twin": "short for 2 nodes", "ip-10": "there is no Node"} {
		if _, err := view.Node(t.Context(), name); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want %q", name, err, cause)
		}
	}
}

func TestExplainNodes(t *testing.T) {
	c := newKarpenterCluster(livePool, "1930m", "")
	c.core = append(c.core, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "system"}})
	c.pod("huge", "9")
	wantEqual(t, strings.Split(must(c.view(t).Nodes(t.Context())).Text(), "\n")[:7], []string{
		"NODE    NODEPOOL  TYPE       CAPACITY   ZONE        $/HOUR  CPU   MEMORY  PODS  WHY IT STAYS",
		"n0      general   m6i.large  on-demand  eu-west-1a  0.0960  100%  0%      1     it costs $0.0960 an hour, and the cheapest room found for its pods $0.0960",
		"n1      general   m6i.large  on-demand  eu-west-1a  0.0960  0%    0%      0     it can go: removing it saves $0.0960 an hour",
		"system  -         -          -          -           -       0%    0%      0     it belongs to no NodePool of ours",
		"",
		"Total: 2 nodes of NodePools for $0.1920 an hour, about $140 a month. Pods request 50% of their CPU and 0% of their memory.",
		"Pending: 1 pod.",
	})
}

func TestWatchPrintsOnlyChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		var out strings.Builder
		pending := []int{1, 1, 1, 0, 0}
		must(0, watchNodes(ctx, &out, "text", func(context.Context) (*report.Nodes, error) {
			nodes := &report.Nodes{Pending: report.Pending{Pods: pending[0]}}
			if pending = pending[1:]; len(pending) == 0 {
				stop()
			}
			return nodes, nil
		}))
		wantEqual(t, strings.Count(out.String(), "As of"), 2)
		wantIn(t, out.String(), "Pending: 1 pod.\n\nAs of", "Pending: 0 pods.")
	})
}
