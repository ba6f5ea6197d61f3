package consolidation

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
)

func (s testCluster) launchIn(zone, instanceType string, workloads ...*Workload) *Node {
	s.t.Helper()
	return s.launchAs(s.Pools[0], instanceType, zone, offering.OnDemand, workloads...)
}

// domainsOf counts the values of a label among the nodes of a workload's pods. It is -1 while one is pending.
func domainsOf(w *Workload, key string) int {
	values := sets.New[string]()
	for _, pod := range w.pods {
		if pod.node == nil {
			return -1
		}
		values.Insert(pod.node.Labels[key])
	}
	return len(values)
}

// fill adds full nodes, of one pod each, to the zones in turn.
func (s testCluster) fill(nodes int, in ...string) {
	for i := range nodes {
		s.launchIn(in[i%len(in)], "c6i.xlarge", s.workload(fmt.Sprint("full", i), "3900m", "1Gi"))
	}
}

func TestSmallSavingDoesNotGatherReplicas(t *testing.T) {
	for name, in := range map[string][]string{"zones": zones, "nodes of one zone": {zones[0], zones[0]}} {
		for _, spreads := range []bool{true, false} {
			t.Run(fmt.Sprint(name, " ", spreads), func(t *testing.T) {
				s := newTestCluster(t, newPool("default", ofTypes("c6i.xlarge")))
				s.Pools[0].Annotations = map[string]string{karpv1.AnnotationDefaultSpread: fmt.Sprint(spreads)}
				s.fill(6, in...)
				web := s.workload("web", "500m", "1Gi")
				n := s.launchIn(in[0], "c6i.xlarge", web)
				s.launchIn(in[1], "c6i.xlarge", web)
				s.run(2 * time.Hour)
				if !spreads {
					s.wantTypes(slices.Repeat([]string{"c6i.xlarge"}, 7)...)
				} else if s.wantBlocked(s.Report, n, consolidate.Spread, "default spread"); s.Evictions > 0 {
					t.Errorf("%d pods were evicted", s.Evictions)
				}
			})
		}
	}
}

// The premium is a part of what all pools cost that the pods could choose between, as it is when nodes are bought.
func TestReplicaIsNotGatheredForBeingAloneInItsPool(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofTypes("c6i.xlarge")), newPool("other", ofTypes("c6i.xlarge")))
	s.fill(6, zones...)
	web := s.workload("web", "500m", "1Gi")
	s.launchIn(zones[0], "c6i.xlarge", web)
	s.launchAs(s.Pools[1], "c6i.xlarge", zones[1], offering.OnDemand, web)
	s.run(2 * time.Hour)
	if s.Evictions > 0 {
		t.Errorf("%d pods were evicted", s.Evictions)
	}
}

func TestLargeSavingGathersReplicasInOneMove(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofFamilies("c6i")))
	s.Pools[0].Spec.Disruption.Budgets[0].Nodes = "100%"
	web := s.workload("web", "100m", "128Mi")
	s.launchIn(zones[0], "c6i.4xlarge", web)
	s.launchIn(zones[1], "c6i.4xlarge", web)
	s.run(2 * time.Hour)
	if s.wantTypes("c6i.large"); s.Evictions != 2 {
		t.Errorf("it took %d evictions", s.Evictions)
	}
}

func TestReplacementsKeepReplicasInTwoZones(t *testing.T) {
	for _, capacity := range []offering.CapacityType{offering.OnDemand, offering.Spot} {
		t.Run(string(capacity), func(t *testing.T) {
			s := newTestCluster(t, newPool("default", ofFamilies("c5", "c6a", "c6i", "m5", "m6a", "m6i"), in(karpv1.LabelCapacityType, string(capacity))))
			s.SpotToSpot = true
			web := s.workload("web", "1500m", "1Gi")
			for _, zone := range zones[1:] {
				s.launchAs(s.Pools[0], "m6i.8xlarge", zone, capacity, web)
			}
			before := s.Cost()
			for range 60 {
				if s.run(10 * time.Second); !s.Busy() && domainsOf(web, corev1.LabelTopologyZone) == 1 {
					t.Fatalf("at %s both replicas are in one zone, on %v", s.Now.Sub(Epoch), s.types())
				}
			}
			if s.Cost() > before/4 {
				t.Errorf("%v still cost $%.3f of $%.3f", s.types(), s.Cost(), before)
			}
		})
	}
}

func TestSmallSavingDoesNotPutOverHalfInAZone(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofTypes("c6i.xlarge")))
	s.fill(6, zones[0])
	for i := range 6 {
		s.launchIn(zones[1+i%2], "c6i.xlarge", s.workload(fmt.Sprint("other", i), "3900m", "1Gi"))
	}
	protected(s.launchIn(zones[0], "c6i.xlarge", s.workload("here", "1", "1Gi")))
	n := s.launchIn(zones[1], "c6i.xlarge", s.workload("there", "1", "1Gi"))
	s.run(10 * time.Minute)
	s.wantBlocked(s.Report, n, consolidate.Spread)
}

func TestNoNodeIsReplacedMerelyToSpread(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofFamilies("c6i")))
	web := s.workload("web", "1500m", "1Gi")
	s.launch("c6i.xlarge", web, web)
	if s.run(2 * time.Hour); s.Evictions > 0 {
		t.Errorf("%d pods were evicted, and the nodes are %v", s.Evictions, s.types())
	}
}

// Seven replicas fit on one c6i.2xlarge, and cost a quarter more in three zones.
func TestPremiumThatWasPaidIsNotTakenBack(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofFamilies("c6i")))
	web := s.workload("web", "1", "1Gi")
	web.Replicas = 7
	s.run(3 * time.Hour)
	if domainsOf(web, corev1.LabelTopologyZone) < 2 || !equal(s.Cost(), 0.425) || s.Evictions > 0 {
		t.Errorf("the nodes are %v for $%.3f, after %d evictions", s.types(), s.Cost(), s.Evictions)
	}
}
