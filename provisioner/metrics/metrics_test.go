package metrics_test

import (
	"context"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/overlay"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/metrics"
)

func TestOnlyTheLeaderReportsTheCluster(t *testing.T) {
	runFixture(t, metrics.Options{}, func(s *fixture) {
		s.launch(s.claim("a"), karpv1.ConditionReady)
		s.pod("web", "a")
		s.pod("agent", "a", func(pod *corev1.Pod) { pod.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet"}} })
		s.wantNone("karpenter_nodes_total", "karpenter_scheduler_cost_added_dollars_per_hour_total POOL")

		metrics.SetLeading()
		time.Sleep(time.Minute)
		s.want(map[string]float64{"karpenter_scheduler_leader": 1, "karpenter_cluster_state_synced": 0, "karpenter_cluster_state_unsynced_time_seconds": 60})
		s.lead()
		s.want(map[string]float64{
			"karpenter_cluster_state_synced": 1, "karpenter_cluster_state_unsynced_time_seconds": 0,
			"karpenter_nodes_total POOL": 1, "karpenter_cluster_state_node_count": 1,
			"karpenter_nodes_allocatable POOL node_name=a managed=true instance_type=m6i.large capacity_type=spot zone=a resource_type=cpu": 1.9,
			"karpenter_nodes_system_overhead resource_type=cpu":                                                                             0.1, "karpenter_nodes_current_lifetime_seconds": 60,
			"karpenter_nodes_total_pod_requests resource_type=cpu": 0.2, "karpenter_nodes_total_pod_requests resource_type=pods": 2,
			"karpenter_nodes_total_pod_limits resource_type=cpu": 2, "karpenter_nodes_total_daemon_limits resource_type=cpu": 1,
			"karpenter_nodes_total_daemon_requests resource_type=cpu": 0.1, "karpenter_cluster_utilization_percent resource_type=cpu": 20 / 1.9,
			"karpenter_scheduler_nodepool_requests POOL resource_type=cpu":                             0.2,
			"karpenter_cloudprovider_instance_type_offering_available capacity_type=reserved":          1,
			"karpenter_cloudprovider_instance_type_offering_price_estimate capacity_type=spot":         spotPrice,
			"operator_node_status_condition_count name=a type=Ready status=True":                       1,
			"operator_nodeclaim_status_condition_current_status_seconds name=a type=Ready":             60,
			"karpenter_nodeclaims_disrupted_total POOL reason=registration_timeout capacity_type=spot": 0,
		})
		s.wantNone("karpenter_pods_state")

		s.done(nil, s.Kube.CoreV1().Nodes().Delete(s.Context(), "a", metav1.DeleteOptions{}))
		s.want(map[string]float64{"karpenter_nodes_total POOL": 0})
		s.wantNone("karpenter_nodes_allocatable", "operator_node_status_condition_count")
	})
}

func TestOptionsChooseTheSeriesThatGrow(t *testing.T) {
	runFixture(t, metrics.Options{PerPod: true, TotalsOnly: true}, func(s *fixture) {
		s.lead()
		s.launch(s.claim("a"), karpv1.ConditionReady)
		s.pod("web", "a")
		s.pod("late", "")
		s.want(map[string]float64{"karpenter_pods_state POOL name=web node=a scheduled=true": 1, "karpenter_pods_state scheduled=false": 1, "karpenter_nodes_total POOL": 1})
		s.wantNone("karpenter_nodes_allocatable", "operator_nodeclaim_status_condition_count")
	})
}

func TestOfferingsOfUnusedTypesAreReportedOnlyIfSoldOutOrAskedFor(t *testing.T) {
	const series = "karpenter_cloudprovider_instance_type_"
	runFixture(t, metrics.Options{}, func(s *fixture) {
		s.lead()
		s.launch(s.claim("a"))
		s.want(map[string]float64{series + "offering_available zone=c": 0, series + "cpu_cores": 2})
		s.wantNone(series+"offering_available zone=b", series+"offering_price_estimate instance_type=unused.large")
	})
	runFixture(t, metrics.Options{AllOfferings: true}, func(s *fixture) {
		s.lead()
		s.want(map[string]float64{series + "offering_available zone=b": 1, series + "offering_price_estimate zone=b": 0.2, series + "cpu_cores": 4})
	})
}

func TestCostFollowsInstancesAndOutlastsTheirClass(t *testing.T) {
	runFixture(t, metrics.Options{}, func(s *fixture) {
		s.lead()
		first, replacement := s.claim("first"), s.claim("replacement")
		s.want(map[string]float64{"karpenter_scheduler_cost_dollars_per_hour POOL": 0, "karpenter_scheduler_unpriced_instances POOL": 0})
		replacement.Annotations = map[string]string{cluster.AnnotationMove: "underutilized/1"}
		s.launch(first, karpv1.ConditionDisruptionReason, karpv1.ConditionInstanceTerminating)
		s.launch(replacement)
		s.fakeCloud.closed.Store(true)
		s.launch(s.claim("unknown"))
		s.want(map[string]float64{"karpenter_scheduler_cost_dollars_per_hour POOL capacity_type=spot": 2 * spotPrice, "karpenter_scheduler_unpriced_instances POOL": 1})

		time.Sleep(7 * time.Second)
		s.done(nil, s.Karpenter.KarpenterV1().NodeClaims().Delete(s.Context(), "first", metav1.DeleteOptions{}))
		s.want(map[string]float64{
			"karpenter_scheduler_cost_dollars_per_hour POOL":                                  spotPrice,
			"karpenter_scheduler_cost_added_dollars_per_hour_total POOL reason=provisioned":   spotPrice,
			"karpenter_scheduler_cost_added_dollars_per_hour_total POOL reason=underutilized": spotPrice,
			"karpenter_scheduler_cost_removed_dollars_per_hour_total POOL reason=empty":       spotPrice,
			"karpenter_nodeclaims_instance_termination_duration_seconds POOL":                 7,
		})
	})
}

func TestWaitsRunFromPendingAndCountOnce(t *testing.T) {
	runFixture(t, metrics.Options{}, func(s *fixture) {
		s.lead()
		check := s.wantGrowth(map[string]float64{
			"karpenter_scheduler_pod_wait_seconds until=claim":  2 * 1.5,
			"karpenter_scheduler_pod_wait_seconds until=launch": 2 * 4,
			"karpenter_scheduler_pod_wait_seconds until=bind":   2 * 34,
			"karpenter_pods_startup_duration_seconds":           40,
		})
		gated := s.pod("gated", "", func(pod *corev1.Pod) { pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "quota"}} })
		time.Sleep(time.Hour)
		gated.Spec.SchedulingGates = nil
		s.savePod(gated)
		web := s.pod("web", "")
		time.Sleep(1500 * time.Millisecond)
		claim := s.claim("a")
		time.Sleep(2500 * time.Millisecond)
		s.launch(claim)
		latecomer := s.pod("latecomer", "")
		time.Sleep(30 * time.Second)
		for _, pod := range []*corev1.Pod{gated, web, latecomer} {
			pod.Spec.NodeName = "a"
			s.savePod(pod)
		}
		for _, status := range []corev1.ConditionStatus{corev1.ConditionFalse, corev1.ConditionTrue, corev1.ConditionFalse, corev1.ConditionTrue} {
			time.Sleep(3 * time.Second)
			web.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: status}}
			s.savePod(web)
		}
		check()
	})
}

