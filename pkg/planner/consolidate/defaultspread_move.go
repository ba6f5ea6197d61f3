package consolidate

import (
	"context"
	"maps"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// spreadLoss is how a move undoes the default spread.
type spreadLoss struct {
	// blocked is the answer if the move is refused for that.
	blocked *Blocked
	// The move would need this relaxation, whose premium is a part of this price.
	price      float64
	relaxation relaxation
}

// isPaidFor reports whether the move saves the premium, beyond what the best move that keeps the spread saves.
func (l *spreadLoss) isPaidFor(move *Move, savingWithSpread float64) bool {
	return move.Saving()-savingWithSpread > l.relaxation.premium()*(l.price-move.Saving())+priceEpsilon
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
	if mp.problem.Replicas == nil {
		return nil
	}
	moved := mp.movedAfter(move)
	for _, at := range move.placements {
		p, set := at.pod.origin.pool, at.pod.replicaSet
		if set != nil && p.spread.relaxation < relaxAll && moved.extentOf(set) < mp.moved.extentOf(set) {
			owner, _ := planner.ReplicaOf(at.pod.Pod)
			blocked := because(Spread, "moving its pods would gather the replicas of %s on one node or in one zone, and saves less than the premium of the default spread", owner)
			return &spreadLoss{blocked.withPod(at.pod.Pod).withPrices(move.Price, move.ReplacementPrice), mp.priceAround(p), relaxAll}
		}
	}
	before, after := mp.moved.poolReplicas(mp.replicas), moved.poolReplicas(mp.replicas)
	for _, at := range move.placements {
		p := at.pod.origin.pool
		if !at.pod.countsInZone || p.spread.zoneLimits == nil || p.spread.relaxation >= relaxZoneBalance || !slices.Contains(placedByPlanner, at.pod) {
			continue
		}
		if zone := moved[at.pod].zone; after.OfPool(p.base)[zone] > max(before.OfPool(p.base)[zone], before.ZoneCeiling(p.base)) {
			blocked := because(Spread, "moving its pods would put over half of the replicas of NodePool %s in %s, and saves less than the premium of the default spread",
				p.name(), mp.problem.Replicas.Zones[zone])
			return &spreadLoss{blocked.withPrices(move.Price, move.ReplacementPrice), mp.priceAround(p), relaxZoneBalance}
		}
	}
	return nil
}

// movedAfter returns where pods have gone after this pass's moves, and one more that has yet to be applied.
// The problem must have Replicas.
func (mp *movePlanner) movedAfter(move *Move) movedPods {
	moved := maps.Clone(mp.moved)
	for _, at := range move.placements {
		if at.onReplacement() {
			zone := slices.Index(mp.problem.Replicas.Zones, move.replacements[at.replacement].Offering.Zone)
			moved[at.pod] = location{len(mp.afterMoves.Cluster.Nodes) + at.replacement, zone}
		} else {
			moved[at.pod] = mp.byName[at.node].location()
		}
	}
	return moved
}
