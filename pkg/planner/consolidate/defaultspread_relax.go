package consolidate

import (
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// maxRelaxedNodes is the most nodes that a pool can be left with for the search to try it without the
// default spread. In a larger pool the spread does not cost its premium.
const maxRelaxedNodes = 8

// relaxation is how much of the default spread the target layout gives up in a pool. Each includes those before it.
type relaxation int

const (
	relaxNothing relaxation = iota
	// relaxZoneBalance lets a zone take over half of the pool's replicas.
	relaxZoneBalance
	// relaxAll also lets a workload gather in one zone or on one node.
	relaxAll
)

// premium is the part of a pool's price that is worth paying to do without the relaxation.
func (r relaxation) premium() float64 {
	if r == relaxAll {
		return planner.SpreadPremium
	}
	return planner.BalancePremium
}

// tryRelaxations searches each small pool among the sources again with less of the default spread, and keeps
// the result if the spread turns out to cost more than its premium.
func tryRelaxations(l *layout, sources, destinations []*layoutNode) (effort int) {
	var pools []*pool
	for _, n := range sources {
		if n.pool.spread.restricted && !slices.Contains(pools, n.pool) {
			pools = append(pools, n.pool)
		}
	}
	for _, p := range pools {
		own := slices.DeleteFunc(slices.Clone(sources), func(n *layoutNode) bool { return n.pool != p })
		for tried := p.spread.relaxation + 1; tried <= relaxAll; tried++ {
			price, nodes := l.poolTotals(p)
			if nodes > maxRelaxedNodes || tried == relaxZoneBalance && p.spread.zoneLimits == nil {
				continue
			}
			before, was := l.checkpoint(), p.spread.relaxation
			p.spread.relaxation = tried
			a := newAnnealer(l, own, destinations)
			a.anneal(false)
			a.mergeNeighbours()
			l.prune()
			if relaxedPrice, _ := l.poolTotals(p); relaxedPrice*(1+tried.premium()) >= price-priceEpsilon {
				l.revertTo(before)
				p.spread.relaxation = was
			}
			effort += a.effort
		}
	}
	return effort
}

// sharesPodsWith reports whether pods could choose between the pools. The other may be nil. As in provisioning, the premium is a
// part of what all such pools cost.
func (p *pool) sharesPodsWith(other *pool) bool {
	return other != nil && other.base.Component == p.base.Component
}

// priceAround is what the pools that share pods with this one cost now.
func (c *clusterState) priceAround(p *pool) (price float64) {
	for _, other := range c.Pools {
		if other := c.pools[other.NodePool.Name]; p.sharesPodsWith(other) {
			price += other.price
		}
	}
	return price
}

// poolTotals is the price and the number of the layout's nodes in the pools that share pods with this one, with the replacements
// that take their pods.
func (l *layout) poolTotals(p *pool) (price float64, nodes int) {
	for _, n := range l.existing {
		if p.sharesPodsWith(n.pool) && !n.removed && !n.goesAsEmpty && !l.info(n.node).Closed {
			price, nodes = price+n.price, nodes+1
		}
	}
	for _, n := range l.replacements {
		if slices.ContainsFunc(n.pods, func(pod *movablePod) bool { return p.sharesPodsWith(pod.origin.pool) }) {
			price, nodes = price+n.offering.Price, nodes+1
		}
	}
	return price, nodes
}

// blockedByDefaultSpread returns why a node stays if it would go but for the default spread, and otherwise nil.
// It leaves the layout as it was.
func blockedByDefaultSpread(a *annealer, n *layoutNode) *Blocked {
	spread := &n.pool.spread
	if !spread.restricted || spread.relaxation == relaxAll {
		return nil
	}
	was, mark, before := spread.relaxation, a.mark(), a.cost
	spread.relaxation = relaxAll
	defer func() {
		a.undoTo(mark)
		spread.relaxation = was
	}()
	if !a.removeAndPlace(n) || a.cost > before {
		return nil
	}
	return because(Spread, "its pods have room only where they would undo the default spread, and the saving is less than its premium").
		withPrices(n.price, max(a.cost-before+n.price-n.minSaving, 0)/replacementFactor)
}
