package report

import (
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/snapshot"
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

// begin returns the cluster with a move's nodes drained, its budget spent and its room held. The new nodes
// count for topology spread and limits, and take no further pods.
func begin(in consolidate.Input, move *consolidate.Move) consolidate.Input {
	s, budgets := snapshot.New(in.Input), maps.Clone(in.Budgets)
	for _, name := range slices.Concat(move.Nodes, move.Next) {
		s.Drain(name, workload.Movable)
		pool := in.Managed[name].Claim.Labels[karpv1.LabelNodePool]
		budgets[pool] = consolidate.Budget{Limit: budgets[pool].Limit, Left: max(budgets[pool].Left-1, 0)}
	}
	for _, name := range s.Apply(move.Plan, "Launched") {
		s.Node(name).Closed = true
	}
	in.Input, in.Budgets = s.Input, budgets
	return in
}

// findOwnCauses looks for what would keep each node that is to take pods even if it took none, since that is
// what its owner can act on. It searches those nodes alone, as if the nodes that go had been drained.
func findOwnCauses(ctx context.Context, in consolidate.Input, report *consolidate.Report, going sets.Set[string]) error {
	var destinations []string
	s, managed := snapshot.New(in.Input), maps.Clone(in.Managed)
	for _, node := range in.Cluster.Nodes {
		name := node.Node.Name
		cause := report.Blocked[name].Cause
		if going.Has(name) || cause == consolidate.AwaitsTurn {
			s.Drain(name, workload.Movable)
		}
		if m, has := managed[name]; has && cause == consolidate.Destination {
			destinations = append(destinations, name)
		} else if has {
			m.Obstacle = &consolidate.Blocked{Cause: consolidate.Busy}
			managed[name] = m
		}
	}
	if len(destinations) == 0 {
		return nil
	}
	in.Input, in.Managed = s.Input, managed
	alone, err := consolidate.NewSearch().Pass(ctx, in)
	if err != nil {
		return err
	}
	temporary := []consolidate.Cause{consolidate.Destination, consolidate.AwaitsTurn, consolidate.Empty, consolidate.NotSearched, consolidate.Busy}
	for _, name := range destinations {
		if blocked, stays := alone.Blocked[name]; stays && !slices.Contains(temporary, blocked.Cause) {
			report.Blocked[name] = blocked
		}
	}
	return nil
}
