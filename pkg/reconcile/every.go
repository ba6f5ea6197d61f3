package reconcile

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

// Every does the work at once and then after each period, until the context ends. A round has one
// period to finish in, and one that fails or panics is logged and not repeated before its time.
func Every(ctx context.Context, name string, period time.Duration, work func(context.Context) error) {
	logger := klog.FromContext(ctx).WithName(name)
	wait.Until(func() {
		round, cancel := context.WithTimeout(klog.NewContext(ctx, logger), period)
		defer cancel()
		if err := Safely(func() error { return work(round) }); err != nil && ctx.Err() == nil {
			logger.Error(err, "Will retry", "after", period)
		}
	}, period, ctx.Done())
}

// Sleep waits, and reports false if the context ended first.
func Sleep(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(length):
		return true
	}
}
