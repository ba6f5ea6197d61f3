package consolidation

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
)

func TestWhatKeepsAnOversizedNode(t *testing.T) {
	for name, tt := range map[string]struct {
		edit func(*karpv1.NodePool, *Node)
		want consolidate.Cause
	}{
		"WhenEmpty": {func(p *karpv1.NodePool, _ *Node) {
			p.Spec.Disruption.ConsolidationPolicy = karpv1.ConsolidationPolicyWhenEmpty
		}, consolidate.Policy},
		"Never":            {func(p *karpv1.NodePool, _ *Node) { p.Spec.Disruption.ConsolidateAfter = karpv1.Never }, consolidate.Disabled},
		"static pool":      {func(p *karpv1.NodePool, _ *Node) { p.Spec.Replicas = new(int64(1)) }, consolidate.Disabled},
		"consolidateAfter": {func(p *karpv1.NodePool, _ *Node) { p.Spec.Disruption.ConsolidateAfter = "10s" }, consolidate.ConsolidateAfter},
		"budget":           {func(p *karpv1.NodePool, _ *Node) { p.Spec.Disruption.Budgets[0].Nodes = "0" }, consolidate.PoolBudget},
		"do-not-disrupt":   {func(_ *karpv1.NodePool, n *Node) { n.Protected = true }, consolidate.DoNotDisrupt},
		"no claim":         {func(_ *karpv1.NodePool, n *Node) { n.Claim = nil }, consolidate.Unmanaged},
		"not initialised":  {func(_ *karpv1.NodePool, n *Node) { n.Claim.Status.Conditions = nil }, consolidate.NotInitialized},
		"unlisted type":    {func(_ *karpv1.NodePool, n *Node) { n.Labels[corev1.LabelInstanceTypeStable] = "x9.large" }, consolidate.PriceUnknown},
		"minValues": {func(p *karpv1.NodePool, _ *Node) {
			p.Spec.Template.Spec.Requirements[0].MinValues = new(3)
		}, consolidate.TooFewTypes},
		"limit": {func(p *karpv1.NodePool, _ *Node) {
			p.Spec.Limits = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}
		}, consolidate.NoRoom},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestCluster(t, newPool("default", ofTypes("m6i.large", "m6i.xlarge", "m6i.2xlarge")))
			n := s.launch("m6i.2xlarge", s.workload("web", "1", "1Gi"))
			if len(s.dryRun().Moves) != 1 {
				t.Fatal("the node stays as it is")
			}
			tt.edit(s.Pools[0], n)
			s.wantBlocked(s.dryRun(), n, tt.want)
		})
	}
}

func TestPoolAtItsLimitReplacesItsNode(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofFamilies("m6i")))
	s.Pools[0].Spec.Limits = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("8"), karpv1.ResourceNodes: resource.MustParse("1")}
	s.launch("m6i.2xlarge", s.workload("web", "1", "1Gi"))
	s.run(time.Minute)
	s.wantTypes("m6i.large")
}

func TestPoolAtItsLimitReplacesItsNodeAlthoughAnotherPoolCouldTakeThePods(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofFamilies("m6i")), newPool("overflow", ofTypes("m6i.2xlarge")))
	s.Pools[0].Spec.Weight, s.Pools[0].Spec.Limits = new(int32(10)), corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("8")}
	s.launch("m6i.2xlarge", s.workload("web", "1", "1Gi"))
	s.run(time.Minute)
	s.wantTypes("m6i.large")
}

func TestUnmanagedNodeTakesPodsAndStays(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofFamilies("m6i")))
	ours, theirs := s.launch("m6i.large", s.workload("web", "1", "1Gi")), s.launch("m6i.4xlarge")
	theirs.Claim = nil
	s.run(time.Minute)
	if s.wantTypes("m6i.4xlarge"); len(theirs.Pods()) != 1 || len(ours.Pods()) != 0 {
		t.Errorf("the unmanaged node runs %v", theirs.Pods())
	}
}

