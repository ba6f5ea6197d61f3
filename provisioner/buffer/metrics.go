package buffer

import (
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/component-base/metrics/legacyregistry"
)

var (
	sparePods = prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "karpenter_scheduler_capacity_buffer_pods",
		Help: "Pods that a CapacityBuffer asks room for, by the state of that room: ready, starting (its node is on its way) or missing.",
	}, []string{"namespace", "name", "state"})
	usable = prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "karpenter_scheduler_capacity_buffer_usable",
		Help: "1 if a CapacityBuffer is ReadyForProvisioning, and 0 if a fault keeps it from asking for room.",
	}, []string{"namespace", "name"})
	launches = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "karpenter_scheduler_capacity_buffer_nodeclaims_created_total",
		Help: "NodeClaims created for a CapacityBuffer's room. One that serves several buffers counts for each.",
	}, []string{"namespace", "name"})

	registerMetrics = sync.OnceFunc(func() { legacyregistry.Registerer().MustRegister(sparePods, usable, launches) })
)

func measure(key string, o outcome) {
	namespace, name, _ := strings.Cut(key, "/")
	wanted, isUsable := o.Replicas, 1.0
	if o.invalid != nil {
		wanted, isUsable = 0, 0
	}
	usable.WithLabelValues(namespace, name).Set(isUsable)
	sparePods.WithLabelValues(namespace, name, "ready").Set(float64(o.Ready))
	sparePods.WithLabelValues(namespace, name, "starting").Set(float64(o.Starting))
	sparePods.WithLabelValues(namespace, name, "missing").Set(float64(max(wanted-o.Ready-o.Starting, 0)))
	launches.WithLabelValues(namespace, name).Add(float64(len(o.Launched)))
}

func forgetMetrics(key string) {
	namespace, name, _ := strings.Cut(key, "/")
	buffer := prometheus.Labels{"namespace": namespace, "name": name}
	sparePods.DeletePartialMatch(buffer)
	usable.Delete(buffer)
	launches.Delete(buffer)
}
