package consolidation

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
)

// tellShares reports the spot shares that are off, and why they cannot be restored.
func (c *Controller) tellShares(in consolidate.Input, report *consolidate.Report) {
	for _, side := range []spotshare.CapacityType{spotshare.Spot, spotshare.OnDemand} {
		misplaced.WithLabelValues(string(side)).Set(float64(report.Misplaced[side]))
	}
	for _, u := range report.BlockedRebalances {
		if node := c.env.Cache.NodeOf(in.Managed[u.Node].Claim); node != nil {
			c.env.Events.Remind(node, corev1.EventTypeNormal, "SpotShareUnmet", "The node has pods that their spot share wants elsewhere, but %s", u.Blocked.Message)
		}
	}
}