func TestConsolidateAfterClosesANodeToMovedPods(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofTypes("m6i.xlarge")))
	s.Pools[0].Spec.Disruption.ConsolidateAfter = "5m"
	s.launch("m6i.xlarge", s.workload("old", "1", "1Gi"))
	s.run(10 * time.Minute)
	protected(s.launch("m6i.xlarge", s.workload("new", "1", "1Gi")))
	s.run(5*time.Minute - time.Second)
	s.wantTypes("m6i.xlarge", "m6i.xlarge")
	s.run(20 * time.Second)
	s.wantTypes("m6i.xlarge")
}

func TestBalancedAsksMore(t *testing.T) {
	for _, tt := range []struct {
		policy karpv1.ConsolidationPolicy
		cpu    string
		want   float64
	}{
		// Splitting saves a quarter of the pool's price, and halving a half. Either moves all of its pods.
		{karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized, "3", 0.51},
		{karpv1.ConsolidationPolicyBalanced, "3", 0.68},
		{karpv1.ConsolidationPolicyBalanced, "2", 0.34},
	} {
		s := newTestCluster(t, newPool("default", ofFamilies("c6i")))
		s.Pools[0].Spec.Disruption.ConsolidationPolicy = tt.policy
		w := s.workload("web", tt.cpu, "1Gi")
		s.launch("c6i.4xlarge", w, w, w)
		if s.run(2 * time.Minute); s.Cost() > tt.want+1e-9 || tt.want == 0.68 && s.Evictions > 0 {
			t.Errorf("%s with pods of %s leaves %v, want $%.2f", tt.policy, tt.cpu, s.types(), tt.want)
		}
	}
}

func TestSmallSavingWaitsForASteadyNode(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofTypes("m6i.xlarge", "m6a.xlarge")))
	w := s.workload("web", "1", "1Gi")
	n := s.launch("m6i.xlarge", w, w, w)
	s.run(59 * time.Minute)
	s.wantBlocked(s.Report, n, consolidate.SavingTooSmall, "$0.0192")
	s.run(3 * time.Minute)
	s.wantTypes("m6a.xlarge")
}

func TestSavingUnderFivePercentIsNeverTaken(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofTypes("m6i.2xlarge", "m7i.2xlarge")))
	n := s.launch("m7i.2xlarge", s.workload("web", "6", "1Gi"))
	s.run(2 * time.Hour)
	s.wantBlocked(s.Report, n, consolidate.SavingTooSmall)
}

func TestTheNodeOfLowestDisruptionCostGoes(t *testing.T) {
	annotate := func(key string) func(*corev1.Pod) {
		return func(pod *corev1.Pod) { pod.Annotations = map[string]string{key: "1000000000"} }
	}
	for name, tt := range map[string]struct {
		pod func(*corev1.Pod)
		// other edits the node that is to go.
		other func(*Node)
	}{
		"priority":        {pod: func(pod *corev1.Pod) { pod.Spec.Priority = new(int32(1_000_000_000)) }},
		"deletion cost":   {pod: annotate(corev1.PodDeletionCost)},
		"disruption cost": {pod: annotate(karpv1.AnnotationDisruptionCost)},
		"remaining life": {pod: func(*corev1.Pod) {}, other: func(n *Node) {
			n.Claim.CreationTimestamp = metav1.NewTime(Epoch.Add(-600 * time.Hour))
		}},
	} {
		// Neither the nodes' order nor their names may be what decides.
		for keeper := range 2 {
			s := newTestCluster(t, newPool("default", ofTypes("m6i.xlarge")))
			plain, minding := s.workload("plain", "500m", "1Gi"), s.workload("minding", "500m", "1Gi", tt.pod)
			for i := range 2 {
				if i == keeper {
					s.launch("m6i.xlarge", minding, minding)
				} else if n := s.launch("m6i.xlarge", plain, plain); tt.other != nil {
					tt.other(n)
				}
			}
			if moves := s.dryRun().Moves; len(moves) != 1 || moves[0].Nodes[0] != s.Nodes[1-keeper].Name {
				t.Errorf("%s: node %d should stay, and the moves are %+v", name, keeper, moves)
			}
		}
	}
}

