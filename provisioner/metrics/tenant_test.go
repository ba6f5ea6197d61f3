package metrics_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/metrics"
)

func TestPodCannotMakeUpSeries(t *testing.T) {
	runFixture(t, metrics.Options{}, func(s *fixture) {
		s.lead()
		s.launch(s.claim("a"), karpv1.ConditionReady)
		s.pod("odd", "a", func(pod *corev1.Pod) {
			resources := pod.Spec.Containers[0].Resources
			resources.Requests["example.com/none"], resources.Limits["example.com/none"] = resource.Quantity{}, resource.Quantity{}
			resources.Requests["hugepages-3Ki"] = resource.Quantity{}
		})
		s.want(map[string]float64{"karpenter_nodes_total_pod_requests resource_type=cpu": 0.1})
		s.wantNone("karpenter_nodes_total_pod_requests resource_type=example.com/none", "karpenter_nodes_total_pod_limits resource_type=example.com/none",
			"karpenter_nodes_total_pod_requests resource_type=hugepages_3ki")
	})
}
