package gangs

import (
	"sync"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

var (
	gangsByPhase = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Name: "karpenter_scheduler_gangs",
		Help: "Gangs that do not run yet, by the kind of object that asks for them and by phase: waiting, unplaceable, starting, ready or backing_off.",
	}, []string{"kind", "phase"})
	givenBack = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "karpenter_scheduler_gangs_given_back_total",
		Help: "Attempts at a gang that ended with all of its room being given back, by reason: timeout, no_capacity or yielded.",
	}, []string{"reason"})
	readyDuration = metrics.NewHistogram(&metrics.HistogramOpts{
		Name:    "karpenter_scheduler_gang_ready_duration_seconds",
		Help:    "How long it takes from a gang's first launch until all of its nodes take pods.",
		Buckets: metrics.ExponentialBuckets(1, 2, 12),
	})
	registerMetrics = sync.OnceFunc(func() {
		legacyregistry.MustRegister(gangsByPhase, givenBack, readyDuration)
		for _, why := range []cause{causeTimeout, causeNoCapacity, causeYielded} {
			givenBack.WithLabelValues(string(why))
		}
	})
)

func measure(gangs []*subject) {
	type series struct {
		kind  cluster.GangKind
		phase Phase
	}
	counts := map[series]int{}
	for _, s := range gangs {
		counts[series{s.id.Kind, s.phase}]++
	}
	for _, kind := range []cluster.GangKind{cluster.GangOfRequest, cluster.GangOfCoscheduling, cluster.GangOfKubernetes} {
		for _, phase := range []Phase{Waiting, Unplaceable, Starting, Ready, BackingOff} {
			gangsByPhase.WithLabelValues(string(kind), string(phase)).Set(float64(counts[series{kind, phase}]))
		}
	}
}