func TestPodJustMovedIsLeftAlone(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofFamilies("m6i")))
	w := s.workload("web", "1", "1Gi")
	s.launch("m6i.4xlarge", w, w, w)
	s.run(time.Minute)
	s.wantTypes("m6i.xlarge")
	w.Replicas = 1
	s.run(2 * time.Minute)
	s.wantBlocked(s.Report, s.Nodes[0], consolidate.JustMoved)
	if got, want := s.Report.Blocked[s.Nodes[0].Name].Until, w.pods[0].CreationTimestamp.Add(3*time.Minute); !got.Equal(want) {
		t.Errorf("the node is to stay until %s, want %s", got, want)
	}
	s.run(2 * time.Minute)
	s.wantTypes("m6i.large")
}

func TestMovesRunSideBySideWithinTheBudget(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofTypes("m6i.xlarge")))
	s.Pools[0].Spec.Disruption.Budgets[0].Nodes = "3"
	w := s.workload("web", "900m", "1Gi")
	for range 12 {
		s.launch("m6i.xlarge", w)
	}
	if report := s.dryRun(); len(report.Moves) != 3 || !equal(report.Later, 6*0.192) {
		t.Errorf("%d moves start, and $%.3f is to follow", len(report.Moves), report.Later)
	}
	s.run(time.Minute)
	if s.wantTypes("m6i.xlarge", "m6i.xlarge", "m6i.xlarge"); s.Evictions != 9 {
		t.Errorf("%d evictions removed 9 nodes of one pod each", s.Evictions)
	}
}

func TestSpotToSpot(t *testing.T) {
	spot := in(karpv1.LabelCapacityType, karpv1.CapacityTypeSpot)
	oversized := func(requirement karpv1.Requirement, gate bool) (testCluster, *Node) {
		s := newTestCluster(t, newPool("default", spot, requirement))
		s.SpotToSpot = gate
		return s, s.launchAs(s.Pools[0], "m6i.8xlarge", zones[0], offering.Spot, s.workload("web", "1", "1Gi"))
	}
	many := in("karpenter.k8s.aws/instance-category", "c", "m", "r")

	s, n := oversized(many, false)
	s.wantBlocked(s.dryRun(), n, consolidate.SpotToSpotDisabled)
	s, n = oversized(ofFamilies("m6i"), true)
	s.wantBlocked(s.dryRun(), n, consolidate.TooFewTypes, "15")

	s, _ = oversized(many, true)
	s.run(2 * time.Hour)
	if len(s.Moves) != 1 {
		t.Fatalf("%d moves, want one", len(s.Moves))
	}
	bought := s.Moves[0].Plan.Nodes[0]
	i := slices.IndexFunc(bought.Requirements, func(r karpv1.Requirement) bool { return r.Key == corev1.LabelInstanceTypeStable })
	if len(bought.Requirements[i].Values) != 15 {
		t.Errorf("Fleet is offered %v, want the cheapest 15", bought.Requirements[i].Values)
	}

	// Merging needs no 15 types, and deleting no gate.
	s = newTestCluster(t, newPool("default", spot, ofTypes("m6i.2xlarge", "r6i.2xlarge")))
	s.SpotToSpot = true
	w := s.workload("db", "3", "25Gi")
	for range 2 {
		s.launchAs(s.Pools[0], "m6i.2xlarge", zones[0], offering.Spot, w)
	}
	s.run(2 * time.Minute)
	s.wantTypes("r6i.2xlarge")
	s.SpotToSpot = false
	s.launchAs(s.Pools[0], "m6i.2xlarge", zones[0], offering.Spot, s.workload("web", "1", "1Gi"))
	s.run(time.Minute)
	s.wantTypes("r6i.2xlarge")
}

