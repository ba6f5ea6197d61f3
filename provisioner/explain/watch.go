package explain

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/forecast"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
)

const (
	planEvery, searchEvery = 2 * time.Second, 30 * time.Second
	// pauseFactor bounds each report's share of a core on a large cluster.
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

// report is made again and again. Each of its lines is logged unless the last report had it too.
type report struct {
	run    func(ctx context.Context, log logFunc) error
	every  time.Duration
	next   time.Time
	logged sets.Set[string]
}

type logFunc func(message string, pairs ...any)

// Watch reports what the provisioner would do, in the log and in metrics, until the context ends.
func (e *Explainer) Watch(ctx context.Context) {
	registerMetrics()
	reports := []*report{{run: e.reportLaunches, every: planEvery}, {run: e.reportSavings, every: searchEvery}}
	for ctx.Err() == nil {
		for _, r := range reports {
			r.runIfDue(ctx)
		}
		select {
		case <-ctx.Done():
		case <-time.After(planEvery):
		}
	}
}

func (r *report) runIfDue(ctx context.Context) {
	logger, began, found := klog.FromContext(ctx).WithName("dry-run"), time.Now(), sets.New[string]()
	if began.Before(r.next) {
		return
	}
	err := reconcile.Safely(func() error {
		return r.run(ctx, func(message string, pairs ...any) {
			line := message + fmt.Sprint(pairs)
			if found.Insert(line); !r.logged.Has(line) {
				logger.Info(message, pairs...)
			}
		})
	})
	if err != nil && ctx.Err() == nil {
		logger.Error(err, "Will retry")
	}
	r.logged, r.next = found, began.Add(max(r.every, pauseFactor*time.Since(began)))
}

func (e *Explainer) reportLaunches(ctx context.Context, log logFunc) error {
	plan, err := e.Pending(ctx)
	if err != nil {
		return err
	}
	for i := range plan.Nodes {
		log("Would launch a node", launchFacts(&plan.Nodes[i])...)
	}
	for _, pool := range slices.Sorted(maps.Keys(plan.Shortfalls)) {
		log("A static pool would stay short", "nodepool", pool, "reason", plan.Shortfalls[pool])
	}
	var unplaceable int
	for _, unplaced := range plan.Unplaced {
		if buffer, spare := headroom.Of(unplaced.Group.Pod); spare {
			log("A buffer would stay short", "buffer", buffer, "pods", len(unplaced.Names), "reason", unplaced.Reason)
			continue
		}
		unplaceable += len(unplaced.Names)
		log("No node could be bought", "pod", klog.KRef(unplaced.Group.Pod.Namespace, unplaced.Names[0]), "pods", len(unplaced.Names), "reason", unplaced.Reason)
	}
	launchGauge.Set(plan.HourlyCost())
	unplaceableGauge.Set(float64(unplaceable))
	return nil
}

func launchFacts(node *planner.Node) []any {
	m := toLaunch(node)
	facts := []any{"nodepool", m.NodePool, "instanceType", m.InstanceType, "capacityType", m.CapacityType, "zone", m.Zone, "price", m.Price}
	shares, spare := forecast.Split(node.Pods)
	if len(shares) > 0 {
		var pods int
		for _, share := range shares {
			pods += len(share.Names)
		}
		facts = append(facts, "pod", klog.KRef(shares[0].Group.Pod.Namespace, shares[0].Names[0]), "pods", pods)
	}
	if len(spare) > 0 {
		facts = append(facts, "spare", spare)
	}
	if len(m.Overlays) > 0 {
		facts = append(facts, "overlays", m.Overlays)
	}
	return facts
}

func (e *Explainer) reportSavings(ctx context.Context, log logFunc) error {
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
	for _, move := range savings.Moves {
		log("Would consolidate", "nodes", each(move.Remove, Machine.name), "replacements", each(move.Launch, func(m Machine) string { return m.InstanceType }),
			"evictions", len(move.Pods), "saving", fmt.Sprintf("%.4f", move.HourlySaving))
	}
	for _, stay := range savings.Stays {
		log("A node would stay", "node", stay.name(), "cause", stay.Cause, "because", stay.Message)
	}
	savingGauge.Set(savings.HourlySaving + savings.LaterHourlySaving)
	return nil
}
