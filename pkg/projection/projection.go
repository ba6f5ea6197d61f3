// Package projection works out where a cluster comes to rest if its workloads stay as they are. It runs the product's
// own planner and consolidation search on a snapshot, in virtual time, and makes each of their moves at once. It does
// no I/O and reads no clock.
//
// [Run] first finishes what is under way (prepare.go), then sizes the static pools (static.go), replaces the drifted
// nodes (drift.go), and consolidates until no move is left (consolidate.go). [Projection.Blockers] goes on from there,
// to price what keeps the remaining nodes (blockers.go).
//
// A disruption budget sets only the pace, so it counts only if it never allows a node to go. All prices are in dollars an hour.
package projection

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
)

// Input is the cluster as it is now.
type Input struct {
	// Input's Budgets and Forecasts are not read, and of Managed only the claims.
	consolidate.Input
	// Facts has an entry for each node of Managed.
	Facts map[string]Facts
	// PodObstacles returns what will keep a pod on its node, wherever that is, for more than a moment. It may be nil.
	PodObstacles func(*corev1.Pod) []consolidate.Blocked
	// Pending are the pods that nodes are bought for and that have no node, whether or not room is held for them.
	Pending []*corev1.Pod
	// Frozen has, by pool, the reasons for which its disruption budgets never allow a node to go.
	Frozen map[string][]karpv1.DisruptionReason
	// PoolDriftObstacles has, by node, why its pool would not replace it if it were drifted. Unlike Facts.DriftObstacle, an edit may change that.
	PoolDriftObstacles map[string]string
	// StaticPools are those that are kept at a number of replicas, with what they can launch.
	StaticPools []planner.Pool
	// OutOfTime, if set, is asked before each step. Once it reports true, the answer is what has been reached so far.
	OutOfTime func() bool
}

// Facts are what the snapshot does not say of a node that has a NodeClaim.
type Facts struct {
	// Price is zero if it is not known.
	Price float64
	// LastPodEvent is when a pod last came or went, or else when the node was initialised.
	LastPodEvent time.Time
	// Obstacles will keep it from being consolidated for more than a moment, beside those of its single pods.
	Obstacles []consolidate.Blocked
	// Drifted is set if it is to be replaced, and DriftObstacle if something other than a budget or a lack of room prevents that.
	Drifted       bool
	DriftObstacle string
}

// Node is a node at the start or at the end, with the pods that run on it.
type Node struct {
	cluster.Node
	// Pool is empty for a node that has no NodeClaim.
	Pool  string
	Price float64
	// Blocked is why it stays at the end.
	Blocked consolidate.Blocked
}

// Eviction is a pod that is moved, and the pool of the node that it leaves.
type Eviction struct {
	Pod  *corev1.Pod
	Pool string
}

// Point is the cost after so many evictions.
type Point struct {
	Evictions  int     `json:"evictions"`
	HourlyCost float64 `json:"hourlyCost"`
}

// Projection is where a cluster comes to rest, and how it gets there.
type Projection struct {
	Nodes     []Node
	Evictions []Eviction
	// Path starts with today's cost, and has a point for each move.
	Path []Point
	// Unplaced counts the pods that have no node at the end.
	Unplaced int
	// Unreplaced says, by name, why a drifted node is not replaced.
	Unreplaced map[string]string
	// Unfinished is set if the search was cut short.
	Unfinished bool

	end *simulation
}

// HourlyCost is that of the nodes at the end.
func (p *Projection) HourlyCost() float64 { return p.Path[len(p.Path)-1].HourlyCost }

// Run changes nothing in the input.
func Run(ctx context.Context, in Input) (*Projection, error) {
	s := newSimulation(in)
	unplaced, err := s.prepare(ctx)
	if err != nil {
		return nil, fmt.Errorf("placing the pods that have no node: %w", err)
	}
	unreplaced, err := s.replaceDrifted(ctx)
	if err != nil {
		return nil, fmt.Errorf("replacing drifted nodes: %w", err)
	}
	if err := s.consolidate(ctx); err != nil {
		return nil, fmt.Errorf("consolidating: %w", err)
	}
	p := &Projection{Evictions: s.evictions, Path: s.path, Unplaced: unplaced, Unreplaced: map[string]string{}, Unfinished: s.unfinished, end: s}
	for _, info := range s.Cluster.Nodes {
		name := info.Node.Name
		n := s.managed[name]
		p.Nodes = append(p.Nodes, Node{Node: info, Pool: n.pool(), Price: n.Price, Blocked: s.blocked[name]})
		// Consolidation may have removed a node that drift could not.
		if why, stuck := unreplaced[name]; stuck {
			p.Unreplaced[name] = why
		}
	}
	return p, nil
}