func TestAffinitiesHold(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofFamilies("m6i")))
	cache := s.workload("cache", "500m", "1Gi", onePer(corev1.LabelTopologyZone))
	web := s.workload("web", "500m", "1Gi", near("cache", corev1.LabelHostname))
	for _, zone := range zones {
		s.launchAs(s.Pools[0], "m6i.2xlarge", zone, offering.OnDemand, cache, web)
	}
	s.run(20 * time.Minute)
	var used []string
	for _, n := range s.Nodes {
		if pods := n.Pods(); slices.Contains(pods, "cache") {
			used = append(used, n.Labels[corev1.LabelTopologyZone])
		} else if len(pods) > 0 {
			t.Errorf("a node runs %v without a cache", pods)
		}
	}
	if slices.Sort(used); !slices.Equal(used, zones) || s.Pending() > 0 || s.Bought > 0 || s.Cost() > 3*0.096+1e-9 {
		t.Errorf("the caches are in %v, on %v, with %d pods pending", used, s.types(), s.Pending())
	}
}

func TestPreferenceIsNotGivenUpForASaving(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofTypes("m6i.xlarge")))
	n := s.launch("m6i.xlarge", s.workload("web", "1", "1Gi", func(pod *corev1.Pod) {
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{
			Weight: 1, Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "disk", Operator: corev1.NodeSelectorOpExists}}}}}}}
	}))
	n.Labels["disk"] = "fast"
	protected(s.launch("m6i.xlarge", s.workload("other", "1", "1Gi")))
	s.wantBlocked(s.dryRun(), n, consolidate.NoRoom, "preferred node affinity")
}

func TestMoveIsNotConfirmedOnceTheClusterHasChanged(t *testing.T) {
	for want, change := range map[string]func(s testCluster, from, to *Node){
		"":                      func(testCluster, *Node, *Node) {},
		"Insufficient cpu":      func(s testCluster, _, to *Node) { s.bind(s.create(s.workload("late", "2500m", "1Gi")), to) },
		"no longer takes pods":  func(_ testCluster, _, to *Node) { to.leaving = true },
		"pods have come or gon": func(s testCluster, from, _ *Node) { s.bind(s.create(s.workload("late", "100m", "1Gi")), from) },
	} {
		s := newTestCluster(t, newPool("default", ofTypes("m6i.xlarge")))
		from, to := s.launch("m6i.xlarge", s.workload("web", "1", "1Gi")), protected(s.launch("m6i.xlarge", s.workload("db", "1", "1Gi")))
		move := s.dryRun().Moves[0]
		change(s, from, to)
		if _, err := move.Confirm(t.Context(), s.inputWithout(from)); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestDeletionCostsRankNodes(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofTypes("m6i.xlarge")))
	full, small := s.workload("full", "3500m", "1Gi"), s.workload("small", "250m", "1Gi", selecting("disk", "fast"))
	older := s.launch("m6i.xlarge", full)
	crowded := s.launch("m6i.xlarge", small, small, small, small)
	crowded.Labels["disk"] = "fast"
	going := s.launch("m6i.xlarge", s.workload("spare", "2500m", "1Gi"))
	s.Now = s.Now.Add(time.Minute)
	newer, kept := s.launch("m6i.xlarge", full), protected(s.launch("m6i.xlarge", full))

	ranks := s.dryRun().ScaleDown
	var order []int32
	for _, n := range []*Node{going, newer, older, crowded, kept} {
		order = append(order, ranks[n.Name].Cost)
	}
	if !slices.IsSorted(order) || len(slices.Compact(order)) != 5 || ranks[kept.Name].Cost != 0 {
		t.Errorf("the costs are %v", order)
	}
}

// A ReplicaSet takes pods in turn from nodes of the same cost, and so empties none of them.
func TestNodesOfOneBurstHaveDifferentDeletionCosts(t *testing.T) {
	const nodes = 40
	s := newTestCluster(t, newPool("default", ofTypes("m6i.xlarge")))
	full := s.workload("full", "3500m", "1Gi")
	for range nodes {
		s.launch("m6i.xlarge", full)
	}
	costs := map[int32]bool{}
	for _, rank := range s.dryRun().ScaleDown {
		costs[rank.Cost] = true
	}
	if len(costs) != nodes {
		t.Errorf("%d nodes have %d different costs", nodes, len(costs))
	}
}

