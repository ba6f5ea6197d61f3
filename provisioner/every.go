package provisioner

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
)

// Every does the work at once and then after each period, until the context ends. A round has one
// period to finish in, and one that fails or panics is logged and not repeated before its time.
func Every(ctx context.Context, name string, period time.Duration, work func(context.Context) error) {
	logger := klog.FromContext(ctx).WithName(name)
	wait.Until(func() {
		round, cancel := context.WithTimeout(klog.NewContext(ctx, logger), period)
		defer cancel()
		if err := reconcile.Safely(func() error { return work(round) }); err != nil && ctx.Err() == nil {
			logger.Error(err, "Will retry", "after", period)
		}
	}, period, ctx.Done())
}

// Soonest returns the shortest of the delays that a loop's steps ask for. Zero asks for none.
func Soonest(delays ...time.Duration) time.Duration {
	var soonest time.Duration
	for _, delay := range delays {
		if delay > 0 && (soonest == 0 || delay < soonest) {
			soonest = delay
		}
	}
	return soonest
}
