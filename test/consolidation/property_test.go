package consolidation

import (
	"flag"
	"fmt"
	"os"
	"reflect"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// TestMain fixes the seed, which -rapid.seed overrides.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "60", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// shrunken draws a cluster that was bought for more pods than it has now.
func shrunken(t *rapid.T) testCluster {
	families := []string{"c6i", "m6i", "r6i", "m6a", "c6g"}
	var pools []*karpv1.NodePool
	for i := range rapid.IntRange(1, 2).Draw(t, "pools") {
		pool := newPool(fmt.Sprintf("pool%d", i), ofFamilies(rapid.SliceOfNDistinct(rapid.SampledFrom(families), 1, 3, rapid.ID).Draw(t, "families")...),
			in("karpenter.k8s.aws/instance-size", "large", "xlarge", "2xlarge", "4xlarge"),
			in(karpv1.LabelCapacityType, rapid.SampledFrom([]string{"on-demand", "on-demand", "spot"}).Draw(t, "capacity type")))
		pool.Spec.Weight = new(rapid.Int32Range(1, 2).Draw(t, "weight"))
		pool.Spec.Disruption.ConsolidateAfter = karpv1.Never
		pool.Spec.Disruption.Budgets[0].Nodes = rapid.SampledFrom([]string{"10%", "2", "100%"}).Draw(t, "budget")
		pools = append(pools, pool)
	}
	s := newTestCluster(t, pools...)
	s.SpotToSpot = rapid.Bool().Draw(t, "spot to spot")
	s.DaemonSets = []*appsv1.DaemonSet{daemonSet("logs", "100m", "128Mi")}
	constraints := []func(*corev1.Pod){func(*corev1.Pod) {}, func(*corev1.Pod) {}, spreadByZone, spreadByZone, onePer(corev1.LabelHostname),
		selecting(corev1.LabelTopologyZone, zones[1]), selecting(karpv1.LabelNodePool, "pool0"), near("w0", corev1.LabelTopologyZone)}
	for i := range rapid.IntRange(2, 10).Draw(t, "workloads") {
		cpu := rapid.SampledFrom([]int{100, 250, 500, 1000, 1500, 3000}).Draw(t, "cpu")
		w := s.workload(fmt.Sprintf("w%d", i), fmt.Sprintf("%dm", cpu), fmt.Sprintf("%dMi", cpu*rapid.IntRange(1, 7).Draw(t, "memory")),
			constraints[rapid.IntRange(0, len(constraints)-1-max(1-i, 0)).Draw(t, "constraint")])
		if rapid.IntRange(0, 3).Draw(t, "budgeted") == 0 {
			w.MaxUnavailable = new(1)
		}
		w.Replicas = rapid.IntRange(1, 12).Draw(t, "replicas")
		if rapid.Bool().Draw(t, "ends a wave") {
			s.run(40 * time.Second)
		}
	}
	s.run(time.Minute)
	for _, w := range s.Workloads[1:] {
		w.Replicas = rapid.IntRange(0, w.Replicas).Draw(t, "replicas left")
	}
	s.run(time.Minute)
	for _, pool := range pools {
		pool.Spec.Disruption.ConsolidateAfter = rapid.SampledFrom([]karpv1.Duration{"0s", "30s"}).Draw(t, "consolidateAfter")
		if rapid.IntRange(0, 3).Draw(t, "balanced") == 0 {
			pool.Spec.Disruption.ConsolidationPolicy = karpv1.ConsolidationPolicyBalanced
		}
	}
	for _, n := range s.Nodes {
		n.Protected = rapid.IntRange(0, 9).Draw(t, "protected") == 9
	}
	return s
}

// On a cluster that does not change, consolidation ends, never raises the cost and strands no pod.
func TestConsolidationEndsCheaperWithEveryPodRunning(t *testing.T) {
	moves := 0
	rapid.Check(t, func(t *rapid.T) {
		s := shrunken(t)
		if s.Pending() > 0 {
			t.Fatalf("%d pods are pending before consolidation begins", s.Pending())
		}
		if first, again := s.dryRun(), s.dryRun(); !reflect.DeepEqual(first.Blocked, again.Blocked) {
			t.Fatalf("equal inputs give %v and %v", first.Blocked, again.Blocked)
		}
		protected := slices.DeleteFunc(slices.Clone(s.Nodes), func(n *Node) bool { return !n.Protected })
		cost, bought, calm := s.Cost(), s.Bought, time.Duration(0)
		// Nothing that the search weighs changes once every node has been left alone for an hour.
		for ; calm < 75*time.Minute; calm += 10 * time.Second {
			s.run(10 * time.Second)
			switch {
			case s.Busy() || s.Report.Busy():
				calm = 0
			case s.Cost() > cost+1e-9:
				t.Fatalf("at %s the cost has risen from $%.4f to $%.4f", s.Now.Sub(Epoch), cost, s.Cost())
			default:
				cost = s.Cost()
			}
			if s.Now.Sub(Epoch) > 8*time.Hour {
				t.Fatalf("still moving after 8 hours and %d moves", len(s.Moves))
			}
		}
		for _, move := range s.Moves {
			if move.Saving() < 0.05*move.Price-1e-9 {
				t.Fatalf("a move of nodes for $%.4f saves only $%.4f", move.Price, move.Saving())
			}
		}
		if s.Pending() > 0 || s.Bought > bought {
			t.Fatalf("%d pods are pending, and %d nodes had to be bought for evicted pods", s.Pending(), s.Bought-bought)
		}
		if slices.ContainsFunc(protected, func(n *Node) bool { return !slices.Contains(s.Nodes, n) }) {
			t.Fatalf("a protected node is gone")
		}
		moves += len(s.Moves)
	})
	if moves == 0 && !t.Failed() {
		t.Error("no cluster had anything to consolidate")
	}
}
