package explain

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
)

const (
	planEvery, searchEvery = 2 * time.Second, 30 * time.Second
	// A report is repeated no sooner than pauseFactor times as long as it took, which bounds its CPU on a large cluster.
	pauseFactor = 5
)

var (
	launchGauge = metrics.NewGauge(&metrics.GaugeOpts{
		Name: "karpenter_scheduler_dry_run_launch_dollars_per_hour",
		Help: "With --dry-run, the price of the nodes that would be launched now.",
	})
	unplaceableGauge = metrics.NewGauge(&metrics.GaugeOpts{
		Name: "karpenter_scheduler_dry_run_unplaceable_pods",
		Help: "With --dry-run, the pods for which no node could be launched.",
	})
	savingGauge = metrics.NewGauge(&metrics.GaugeOpts{
		Name: "karpenter_scheduler_dry_run_saving_dollars_per_hour",
		Help: "With --dry-run, what consolidation would save, the nodes that await their turn included.",
	})

	registerMetrics = sync.OnceFunc(func() { legacyregistry.MustRegister(launchGauge, unplaceableGauge, savingGauge) })
)

// DryRun reports what the provisioner would do, in the log and in metrics, until the context ends.
func (e *Explainer) DryRun(ctx context.Context) {
	registerMetrics()
	launches := periodicReport{run: e.reportLaunches, every: planEvery}
	savings := periodicReport{run: e.reportSavings, every: searchEvery}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		launches.runIfDue(ctx)
		savings.runIfDue(ctx)
	}, planEvery)
}

// periodicReport logs only the lines that its last run did not have.
type periodicReport struct {
	run       func(ctx context.Context, log report.LogFunc) error
	every     time.Duration
	next      time.Time
	lastLines sets.Set[string]
}

func (r *periodicReport) runIfDue(ctx context.Context) {
	logger, began, lines := klog.FromContext(ctx).WithName("dry-run"), time.Now(), sets.New[string]()
	if began.Before(r.next) {
		return
	}
	logIfNew := func(message string, keysAndValues ...any) {
		line := fmt.Sprintf("%s %v", message, keysAndValues)
		if lines.Insert(line); !r.lastLines.Has(line) {
			logger.Info(message, keysAndValues...)
		}
	}
	if err := reconcile.Safely(func() error { return r.run(ctx, logIfNew) }); err != nil && ctx.Err() == nil {
		logger.Error(err, "Will retry")
	}
	r.lastLines, r.next = lines, began.Add(max(r.every, pauseFactor*time.Since(began)))
}

func (e *Explainer) reportLaunches(ctx context.Context, log report.LogFunc) error {
	forecast, err := e.Forecast(ctx)
	if err != nil {
		return err
	}
	forecast.Log(log)
	launchGauge.Set(forecast.HourlyCost())
	unplaceableGauge.Set(float64(forecast.UnplacedPods()))
	return nil
}

func (e *Explainer) reportSavings(ctx context.Context, log report.LogFunc) error {
	if err := e.readBuffers(ctx); err != nil {
		return err
	}
	for _, note := range e.Notes() {
		log("Something is left out", "note", note)
	}
	savings, err := e.Savings(ctx)
	if err != nil {
		return err
	}
	savings.Log(log)
	savingGauge.Set(savings.HourlySaving + savings.LaterHourlySaving)
	return nil
}
