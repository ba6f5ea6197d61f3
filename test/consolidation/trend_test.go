package consolidation

import (
	"fmt"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
)

// newSizesCluster sells one family from large to 4xlarge, and has DaemonSets that take an eighth of the smallest.
func newSizesCluster(t *testing.T) testCluster {
	s := newTestCluster(t, newPool("default", ofTypes("c6a.large", "c6a.xlarge", "c6a.2xlarge", "c6a.4xlarge")))
	s.DaemonSets = []*appsv1.DaemonSet{daemonSet("network", "250m", "128Mi")}
	return s
}

func TestTrickleIsBoughtLargerNodes(t *testing.T) {
	s := newSizesCluster(t)
	web := s.workload("web", "750m", "512Mi")
	for range 130 {
		web.Replicas++
		s.run(2 * time.Second)
	}
	if s.Bought > 25 || s.PendingSeconds > 130*bootTime.Seconds()*0.6 {
		t.Errorf("130 pods, one every 2 s, were bought %d nodes and waited %.0f s each", s.Bought, s.PendingSeconds/130)
	}
	s.run(6 * time.Minute)
	if fresh := s.freshPlanCost(); s.Cost() > 1.1*fresh {
		t.Errorf("at rest the nodes %v cost $%.2f, and $%.2f afresh", s.types(), s.Cost(), fresh)
	}
}

func TestBurstsAreBoughtNoSpareRoom(t *testing.T) {
	s := newSizesCluster(t)
	web := s.workload("web", "750m", "512Mi")
	// The second burst is no trend yet, and the third comes after a pause.
	for _, pause := range []time.Duration{time.Minute, 3 * time.Minute, time.Minute} {
		before := s.Cost()
		web.Replicas += 2
		if s.run(tick); s.Cost()-before > 0.08 {
			t.Errorf("two pods were bought nodes for $%.3f: %v", s.Cost()-before, s.types())
		}
		s.run(pause)
	}
}

func TestRolloutsKeepTheirRoomUntilTheyEnd(t *testing.T) {
	s := newSizesCluster(t)
	var services []*Workload
	for i := range 4 {
		services = append(services, s.workload(fmt.Sprint("web", i), "1", "512Mi"))
		services[i].Replicas = 12
	}
	s.run(2 * time.Minute)
	atRest := s.Cost()
	rollOut := func(times int) {
		for i := range times {
			services[i%len(services)].Restart()
			s.run(40 * time.Second)
		}
	}
	rollOut(4)
	bought, evictions := s.Bought, s.Evictions
	if rollOut(12); s.Bought > bought+1 || s.Evictions > evictions {
		t.Errorf("12 more rollouts bought %d nodes and had %d pods evicted", s.Bought-bought, s.Evictions-evictions)
	}
	if s.run(5 * time.Minute); s.Cost() > 1.1*atRest {
		t.Errorf("the nodes cost $%.2f after the rollouts, and $%.2f before", s.Cost(), atRest)
	}
}

func TestRecurringJobKeepsItsNodeOnlyWhileItRecurs(t *testing.T) {
	s := newSizesCluster(t)
	job := s.workload("build", "6", "1Gi", func(pod *corev1.Pod) { pod.Spec.RestartPolicy = corev1.RestartPolicyNever })
	job.RunFor = 20 * time.Second
	for range 8 {
		job.Replicas++
		s.run(2 * time.Minute)
	}
	if s.Bought != 3 {
		t.Errorf("%d nodes were bought for 8 runs, and the third should have stayed", s.Bought)
	}
	if s.run(3 * time.Minute); len(s.Nodes) > 0 {
		t.Errorf("%v stay after the last run", s.types())
	}
}

func TestPoolAtItsLimitIsNotShrunkWhileItsQueueMoves(t *testing.T) {
	s := newSizesCluster(t)
	s.Pools[0].Spec.Limits = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("8")}
	web, queued := s.workload("web", "1", "512Mi"), s.workload("queued", "7", "512Mi")
	n := s.launch("c6a.2xlarge", web, web, web, web, web)
	queued.Replicas = 30
	s.run(tick)
	web.Replicas = 1
	if s.run(time.Minute); s.Evictions > 0 || s.Report.Blocked[n.Name].Cause != consolidate.RoomNeeded {
		t.Errorf("%d pods were evicted, and the node stays because %s", s.Evictions, s.Report.Blocked[n.Name].Message)
	}
	if s.run(3 * time.Minute); slices.Contains(s.Nodes, n) {
		t.Errorf("the node stays beside a queue that has stopped, because %s", s.Report.Blocked[n.Name].Message)
	}
}

