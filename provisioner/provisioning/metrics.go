package provisioning

import (
	"sync"
	"time"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

var (
	nodelessPods = metrics.NewGauge(&metrics.GaugeOpts{
		Name: "karpenter_scheduler_nodeless_pods",
		Help: "Pods that need a node and have no slot.",
	})
	nodelessGroups = metrics.NewGauge(&metrics.GaugeOpts{
		Name: "karpenter_scheduler_nodeless_groups",
		Help: "Groups of pods that need a node and have no slot.",
	})
	solveDuration = metrics.NewHistogram(&metrics.HistogramOpts{
		Name:    "karpenter_scheduler_solve_duration_seconds",
		Help:    "How long the planner takes to answer.",
		Buckets: metrics.ExponentialBuckets(0.001, 2, 17),
	})
	batchDuration = metrics.NewHistogramVec(&metrics.HistogramOpts{
		Name:    "karpenter_scheduler_scheduling_duration_seconds",
		Help:    "How long it takes to plan for a batch of pending pods.",
		Buckets: metrics.ExponentialBuckets(0.001, 2, 17),
	}, []string{"controller"})
	queueDepth = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Name: "karpenter_scheduler_queue_depth",
		Help: "Pods in the batch that is being planned for, or 0.",
	}, []string{"controller"})

	registerMetrics = sync.OnceFunc(func() {
		legacyregistry.MustRegister(nodelessPods, nodelessGroups, solveDuration, batchDuration, queueDepth)
	})
)

func measureUnserved(groups state.Groups) {
	var pods, count int
	for _, g := range groups {
		if unserved := g.Unserved(); unserved > 0 {
			pods, count = pods+unserved, count+1
		}
	}
	nodelessPods.Set(float64(pods))
	nodelessGroups.Set(float64(count))
}

// measureBatch reports a batch in Karpenter's series, until the result is called.
func measureBatch(groups []nodeless.Group) (done func()) {
	began, depth, pods := time.Now(), queueDepth.WithLabelValues("provisioner"), 0
	for i := range groups {
		pods += len(groups[i].Names)
	}
	depth.Set(float64(pods))
	return func() {
		depth.Set(0)
		batchDuration.WithLabelValues("provisioner").Observe(time.Since(began).Seconds())
	}
}
