package state

import (
	"sync"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

// LossReason is why room that was held for a pod was given up. The values appear in a metric.
type LossReason string

const (
	// Released room was needed by no pod.
	Released LossReason = "released"
	// Broken room was on a node that went away, was too small, or refused the pod.
	Broken LossReason = "broken"
	// Expired room was on a ready node, and its pod did not come.
	Expired LossReason = "expired"
	// Exchanged room has passed from a gang's stand-ins to its pods. It is no loss, and the metric leaves it out.
	Exchanged LossReason = "exchanged"
)

var (
	slotsLost = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "karpenter_scheduler_slots_lost_total",
		Help: "Places held for a pod that no pod took, by reason: released (not needed), broken (the node went or was too small) or expired.",
	}, []string{"reason"})

	registerMetrics = sync.OnceFunc(func() {
		legacyregistry.MustRegister(slotsLost)
		for _, reason := range []LossReason{Released, Broken, Expired} {
			slotsLost.WithLabelValues(string(reason))
		}
	})
)
