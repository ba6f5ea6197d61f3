package consolidation

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
)

func sixtyPercentSpot(pod *corev1.Pod) {
	pod.Annotations = map[string]string{spotshare.Annotation: "60"}
}

func mixedCluster(t *testing.T) (testCluster, *Workload) {
	s := newTestCluster(t, newPool("default", ofFamilies("c6i", "m6i"), in(karpv1.LabelCapacityType, karpv1.CapacityTypeSpot, karpv1.CapacityTypeOnDemand)))
	return s, s.workload("web", "1", "1Gi", sixtyPercentSpot)
}

func (s testCluster) wantCapacityTypes(w *Workload, spot, onDemand int) {
	s.t.Helper()
	var got spotshare.Counts
	for _, pod := range w.pods {
		if pod.node != nil {
			got.Add(spotshare.CapacityTypeOf(pod.node.Node), 1)
		}
	}
	if got != (spotshare.Counts{Spot: spot, OnDemand: onDemand}) {
		s.t.Fatalf("the pods are %+v on %v, want %d on spot and %d on demand", got, s.types(), spot, onDemand)
	}
}

func (s testCluster) sellOutSpot(in ...string) (restock func()) {
	onSale := s.Types
	s.Types = slices.Clone(onSale)
	for i := range s.Types {
		s.Types[i].Offerings = slices.Clone(s.Types[i].Offerings)
		for j := range s.Types[i].Offerings {
			if o := &s.Types[i].Offerings[j]; o.CapacityType == offering.Spot && slices.Contains(in, o.Zone) {
				o.Unavailable = "sold out"
			}
		}
	}
	return func() { s.Types = onSale }
}

func TestConsolidationKeepsASpotShare(t *testing.T) {
	s, web := mixedCluster(t)
	for range 4 {
		s.launch("m6i.2xlarge", web)
	}
	for range 2 {
		s.launchAs(s.Pools[0], "m6i.4xlarge", zones[0], offering.Spot, web, web, web)
	}
	for range 60 {
		if s.run(10 * time.Second); s.Report.Misplaced[spotshare.Spot]+s.Report.Misplaced[spotshare.OnDemand] > 0 {
			t.Fatalf("at %s, pods are misplaced: %v", s.Now.Sub(Epoch), s.Report.Misplaced)
		}
	}
	s.wantCapacityTypes(web, 6, 4)
	if len(s.Nodes) > 3 {
		t.Errorf("the nodes are still %v", s.types())
	}
}

func TestPodsReturnToSpotWithinTheBudget(t *testing.T) {
	s, web := mixedCluster(t)
	s.Pools[0].Spec.Template.Spec.Requirements[0] = ofTypes("c6i.xlarge")
	restock := s.sellOutSpot(zones...)
	web.Replicas = 30
	s.run(30 * time.Minute)
	s.wantCapacityTypes(web, 0, 30)
	if s.Evictions > 0 || s.Report.Misplaced[spotshare.OnDemand] != 18 {
		t.Fatalf("while spot is sold out, %d pods were evicted and %v are misplaced", s.Evictions, s.Report.Misplaced)
	}

	restock()
	for range 900 {
		if s.run(time.Second); len(slices.DeleteFunc(slices.Clone(s.Nodes), func(n *Node) bool { return !n.leaving })) > 2 {
			t.Fatal("more nodes are leaving than 10% of the pool, rounded up")
		}
	}
	s.wantCapacityTypes(web, 18, 12)
	if s.run(3 * time.Hour); s.Evictions != 18 || len(s.Backfires) > 0 {
		t.Errorf("it took %d evictions, with the backfires %v", s.Evictions, s.Backfires)
	}
}

func TestAScaleDownThatUpsetsAShareIsRebalancedOnceItHasLasted(t *testing.T) {
	s, web := mixedCluster(t)
	s.launchAs(s.Pools[0], "c6i.2xlarge", zones[0], offering.Spot, web, web, web, web, web)
	// Five evictions put two pods right.
	if s.run(2 * time.Minute); len(s.Moves) > 0 {
		t.Fatalf("a move began at once: %+v", s.Moves[0])
	}
	s.run(3 * time.Hour)
	s.wantCapacityTypes(web, 3, 2)
	if want := "shop/ReplicaSet/web has too many pods on spot nodes for its spot share of 60%"; s.Moves[0].Restores != want {
		t.Errorf("the move is made because %q", s.Moves[0].Restores)
	}
}

func TestASpotShareMovesNoPodThatIsProtected(t *testing.T) {
	for name, protect := range map[string]func(testCluster, *Workload){
		"do-not-disrupt":   func(s testCluster, _ *Workload) { s.Nodes[0].Protected = true },
		"a spent PDB":      func(_ testCluster, w *Workload) { w.MaxUnavailable = new(0) },
		"a budget of zero": func(s testCluster, _ *Workload) { s.Pools[0].Spec.Disruption.Budgets[0].Nodes = "0" },
		"WhenEmpty": func(s testCluster, _ *Workload) {
			s.Pools[0].Spec.Disruption.ConsolidationPolicy = karpv1.ConsolidationPolicyWhenEmpty
		},
		"a Job":             func(_ testCluster, w *Workload) { w.Template.OwnerReferences[0].Kind = "Job" },
		"another scheduler": func(s testCluster, _ *Workload) { s.OtherScheduler = true },
	} {
		t.Run(name, func(t *testing.T) {
			s, web := mixedCluster(t)
			s.launch("c6i.xlarge", web, web, web)
			protect(s, web)
			s.run(20 * time.Minute)
			s.wantCapacityTypes(web, 0, 3)
		})
	}
}

func TestAWorkloadThatCannotChangeCapacityTypeHoldsUpNoOther(t *testing.T) {
	s, web := mixedCluster(t)
	pinned := s.workload("pinned", "1", "1Gi", sixtyPercentSpot, selecting(karpv1.LabelCapacityType, karpv1.CapacityTypeOnDemand))
	s.launch("c6i.2xlarge", pinned, pinned, web, web, web, web, web)
	s.run(time.Hour)
	s.wantCapacityTypes(web, 3, 2)
	s.wantCapacityTypes(pinned, 0, 2)
}

func TestAPreferredSpreadComesBeforeAReturnToSpot(t *testing.T) {
	s, _ := mixedCluster(t)
	web := s.workload("spread", "1", "1Gi", spreadByZone, func(pod *corev1.Pod) {
		pod.Annotations = map[string]string{spotshare.Annotation: "100"}
		pod.Spec.TopologySpreadConstraints[0].WhenUnsatisfiable = corev1.ScheduleAnyway
	})
	s.launchAs(s.Pools[0], "c6i.large", zones[0], offering.Spot, web)
	s.launchAs(s.Pools[0], "c6i.large", zones[1], offering.Spot, web)
	s.launchAs(s.Pools[0], "c6i.large", zones[2], offering.OnDemand, web)
	restock := s.sellOutSpot(zones[2])
	s.run(30 * time.Minute)
	s.wantCapacityTypes(web, 2, 1)
	restock()
	s.run(5 * time.Minute)
	s.wantCapacityTypes(web, 3, 0)
}
