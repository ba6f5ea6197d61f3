package report

import (
	"context"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/snapshot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/static"
)

// Forecast is what the provisioner's separate loops would buy, in one plan.
type Forecast struct {
	// Plan's nodes may have no pods, or the spare pods of a CapacityBuffer. Its Unplaced has only real pods.
	planner.Plan
	// unplacedSpare are the spare pods that get no room.
	unplacedSpare []unplacedSpare
	// shortPools says, by name, why a static pool can launch fewer nodes than it is missing.
	shortPools map[string]string
	gangs      []PlannedGang
}

type unplacedSpare struct {
	buffer, reason string
	pods           int
}

// Forecast plans the nodes of static pools, then the gangs, then nodes for the other pods, and then
// the buffers' spare room.
func (s *Snapshot) Forecast(ctx context.Context) (*Forecast, error) {
	f, grown := &Forecast{shortPools: map[string]string{}}, snapshot.New(s.Input)
	// staticNodes has the index in f.Nodes of each new node of a static pool, by its name in grown.
	staticNodes := map[string]int{}
	for _, pool := range s.StaticPools {
		nodes, shortfall := static.Plan(ctx, s.Input, pool.Pool, pool.Counts.Launchable())
		if ctx.Err() != nil {
			return nil, ctx.Err()
		} else if shortfall != nil {
			f.shortPools[pool.NodePool.Name] = shortfall.Error()
		}
		for i, name := range grown.Apply(&planner.Plan{Nodes: nodes}, "Static") {
			staticNodes[name] = len(f.Nodes)
			f.Nodes = append(f.Nodes, nodes[i])
		}
	}
	ofGangs, err := f.planGangs(ctx, grown, s.Gangs)
	if err != nil {
		return nil, err
	}
	plan := &planner.Plan{}
	if len(grown.Groups) > 0 {
		if plan, err = planner.Solve(ctx, grown.Input); err != nil {
			return nil, err
		}
	}
	if len(s.Buffers) > 0 {
		if plan, err = headroom.Extend(ctx, grown.Input, plan, s.Buffers); err != nil {
			return nil, err
		}
	}
	f.Nodes = slices.Concat(f.Nodes, ofGangs.Nodes, plan.Nodes)
	for _, placement := range slices.Concat(ofGangs.Existing, plan.Existing) {
		if i, isStatic := staticNodes[placement.NodeName]; isStatic {
			f.Nodes[i].Pods = append(f.Nodes[i].Pods, placement.Pods...)
		} else {
			f.Existing = append(f.Existing, placement)
		}
	}
	for _, unplaced := range slices.Concat(ofGangs.Unplaced, plan.Unplaced) {
		if buffer, isSpare := headroom.Of(unplaced.Group.Pod); isSpare {
			f.unplacedSpare = append(f.unplacedSpare, unplacedSpare{buffer: buffer, reason: unplaced.Reason, pods: len(unplaced.Names)})
		} else {
			f.Unplaced = append(f.Unplaced, unplaced)
		}
	}
	return f, nil
}

// UnplacedPods counts the pods for which no node can be launched.
func (f *Forecast) UnplacedPods() (pods int) {
	for _, unplaced := range f.Unplaced {
		pods += len(unplaced.Names)
	}
	return pods
}

// splitSpare returns the shares that are of real pods, and counts the spare pods in the others by buffer.
func splitSpare(shares []planner.Share) (pods []planner.Share, spare map[string]int) {
	for _, share := range shares {
		buffer, isSpare := headroom.Of(share.Group.Pod)
		if !isSpare {
			pods = append(pods, share)
			continue
		}
		if spare == nil {
			spare = map[string]int{}
		}
		spare[buffer] += len(share.Names)
	}
	return pods, spare
}

// podNames returns namespace/name for each pod of the shares. It is never nil, so that JSON has a list.
func podNames(shares ...planner.Share) []string {
	names := []string{}
	for _, share := range shares {
		for _, name := range share.Names {
			names = append(names, share.Group.Pod.Namespace+"/"+name)
		}
	}
	return names
}
