package metrics

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

var (
	nodeTermination     = summary("karpenter_nodes_termination_duration_seconds", "Time from a Node's deletion to its release.", labelPool)
	nodeLifetime        = lifetimeHistogram("karpenter_nodes_lifetime_duration_seconds", "The age at which nodes went.", labelPool)
	instanceTermination = histogram("karpenter_nodeclaims_instance_termination_duration_seconds",
		"Time from the request to terminate an instance until it is gone.", labelPool)
)

func lifetimeHistogram(name, help string, labels ...string) *prometheus.HistogramVec {
	// From a minute to 45 days.
	return register(prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(60, 2, 17)}, labels))
}

func (r *Reporter) watchTerminations() error {
	return errors.Join(
		r.env.Cache.WatchNodes(func(old, node *corev1.Node) {
			_, _, gone := splitUpdate(old, node)
			if gone == nil || gone.DeletionTimestamp == nil || gone.Labels[r.env.Cloud.ClassLabel()] == "" || !r.reporting.Load() {
				return
			}
			nodeTermination.WithLabelValues(gone.Labels[karpv1.LabelNodePool]).Observe(secondsSince(*gone.DeletionTimestamp))
			nodeLifetime.WithLabelValues(gone.Labels[karpv1.LabelNodePool]).Observe(secondsSince(gone.CreationTimestamp))
		}),
		r.env.Cache.WatchClaims(func(old, claim *karpv1.NodeClaim) {
			if _, _, gone := splitUpdate(old, claim); gone != nil && r.reporting.Load() && condition.IsTrue(gone, karpv1.ConditionInstanceTerminating) {
				asked := condition.Get(gone, karpv1.ConditionInstanceTerminating).LastTransitionTime
				instanceTermination.WithLabelValues(gone.Labels[karpv1.LabelNodePool]).Observe(secondsSince(asked))
			}
		}),
	)
}
