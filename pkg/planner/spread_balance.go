package planner

import "slices"

// balanceRounds is how often each pair of bins trades. One trade may make the room for another.
const balanceRounds = 4

// balanceZones takes replicas out of each pool's fullest zone until that is under its ceiling, by
// trading several small ones for a large one of another zone. No price changes.
func (p *purchase) balanceZones() {
	counts, g, trades := p.plannedCounts(), p.newGrading(), 0
	g.replicasOnly = true
	for _, full := range slices.Repeat(p.bins, balanceRounds) {
		at := full.launch.site
		if p.methods[at.pool.component] != twoReplicas || !at.pool.balances() {
			continue
		}
		loads := counts.ofPool(at.pool)
		ceiling := ZoneCeiling(sum(loads))
		for _, other := range slices.Backward(p.bins) {
			to := other.launch.site
			if loads[at.zone] <= ceiling || trades == mostTrades {
				break
			}
			if to.pool != at.pool || other.tier != full.tier || loads[to.zone] >= ceiling {
				continue
			}
			before := other.room[0]
			g.wanted, g.allowed = loads[at.zone]-ceiling, ceiling-loads[to.zone]
			g.trade(other, full)
			gained := int(before - other.room[0])
			loads[at.zone], loads[to.zone] = loads[at.zone]-gained, loads[to.zone]+gained
			trades++
		}
	}
}
