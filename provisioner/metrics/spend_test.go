package metrics_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/device"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/metrics"
)

const (
	ofNamespace = "karpenter_scheduler_namespace_cost_dollars_per_hour POOL "
	idle        = "karpenter_scheduler_idle_cost_dollars_per_hour POOL"
)

func requesting(namespace, amount string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Namespace, pod.Spec.Containers[0].Resources.Requests = namespace, cpu(amount)
	}
}

func TestCostIsSplitAmongNamespacesAndIdleRoom(t *testing.T) {
	runFixture(t, metrics.Options{TotalsOnly: true}, func(s *fixture) {
		s.lead()
		s.want(map[string]float64{idle: 0})
		s.launch(s.claim("a"))
		s.launch(s.claim("b"))
		starting := s.claim("starting")
		starting.Status.ProviderID = starting.Name
		s.save(starting)
		s.pod("web-1", "a", requesting("shop", "950m"))
		s.pod("web-2", "b", requesting("shop", "950m"))
		s.pod("train", "b", requesting("ml", "475m"))
		s.pod("pending", "", requesting("late", "1"))
		s.want(map[string]float64{
			ofNamespace + "namespace=shop": spotPrice, ofNamespace + "namespace=ml": spotPrice / 4, idle: 1.75 * spotPrice,
			"karpenter_scheduler_cost_dollars_per_hour POOL": 3 * spotPrice,
		})
		s.done(nil, s.Kube.CoreV1().Pods("ml").Delete(s.Context(), "train", metav1.DeleteOptions{}))
		s.wantNone(ofNamespace+"namespace=ml", ofNamespace+"namespace=late")
	})
}

func TestDRAGPUsAreChargedToTheirClaims(t *testing.T) {
	runFixture(t, metrics.Options{}, func(s *fixture) {
		var objects device.Objects
		for _, driver := range []string{device.DriverNVIDIA, "dra.net"} {
			objects.Slices = append(objects.Slices, &resourceapi.ResourceSlice{ObjectMeta: s.meta(driver), Spec: resourceapi.ResourceSliceSpec{
				Driver: driver, NodeName: new("a"), Pool: resourceapi.ResourcePool{Name: "a", ResourceSliceCount: 1}, Devices: []resourceapi.Device{{Name: "0"}, {Name: "1"}},
			}})
		}
		for namespace, driver := range map[string]string{"ml": device.DriverNVIDIA, "sharing": device.DriverNVIDIA, "network": "dra.net"} {
			claim := &resourceapi.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "device"}}
			claim.Status.Allocation = &resourceapi.AllocationResult{}
			claim.Status.Allocation.Devices.Results = []resourceapi.DeviceRequestAllocationResult{{Driver: driver, Pool: "a", Device: "0"}}
			objects.Claims = append(objects.Claims, claim)
		}
		inventory, err := objects.Inventory()
		s.done(nil, err)
		s.executor.env.Cache.Devices = inventory
		s.lead()
		s.launch(s.claim("a"))
		// Half of one GPU of two, which stand for 70% of the price.
		s.want(map[string]float64{ofNamespace + "namespace=ml": 0.175 * spotPrice, ofNamespace + "namespace=sharing": 0.175 * spotPrice, idle: 0.65 * spotPrice})
	})
}
