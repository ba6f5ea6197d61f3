package plugin

import (
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

const (
	placementSlot     = "slot"
	placementFreeRoom = "free_room"
)

var (
	podsBound = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "karpenter_scheduler_pods_bound_total",
		Help: "Pods that this scheduler bound, by placement: into a slot planned for them, or into free room.",
	}, []string{"placement"})
	bindingConflicts = metrics.NewCounter(&metrics.CounterOpts{
		Name: "karpenter_scheduler_binding_conflicts_total",
		Help: "Pods that another scheduler bound to a node that had no room left for them.",
	})

	registerMetrics = sync.OnceFunc(func() {
		legacyregistry.MustRegister(podsBound, bindingConflicts)
		podsBound.WithLabelValues(placementSlot)
		podsBound.WithLabelValues(placementFreeRoom)
	})
)

// CountConflict counts a pod that another scheduler has just bound, if it overfills its node so that the
// kubelet will reject a pod. The node may or may not list the pod already.
func CountConflict(pod *corev1.Pod, node fwk.NodeInfo) {
	listed := hasPod(node, pod.UID)
	for name, amount := range cluster.Requests(pod) {
		if listed {
			amount = 0
		}
		if amount > free(node, name) {
			bindingConflicts.Inc()
			return
		}
	}
}
