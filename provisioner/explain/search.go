package explain

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// maxPasses bounds the search of a large cluster.
const maxPasses = 20

// search returns the moves that can start, and a report with a cause for every other node.
func search(ctx context.Context, in consolidate.Input) ([]*consolidate.Move, *consolidate.Report, error) {
	moves, last, err := searchAll(ctx, in)
	if err != nil {
		return nil, nil, err
	}
	going, receiving := sets.New[string](), sets.New[string]()
	for _, move := range moves {
		going.Insert(move.Nodes...).Insert(move.Next...)
		for _, placement := range move.Plan.Existing {
			receiving.Insert(placement.NodeName)
		}
	}
	for name, blocked := range last.Blocked {
		switch {
		case going.Has(name):
			delete(last.Blocked, name)
		case blocked.Cause == consolidate.Destination || blocked.Cause == consolidate.Busy && receiving.Has(name):
			last.Blocked[name] = consolidate.Blocked{Cause: consolidate.Destination, Message: "it is to take the pods of nodes that go"}
		}
	}
	return moves, last, findOwnCauses(ctx, in, last, going)
}

// searchAll makes passes until all nodes have been searched. As in the running loop, each pass sees the
// moves of those before it as begun.
func searchAll(ctx context.Context, in consolidate.Input) (moves []*consolidate.Move, last *consolidate.Report, err error) {
	s := consolidate.NewSearch()
	for pass := 0; pass == 0 || last.Unfinished && pass < maxPasses; pass++ {
		if last, err = s.Pass(ctx, in); err != nil {
			return nil, nil, err
		}
		for _, move := range last.Moves {
			in = begin(in, move)
		}
		moves = append(moves, last.Moves...)
	}
	return moves, last, nil
}

// findOwnCauses gives a node that is to take pods the cause that would keep it anyway, if
// there is one: it is the one that its owner can act on. The search has no need to find that.
func findOwnCauses(ctx context.Context, in consolidate.Input, report *consolidate.Report, going sets.Set[string]) error {
	var destinations []string
	in.Managed, in.Cluster.Nodes = maps.Clone(in.Managed), slices.Clone(in.Cluster.Nodes)
	for i := range in.Cluster.Nodes {
		name := in.Cluster.Nodes[i].Node.Name
		cause := report.Blocked[name].Cause
		if going.Has(name) || cause == consolidate.AwaitsTurn {
			vacate(&in.Cluster.Nodes[i])
		}
		if managed, has := in.Managed[name]; has && cause == consolidate.Destination {
			destinations = append(destinations, name)
		} else if has {
			managed.Obstacle = &consolidate.Blocked{Cause: consolidate.Busy}
			in.Managed[name] = managed
		}
	}
	if len(destinations) == 0 {
		return nil
	}
	alone, err := consolidate.NewSearch().Pass(ctx, in)
	if err != nil {
		return err
	}
	passing := []consolidate.Cause{consolidate.Destination, consolidate.AwaitsTurn, consolidate.Empty, consolidate.NotSearched, consolidate.Busy}
	for _, name := range destinations {
		if blocked, stays := alone.Blocked[name]; stays && !slices.Contains(passing, blocked.Cause) {
			report.Blocked[name] = blocked
		}
	}
	return nil
}

func vacate(view *cluster.Node) {
	view.Pods, view.Requested, view.Closed = slices.DeleteFunc(slices.Clone(view.Pods), workload.Movable), nil, true
}

// begin returns the cluster with a move's nodes closed, its room held and its budget spent.
func begin(in consolidate.Input, move *consolidate.Move) consolidate.Input {
	in.Cluster.Nodes, in.Budgets, in.Pools = slices.Clone(in.Cluster.Nodes), maps.Clone(in.Budgets), slices.Clone(in.Pools)
	held := map[string][]planner.Share{}
	for _, placement := range move.Plan.Existing {
		held[placement.NodeName] = placement.Pods
	}
	for i := range in.Cluster.Nodes {
		view := &in.Cluster.Nodes[i]
		if name := view.Node.Name; slices.Contains(move.Nodes, name) || slices.Contains(move.Next, name) {
			vacate(view)
			pool := in.Managed[name].Claim.Labels[karpv1.LabelNodePool]
			in.Budgets[pool] = consolidate.Budget{Limit: in.Budgets[pool].Limit, Left: max(in.Budgets[pool].Left-1, 0)}
		}
		hold(view, held[view.Node.Name])
	}
	for i := range move.Plan.Nodes {
		buy(&in, &move.Plan.Nodes[i])
	}
	return in
}

func hold(view *cluster.Node, shares []planner.Share) {
	for _, share := range shares {
		view.Pods, view.Requested = slices.Concat(view.Pods, slices.Repeat([]*corev1.Pod{share.Group.Pod}, len(share.Names))), nil
	}
}

// buy adds a node that counts for spreads and limits, and takes no further pods.
func buy(in *consolidate.Input, node *planner.Node) {
	name := fmt.Sprintf("launched-%d", len(in.Cluster.Nodes))
	view := cluster.Node{Node: node.Expected(name), Closed: true}
	hold(&view, node.Pods)
	in.Cluster.Nodes = append(in.Cluster.Nodes, view)

	planner.Charge(in.Pools, node.Pool.Name, node.Charge, 1)
}
