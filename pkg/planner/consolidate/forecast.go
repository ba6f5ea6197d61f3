package consolidate

import (
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/trend"
)

// measureSpareRoom sets spareFor for the pools whose pods keep coming and going.
func (c *clusterState) measureSpareRoom() {
	open := map[*pool][]*cluster.Node{}
	for _, n := range c.nodes {
		if n.pool != nil && n.pool.forecast.Turnover > 0 && !c.info(n).Closed {
			open[n.pool] = append(open[n.pool], c.info(n))
		}
	}
	for p, nodes := range open {
		p.spareFor = p.forecast.SpareFor(nodes)
	}
}

// keepNeededRoom takes out of the search the nodes whose removal would only lead to a purchase.
func (c *clusterState) keepNeededRoom() {
	for _, name := range trend.KeptNodes(c.Forecasts, c.Cluster.Nodes) {
		n := c.byName[name]
		if n.candidate {
			n.blocked = because(RoomNeeded, "the pods of NodePool %s have been growing, or keep coming back, and are expected to use its free room", n.pool.name())
		}
		n.candidate, n.openNow, n.openInTarget, n.goesAsEmpty = false, false, false, false
	}
	for _, n := range c.nodes {
		if n.candidate && n.pool.forecast.Queue && len(n.movable) > 0 {
			n.blocked = because(RoomNeeded, "pods are queued at the limits of NodePool %s, so whatever it gave up would be bought again", n.pool.name())
			n.candidate = false
		}
	}
}
