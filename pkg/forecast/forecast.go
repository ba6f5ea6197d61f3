// Package forecast puts into one plan what the provisioner buys in separate loops: the nodes of
// static pools, then nodes for pods, then the buffers' spare room. It does no I/O.
package forecast

import (
	"context"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/snapshot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/static"
)

// Growth is how many nodes a static pool is to launch.
type Growth struct {
	Pool  planner.Pool
	Nodes int
}

// Forecast is a plan whose nodes may have no pods, and whose shares may be of spare pods.
type Forecast struct {
	planner.Plan
	// Shortfalls say, by name, why a static pool gets fewer nodes than its growth.
	Shortfalls map[string]string
}

// Make plans for the input's groups, which take the room on the static pools' new nodes first.
func Make(ctx context.Context, in planner.Input, growths []Growth, buffers []headroom.Buffer) (*Forecast, error) {
	f, s := &Forecast{Shortfalls: map[string]string{}}, snapshot.New(in)
	// staticNodes has the index in f.Nodes of each new node of a static pool, by its name in the snapshot.
	staticNodes := map[string]int{}
	for _, growth := range growths {
		nodes, shortfall := static.Plan(ctx, in, growth.Pool, growth.Nodes)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		} else if shortfall != nil {
			f.Shortfalls[growth.Pool.NodePool.Name] = shortfall.Error()
		}
		for i, name := range s.Apply(&planner.Plan{Nodes: nodes}, "Static") {
			staticNodes[name] = len(f.Nodes)
			f.Nodes = append(f.Nodes, nodes[i])
		}
	}
	var err error
	plan := &planner.Plan{}
	if len(in.Groups) > 0 {
		if plan, err = planner.Solve(ctx, s.Input); err != nil {
			return nil, err
		}
	}
	if len(buffers) > 0 {
		if plan, err = headroom.Extend(ctx, s.Input, plan, buffers); err != nil {
			return nil, err
		}
	}
	for _, placement := range plan.Existing {
		if i, isStatic := staticNodes[placement.NodeName]; isStatic {
			f.Nodes[i].Pods = append(f.Nodes[i].Pods, placement.Pods...)
		} else {
			f.Existing = append(f.Existing, placement)
		}
	}
	f.Nodes, f.Unplaced = append(f.Nodes, plan.Nodes...), plan.Unplaced
	return f, nil
}

// Split returns the shares that are of real pods, and counts the spare pods in the others by buffer.
func Split(shares []planner.Share) (pods []planner.Share, spare map[string]int) {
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
