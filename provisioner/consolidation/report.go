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
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
)

// While nodes drain, the causes of the others come and go. One gets an event only if it has held for minCauseAge.
const minCauseAge = time.Minute

// blockedCause is why a node stays, and whether an event has said so.
type blockedCause struct {
	consolidate.Cause
	since    time.Time
	reported bool
}

// causesWithEvents are the causes that last, and that a node's owner could act on.
var causesWithEvents = []consolidate.Cause{consolidate.DoNotDisrupt, consolidate.DisruptionBudget, consolidate.Backfired, consolidate.Recovering,
	consolidate.PriceUnknown, consolidate.NoRoom, consolidate.NoCheaperReplacement, consolidate.SavingTooSmall, consolidate.SpotToSpotDisabled,
	consolidate.TooFewTypes, consolidate.NoMargin, consolidate.Spread, consolidate.NotSafeToEvict, consolidate.RunsToCompletion, consolidate.Gang, consolidate.NoController,
	consolidate.UnknownController, consolidate.NodeName, consolidate.ToleratesRemoval, consolidate.Stopped, consolidate.EvictionOrder, consolidate.UnaskedFilter}

// reportBlocked counts the nodes that stay, and raises an event for each whose cause is new.
func (c *Controller) reportBlocked(ctx context.Context, in consolidate.Input, report *consolidate.Report) {
	counts := map[[2]string]int{}
	eligible := 0
	for name, blocked := range report.Blocked {
		claim := in.Managed[name].Claim
		if claim == nil {
			continue
		}
		counts[[2]string{claim.Labels[karpv1.LabelNodePool], string(blocked.Cause)}]++
		if blocked.Cause == consolidate.AwaitsTurn {
			eligible++
		}
		known := c.causes[name]
		if known == nil || known.Cause != blocked.Cause {
			known = &blockedCause{Cause: blocked.Cause, since: in.Now}
			c.causes[name] = known
		}
		if !known.reported && slices.Contains(causesWithEvents, blocked.Cause) && (!report.Busy() || in.Now.Sub(known.since) >= minCauseAge) {
			known.reported = true
			c.Env.Events.RemindClaimAndNode(claim, corev1.EventTypeNormal, "Unconsolidatable", "The node stays, because %s", blocked.Message)
		}
	}
	maps.DeleteFunc(c.causes, func(name string, _ *blockedCause) bool { return report.Blocked[name].Cause == "" })
	blockedNodes.Reset()
	for key, count := range counts {
		blockedNodes.WithLabelValues(key[0], key[1]).Set(float64(count))
	}
	queuedSavings.Set(report.Later)
	meter.Eligible.WithLabelValues("underutilized").Set(float64(eligible))
	for _, b := range report.Backfires {
		backfires.Inc()
		klog.FromContext(ctx).Info("A consolidation backfired", "nodeClaim", b.Claim, "workload", b.Workload, "backoffUntil", b.Until)
		if claim := c.Env.Cache.Claim(b.Claim); claim != nil {
			c.Env.Events.Warning(claim, "ConsolidationBackfired", "The node was bought for %s, which has not grown since its pods were moved to save a node. They are not moved again before %s",
				b.Workload, b.Until.UTC().Format(time.RFC3339))
		}
	}
}

// reportSpotShares reports the spot shares that are off, and why they cannot be restored.
func (c *Controller) reportSpotShares(in consolidate.Input, report *consolidate.Report) {
	for _, capacityType := range []spotshare.CapacityType{spotshare.Spot, spotshare.OnDemand} {
		misplaced.WithLabelValues(string(capacityType)).Set(float64(report.Misplaced[capacityType]))
	}
	for _, u := range report.BlockedRebalances {
		if node := c.Env.Cache.NodeOf(in.Managed[u.Node].Claim); node != nil {
			c.Env.Events.Remind(node, corev1.EventTypeNormal, "SpotShareUnmet", "The node has pods that their spot share wants elsewhere, but %s", u.Blocked.Message)
		}
	}
}
