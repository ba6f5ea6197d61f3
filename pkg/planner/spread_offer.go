package planner

import "slices"

// zoneFit is what speaks against launching a bin in a zone. Lower is better, in order.
type zoneFit struct {
	// together counts the bin's pods whose set has, so far, all of its pods in that zone.
	together int
	// load is the pool's replicas there.
	load int
}

func (p *purchase) fitOf(b *bin, zone int, counts *replicaCounts) (fit zoneFit) {
	if counts == nil || !b.launch.site.pool.spreads {
		return fit
	}
	for d := range b.replicas {
		fit.load = counts.ofPool(b.launch.site.pool)[zone]
		if d.set != nil {
			if count := counts.sets[d.set.index]; count.pods > 0 && count.extent < SeveralZones && count.zone == zone {
				fit.together++
			}
		}
	}
	return fit
}

// zoneGuard lets Fleet choose a bin's zone only as far as no choices of its, taken together, undo the
// plan's spread. A nil guard allows everything.
type zoneGuard struct {
	// planned has each replica in its planned zone, and possible in every zone that it may be launched in.
	planned, possible *replicaCounts
}

func (p *purchase) newZoneGuard() *zoneGuard {
	if p.replicas == nil {
		return nil
	}
	planned := p.plannedCounts()
	return &zoneGuard{planned, planned.clone()}
}

// allows reports whether the bin may be launched in a zone other than its own.
func (g *zoneGuard) allows(b *bin, zone int) bool {
	pl := b.launch.site.pool
	if g == nil || !pl.spreads {
		return true
	}
	sets, pods := map[*replicaSet]int{}, 0
	for d, count := range b.replicas {
		if pods += count; d.set != nil {
			sets[d.set] += count
		}
	}
	for set, count := range sets {
		if planned := g.planned.sets[set.index]; planned.extent == SeveralZones && g.possible.ofSet(set)[zone]+count == planned.pods {
			return false
		}
	}
	loads := g.planned.ofPool(pl)
	return pods == 0 || !pl.balances() || g.possible.ofPool(pl)[zone]+pods <= max(ZoneCeiling(sum(loads)), slices.Max(loads))
}

// add records that the bin may be launched in the zone.
func (g *zoneGuard) add(b *bin, zone int) {
	if g != nil {
		for d, count := range b.replicas {
			g.possible.add(d.set, b.launch.site.pool, -1, zone, count)
		}
	}
}