func TestBlockedNodesAreCountedByCause(t *testing.T) {
	runFixture(t, metrics.Options{}, func(s *fixture) {
		s.lead()
		for name, obstacle := range map[string]error{
			"pdb": &workload.BlockedError{Cause: workload.CausePDB}, "annotated": errors.New("an annotation"), "busy": disruption.ErrBusy, "free": nil,
		} {
			s.executor.Store(name, obstacle)
			s.launch(s.claim(name), karpv1.ConditionDrifted)
		}
		s.launch(s.claim("wanted"))
		s.launch(s.claim("idle"), karpv1.ConditionConsolidatable)
		draining := s.launch(s.claim("draining"))
		s.pod("job", "draining", func(pod *corev1.Pod) { pod.Annotations = map[string]string{karpv1.AnnotationDoNotDisrupt: "true"} })
		draining.DeletionTimestamp = new(metav1.Now())
		s.save(draining)
		time.Sleep(20 * time.Second)
		s.want(map[string]float64{
			"karpenter_scheduler_blocked_nodes POOL":                                      5,
			"karpenter_scheduler_blocked_nodes POOL reason=drifted cause=pdb":             1,
			"karpenter_scheduler_blocked_nodes POOL reason=drifted cause=do_not_disrupt":  1,
			"karpenter_scheduler_blocked_nodes POOL reason=drifted cause=budget":          1,
			"karpenter_scheduler_blocked_nodes POOL reason=empty cause=budget":            1,
			"karpenter_scheduler_blocked_nodes POOL reason=draining cause=do_not_disrupt": 1,
			"operator_nodeclaim_termination_current_time_seconds name=draining":           20,
		})
	})
}

type failingCloud struct{ cloud.Provider }

func (failingCloud) Launch(context.Context, *karpv1.NodeClaim, *overlay.Layer) (*cloud.Launched, error) {
	time.Sleep(2 * time.Second)
	return nil, &cloud.CapacityError{}
}

func (failingCloud) Terminate(context.Context, string) error { return errors.New("denied") }

func (failingCloud) StatusChecks(context.Context) ([]cloud.Interruption, error) {
	return []cloud.Interruption{{Kind: cloud.StatusCheckFailed, InstanceID: "i-1"}}, nil
}

func TestCloudCallsAreMeasured(t *testing.T) {
	runFixture(t, metrics.Options{}, func(s *fixture) {
		connection, err := kube.NewCluster(s.Clients, informers.NewSharedInformerFactory(s.Kube, 0))
		s.done(nil, err)
		connection.Start(s.Context())
		measured := metrics.Cloud(failingCloud{}, connection.Cache)
		check := s.wantGrowth(map[string]float64{
			"karpenter_cloudprovider_duration_seconds method=Create":                                  2,
			"karpenter_cloudprovider_errors_total POOL method=Create error=InsufficientCapacityError": 1,
			"karpenter_cloudprovider_errors_total method=Delete error=unknown":                        1,
			"karpenter_cloudprovider_instance_termination_failures_total":                             1,
			"karpenter_interruption_instance_status_unhealthy_total":                                  1,
		})
		if _, err := measured.Launch(s.Context(), s.claim("a"), nil); err == nil || measured.Terminate(s.Context(), "i-1") == nil {
			s.Error("an error was lost")
		}
		for range 2 {
			s.done(measured.StatusChecks(s.Context()))
		}
		check()
	})
}
