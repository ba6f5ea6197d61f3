package consolidation

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
)

// While nodes drain, the causes of the others come and go. One is told only if it has held for lasting.
const lasting = time.Minute

// cause is why a node stays, and whether an event has said so.
type cause struct {
	consolidate.Cause
	since time.Time
	told  bool
}

// worthTelling are the causes that last, and that a node's owner could act on.
var worthTelling = []consolidate.Cause{consolidate.DoNotDisrupt, consolidate.DisruptionBudget, consolidate.Backfired, consolidate.Recovering,
	consolidate.PriceUnknown, consolidate.NoRoom, consolidate.NoCheaperReplacement, consolidate.SavingTooSmall, consolidate.SpotToSpotDisabled,
	consolidate.TooFewTypes, consolidate.NoMargin, consolidate.Spread, consolidate.NotSafeToEvict, consolidate.RunsToCompletion, consolidate.NoController,
	consolidate.NodeName, consolidate.ToleratesRemoval, consolidate.Stopped, consolidate.EvictionOrder, consolidate.UnaskedFilter}

// tell counts the nodes that stay, and raises an event for each whose cause is new.
func (c *Controller) tell(ctx context.Context, in consolidate.Input, report *consolidate.Report) {
	counts := map[[2]string]int{}
	eligible := 0
	for name, stay := range report.Blocked {
		claim := in.Managed[name].Claim
		if claim == nil {
			continue
		}
		counts[[2]string{claim.Labels[karpv1.LabelNodePool], string(stay.Cause)}]++
		if stay.Cause == consolidate.AwaitsTurn {
			eligible++
		}
		known := c.causes[name]
		if known == nil || known.Cause != stay.Cause {
			known = &cause{Cause: stay.Cause, since: in.Now}
			c.causes[name] = known
		}
		if !known.told && slices.Contains(worthTelling, stay.Cause) && (!report.Busy() || in.Now.Sub(known.since) >= lasting) {
			known.told = true
			c.env.Events.RemindClaimAndNode(claim, corev1.EventTypeNormal, "Unconsolidatable", "The node stays, because %s", stay.Message)
		}
	}
	maps.DeleteFunc(c.causes, func(name string, _ *cause) bool { return report.Blocked[name].Cause == "" })
	staying.Reset()
	for key, count := range counts {
		staying.WithLabelValues(key[0], key[1]).Set(float64(count))
	}
	awaited.Set(report.Later)
	meter.Eligible.WithLabelValues("underutilized").Set(float64(eligible))
	for _, b := range report.Backfires {
		backfires.Inc()
		klog.FromContext(ctx).Info("A consolidation backfired", "nodeClaim", b.Claim, "workload", b.Workload, "restsUntil", b.Until)
		if claim := c.env.Cache.Claim(b.Claim); claim != nil {
			c.env.Events.Warning(claim, "ConsolidationBackfired", "The node was bought for %s, which has not grown since its pods were moved to save a node. They are not moved again before %s",
				b.Workload, b.Until.UTC().Format(time.RFC3339))
		}
	}
}
