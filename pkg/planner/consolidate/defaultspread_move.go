package consolidate

import (
	"context"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// spreadLoss is how a move undoes the default spread.
type spreadLoss struct {
	// blocked is the answer if the move is refused for that.
	blocked *Blocked
	// The move would need this relaxation in this pool.
	pool       *pool
	relaxation relaxation
}

// isPaidFor reports whether the move saves the premium, beyond what the best move that keeps the spread saves.
func (l *spreadLoss) isPaidFor(move *Move, savingWithSpread float64) bool {
	return move.Saving()-savingWithSpread > l.relaxation.premium()*(l.pool.price-move.Saving())+priceEpsilon
}

// planMindingSpread plans a move as cheaply as it can. If that undoes the default spread, it plans again so that the
// spread is kept, and takes the cheap move only if that saves the premium.
func (mp *movePlanner) planMindingSpread(ctx context.Context, in planner.Input, request moveRequest) (*Move, error) {
	if !request.mustSave {
		return mp.plan(ctx, mp.keepingSpread(in, request.unplaced), request)
	}
	in.Leaving, in.Cheapest = nil, true
	cheapest, err := mp.plan(ctx, in, request)
	// Where another scheduler will put a pod is not ours to choose. The target layout has left it room to spread.
	if err != nil || len(request.unplaced) == 0 && hasOtherSchedulersPods(request.placed) {
		return cheapest, err
	}
	loss := mp.spreadLossOf(cheapest, request.unplaced)
	if loss == nil {
		return cheapest, nil
	}
	spread, err := mp.plan(ctx, mp.keepingSpread(in, request.unplaced), request)
	if err != nil && !isBlocked(err) {
		return nil, err
	}
	if err == nil && !loss.isPaidFor(cheapest, spread.Saving()) {
		if lesser := mp.spreadLossOf(spread, request.unplaced); lesser == nil || lesser.relaxation < loss.relaxation && lesser.isPaidFor(spread, 0) {
			return spread, nil
		}
	}
	if loss.isPaidFor(cheapest, 0) {
		return cheapest, nil
	}
	return nil, loss.blocked
}

// keepingSpread tells the planner where the pods come from, and lets it pay to keep them spread. The pods are in order of node.
func (c *clusterState) keepingSpread(in planner.Input, pods []*movablePod) planner.Input {
	in.Leaving, in.Cheapest = nil, false
	for i, pod := range pods {
		if i == 0 || pod.origin != pods[i-1].origin {
			in.Leaving = append(in.Leaving, cluster.Node{Node: c.info(pod.origin).Node})
		}
		last := &in.Leaving[len(in.Leaving)-1]
		last.Pods = append(last.Pods, pod.Pod)
	}
	return in
}

// spreadLossOf returns nil unless the move breaks a rule of the default spread that the target layout has not relaxed.
// Only the pods that the planner has placed are held to a zone's limit. The others keep to the target, which meets the
// limit as a whole, though not after each step.
func (mp *movePlanner) spreadLossOf(move *Move, placedByPlanner []*movablePod) *spreadLoss {
	to := mp.locationsAfter(move)
	for _, at := range move.placements {
		p, set := at.pod.origin.pool, at.pod.replicaSet
		if set != nil && p.spread.relaxation < relaxAll && mp.extentAfter(set, to) < mp.extentAfter(set, nil) {
			blocked := because(Spread, "moving its pods would gather the replicas of %s on one node or in one zone, and saves less than the premium of the default spread", set.owner)
			return &spreadLoss{blocked.withPod(at.pod.Pod).withPrices(move.Price, move.ReplacementPrice), p, relaxAll}
		}
	}
	before, after := map[*pool][]int{}, map[*pool][]int{}
	for _, at := range move.placements {
		p := at.pod.origin.pool
		if !at.pod.countsInZone || p.spread.zones == nil || p.spread.relaxation >= relaxZoneBalance || !slices.Contains(placedByPlanner, at.pod) {
			continue
		}
		if before[p] == nil {
			before[p], after[p] = mp.zoneReplicasAfter(p, nil), mp.zoneReplicasAfter(p, to)
		}
		if zone := to[at.pod.index].zone; after[p][zone] > max(before[p][zone], p.spread.zones.ceiling) {
			blocked := because(Spread, "moving its pods would put over half of the replicas of NodePool %s in %s, and saves less than the premium of the default spread",
				p.name(), mp.model.Zones[zone])
			return &spreadLoss{blocked.withPrices(move.Price, move.ReplacementPrice), p, relaxZoneBalance}
		}
	}
	return nil
}

// locationsAfter returns where a move that has yet to be applied sends each pod, by the pod's index.
func (mp *movePlanner) locationsAfter(move *Move) map[int]location {
	to := map[int]location{}
	if mp.model.ZoneOf == nil {
		return to
	}
	for _, at := range move.placements {
		if at.onReplacement() {
			zone := slices.Index(mp.model.Zones, move.replacements[at.replacement].Offering.Zone)
			to[at.pod.index] = location{len(mp.afterMoves.Cluster.Nodes) + at.replacement, zone}
		} else {
			to[at.pod.index] = mp.locationOf(mp.byName[at.node])
		}
	}
	return to
}

// extentAfter is the set's extent after this pass's moves, and one more that sends pods to these locations.
func (mp *movePlanner) extentAfter(set *replicaSet, to map[int]location) planner.Extent {
	locations := slices.Clone(set.fixed)
	for _, pod := range set.pods {
		at, moves := to[pod.index]
		if !moves {
			at, moves = mp.movedTo[pod.index]
		}
		if !moves {
			at = mp.locationOf(pod.origin)
		}
		locations = append(locations, at)
	}
	return extentOf(locations)
}

// zoneReplicasAfter is the pool's replicas in each zone after this pass's moves, and one more that sends pods to these locations.
func (mp *movePlanner) zoneReplicasAfter(p *pool, to map[int]location) []int {
	replicas := slices.Clone(p.spread.zones.replicas)
	for _, moved := range []map[int]location{mp.movedTo, to} {
		for index, at := range moved {
			if pod := mp.movablePods[index]; pod.countsInZone && pod.origin.pool == p {
				replicas[mp.locationOf(pod.origin).zone]--
				replicas[at.zone]++
			}
		}
	}
	return replicas
}