func TestRoomThatStaysSpareIsGivenUpUnderChurn(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofTypes("m6i.xlarge")))
	s.OtherScheduler = true
	web, noise := s.workload("web", "200m", "128Mi"), s.workload("noise", "50m", "64Mi")
	for i := range 4 {
		s.launchAs(s.Pools[0], "m6i.xlarge", zones[i%2], offering.OnDemand, slices.Repeat([]*Workload{web}, 18)...)
	}
	churn := func(length time.Duration) {
		for i := range length / (30 * time.Second) {
			noise.Replicas = 8 * int(i%2)
			s.run(30 * time.Second)
		}
	}
	churn(2 * time.Minute)
	web.Replicas /= 2
	if churn(10 * time.Minute); s.Evictions > 0 {
		t.Fatalf("%d pods were evicted while the load might have come back", s.Evictions)
	}
	if churn(30 * time.Minute); len(s.Nodes) > 3 {
		t.Errorf("40 minutes after the load has halved, %d of 4 nodes are left", len(s.Nodes))
	}
}

func TestManySmallNodesAreMerged(t *testing.T) {
	s := newSizesCluster(t)
	s.Pools[0].Spec.Disruption.Budgets[0].Nodes = "30%"
	web := s.workload("web", "750m", "512Mi")
	for i := range 32 {
		s.launchAs(s.Pools[0], "c6a.large", zones[i%len(zones)], offering.OnDemand, web, web)
	}
	fresh, before := s.freshPlanCost(), s.Cost()
	if s.run(8 * time.Minute); before < 1.2*fresh || s.Cost() > 1.08*fresh || s.Reevictions > 0 {
		t.Errorf("from $%.2f the nodes came to $%.2f, against $%.2f afresh, and %d pods moved twice: %v", before, s.Cost(), fresh, s.Reevictions, s.types())
	}
}

func TestScaleDownEmptiesNodesAndKeepsTwoZones(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofTypes("m6i.xlarge")))
	s.Pools[0].Spec.Disruption.ConsolidationPolicy = "WhenEmpty"
	web := s.workload("web", "900m", "1Gi")
	for _, zone := range []int{0, 0, 1, 1, 2, 2} {
		s.launchAs(s.Pools[0], "m6i.xlarge", zones[zone], offering.OnDemand, web, web, web, web)
		s.run(time.Minute)
	}
	for _, c := range []struct{ replicas, nodes int }{{16, 4}, {8, 3}, {2, 2}} {
		web.Replicas = c.replicas
		s.run(2 * time.Minute)
		used := sets.New[string]()
		for _, pod := range web.pods {
			used.Insert(pod.node.Labels[corev1.LabelTopologyZone])
		}
		if len(s.Nodes) > c.nodes || len(used) < 2 {
			t.Errorf("%d replicas are on %d nodes in %d zones", c.replicas, len(s.Nodes), len(used))
		}
	}
}

func TestPreferenceMayStayAsUnmetAsItIs(t *testing.T) {
	for _, key := range []string{corev1.LabelHostname, corev1.LabelTopologyZone} {
		s := newTestCluster(t, newPool("default", ofTypes("m6i.large", "m6i.xlarge", "m6i.2xlarge")))
		web := s.workload("web", "100m", "128Mi", func(pod *corev1.Pod) {
			pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
				PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{Weight: 100, PodAffinityTerm: termFor("web", key)[0]}}}}
		})
		s.launch("m6i.2xlarge", web, web, web, web, web)
		if s.run(5 * time.Minute); s.Cost() > 0.3 || key == corev1.LabelHostname && !slices.Equal(s.types(), []string{"m6i.large"}) {
			t.Errorf("five replicas that would rather not share a %s are left on %v", key, s.types())
		}
	}
}
