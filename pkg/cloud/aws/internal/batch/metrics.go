package batch

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/component-base/metrics/legacyregistry"
)

var (
	batchSize = promauto.With(legacyregistry.Registerer()).NewHistogramVec(prometheus.HistogramOpts{
		Name: "karpenter_cloudprovider_batcher_batch_size", Help: "Calls that were merged into one request to AWS.", Buckets: prometheus.ExponentialBuckets(1, 2, 9),
	}, []string{"batcher"})
	batchTime = promauto.With(legacyregistry.Registerer()).NewHistogramVec(prometheus.HistogramOpts{
		Name: "karpenter_cloudprovider_batcher_batch_time_seconds", Help: "How long a batch was open, the wait for AWS's rate limit included.",
		Buckets: prometheus.ExponentialBuckets(0.05, 2, 10),
	}, []string{"batcher"})
)