// None of the nodes has a cheaper replacement by itself, and none has room for another's pod.
func TestPoolAtItsLimitMergesItsNodes(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofTypes("m6i.xlarge", "m6i.2xlarge")))
	s.Pools[0].Spec.Disruption.Budgets[0].Nodes = "100%"
	s.Pools[0].Spec.Limits = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("12")}
	for _, name := range []string{"a", "b", "c"} {
		s.launch("m6i.xlarge", s.workload(name, "2200m", "1Gi"))
	}
	s.run(2 * time.Hour)
	s.wantTypes("m6i.2xlarge")
}

func TestOverflowPoolMergesItsNodesWhileThePreferredPoolIsAtItsLimit(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofTypes("m6i.xlarge", "m6i.2xlarge")), newPool("overflow", ofTypes("m6i.xlarge", "m6i.2xlarge")))
	s.Pools[0].Spec.Weight, s.Pools[0].Spec.Limits = new(int32(10)), corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("4")}
	s.Pools[1].Spec.Disruption.Budgets[0].Nodes = "100%"
	s.launch("m6i.xlarge", s.workload("full", "3700m", "1Gi"))
	for _, name := range []string{"a", "b", "c"} {
		s.launchAs(s.Pools[1], "m6i.xlarge", zones[0], offering.OnDemand, s.workload(name, "2200m", "1Gi"))
	}
	s.run(2 * time.Hour)
	s.wantTypes("m6i.2xlarge", "m6i.xlarge")
}

func TestNewLeaderMovesPodsToTheNodeThatTheLastOneBought(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofFamilies("m6i")))
	s.launch("m6i.4xlarge", s.workload("web", "1", "1Gi"))
	bought := s.launch("m6i.large")
	in := s.Input()
	in.Now = in.Now.Add(time.Minute)
	// The node has only just started, so it is not quiet yet.
	in.Managed[bought.Name] = consolidate.Managed{Claim: bought.Claim, QuietAt: in.Now.Add(time.Hour), Inherited: true}
	report, err := consolidate.NewSearch().Pass(t.Context(), in)
	if err != nil || len(report.Moves) != 1 || len(report.Moves[0].Plan.Nodes) > 0 {
		t.Fatalf("want one move that buys nothing, got %+v: %v", report, err)
	}
}

func TestDriftedNodesTakePodsWhileTheirDriftIsHeldBack(t *testing.T) {
	// Drift is allowed for two hours a day, from the given hour. It is just after midnight.
	closedUntil := func(hour int) karpv1.Budget {
		return karpv1.Budget{Nodes: "0", Reasons: []karpv1.DisruptionReason{karpv1.DisruptionReasonDrifted},
			Schedule: fmt.Sprintf("0 %d * * *", hour+2), Duration: "22h"}
	}
	for name, c := range map[string]struct {
		budget   karpv1.Budget
		newNodes int
	}{
		"for good":       {karpv1.Budget{Nodes: "0", Reasons: []karpv1.DisruptionReason{karpv1.DisruptionReasonDrifted}}, 0},
		"for six hours":  {closedUntil(6), 0},
		"for under one":  {closedUntil(1), 1},
		"not at present": {closedUntil(0), 1},
	} {
		s := newTestCluster(t, newPool("default", ofTypes("m6i.large")))
		s.Pools[0].Spec.Disruption.Budgets = append(s.Pools[0].Spec.Disruption.Budgets, c.budget)
		s.launch("m6i.large", s.workload("a", "500m", "1Gi"))
		s.launch("m6i.large", s.workload("b", "500m", "1Gi"))
		in := s.Input()
		in.Now = in.Now.Truncate(24 * time.Hour).Add(24*time.Hour + time.Minute)
		for _, managed := range in.Managed {
			condition.SetTrue(managed.Claim, karpv1.ConditionDrifted, s.Now)
		}
		report, err := consolidate.NewSearch().Pass(t.Context(), in)
		if err != nil || len(report.Moves) != 1 || len(report.Moves[0].Plan.Nodes) != c.newNodes {
			t.Errorf("held back %s: got %+v and %v, want one move that buys %d nodes", name, report, err, c.newNodes)
		}
	}
}
