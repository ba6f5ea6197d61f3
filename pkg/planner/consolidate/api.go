// Package consolidate finds nodes that can go, or be replaced by cheaper ones. It does no I/O and
// reads no clock: equal inputs, in equal order, give equal reports.
//
//	read the cluster -> load the goal -> improve it, window by window -> cut it into steps
//	                         ^                                                |
//	                         +---- the steps that wait <----------------------+-> verified moves
//
// The goal is a layout of the whole cluster, found on the planner's terrain. No pod moves to a node
// that the goal removes, so none is moved twice on the way there.
package consolidate

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// TaintConsolidating keeps other schedulers from filling a node that is about to be emptied.
var TaintConsolidating = corev1.Taint{Key: "karpenter-scheduler/consolidating", Effect: corev1.TaintEffectPreferNoSchedule}

// Input is the cluster at one moment.
type Input struct {
	// Input has no groups.
	planner.Input
	// Managed has the nodes of the snapshot that have a claim, by name. Others are never removed.
	Managed map[string]Managed
	// Budgets are by pool. A pool that has none is not limited.
	Budgets map[string]Budget
	Pods    Pods
	// SpotToSpot lets spot nodes be replaced by other spot nodes.
	SpotToSpot bool
	// DefaultSchedulerScoring is how default-scheduler ranks nodes by their resources. Moves of its pods are rehearsed with it.
	DefaultSchedulerScoring cluster.ResourceScoring
	Now                     time.Time
}

// Managed is a node that has a claim.
type Managed struct {
	Claim *karpv1.NodeClaim
	// QuietAt is when its consolidateAfter has run.
	QuietAt time.Time
	// Obstacle, if set, is why the disruption gate would not let it go.
	Obstacle *Blocked
}

// Budget is how many of a pool's nodes may be disrupted at once, and how many more may start now.
type Budget struct {
	Limit, Left int
}

// Pods tells what the search cannot read from a pod.
type Pods interface {
	// Movable reports whether the pod needs room elsewhere when its node goes.
	Movable(pod *corev1.Pod) bool
	Key(pod *corev1.Pod) nodeless.Key
	// AsJudged returns the pod's successor, as its scheduler's filters will see it.
	AsJudged(pod *corev1.Pod) *corev1.Pod
	// Schedules reports whether the successor will be bound to the node that is planned for it.
	Schedules(pod *corev1.Pod) bool
	// Workload returns "" for a pod that has no controller.
	Workload(pod *corev1.Pod) workload.ID
	// Limit is how many of the pod's kind a drain evicts before it waits for their successors.
	Limit(pod *corev1.Pod) workload.Limit
	// Draining reports whether the pod, for which room is held, still runs on a node that is being removed.
	Draining(pod *corev1.Pod) bool
	// GrownSince reports whether the pod's workload has been scaled up since the given time, if that can be told.
	GrownSince(pod *corev1.Pod, since time.Time) (grown, known bool)
}

// Report is the outcome of a pass.
type Report struct {
	// Moves can start now, side by side and in this order. The filters have accepted each.
	Moves []*Move
	// Blocked has every other node of the snapshot, by name.
	Blocked map[string]Blocked
	// Later is what the steps that wait their turn are expected to save, in dollars an hour.
	Later float64
	// ToTaint are the nodes that should have TaintConsolidating.
	ToTaint []string
	// Backfires are those that this pass has noticed.
	Backfires []Backfire
	// Misplaced counts, by the side that they are on, the pods that spot shares want on the other.
	Misplaced map[spotshare.CapacityType]int
	// BlockedRebalances are the nodes that this pass has tried in vain to take such pods off.
	BlockedRebalances []BlockedRebalance
	// Unfinished is set if the pass ran out of effort, and the next has more to search.
	Unfinished bool
}

// BlockedRebalance is a node, and why its pods cannot change sides.
type BlockedRebalance struct {
	Node    string
	Blocked Blocked
}

// Busy reports whether the next pass should come soon.
func (r *Report) Busy() bool { return len(r.Moves) > 0 || r.Later > 0 || r.Unfinished }

// Move is some nodes that go together, and where their pods go.
type Move struct {
	Nodes []string
	// Next are nodes that the budget keeps for a following move. The new nodes have room for their pods too.
	Next []string
	// Price is what Nodes and Next cost, and ReplacementPrice what replaces them, in dollars an hour.
	Price, ReplacementPrice float64
	// Plan has the new nodes, and the place of each pod of Nodes.
	Plan *planner.Plan
	// Restores is set if the move is for a spot share and need not save money. It completes the
	// sentence "The node is being removed, because".
	Restores string

	// seats are in an order that the filters accept.
	seats []seat
	// purchases are the new nodes, without their pods.
	purchases []planner.Node
	// replicas counts each moved workload's pods in the whole cluster.
	replicas  map[workload.ID]int
	unsteered bool
	// demand counts the cluster's pods, spare ones included.
	demand int
	// ownPrice is that of Nodes.
	ownPrice float64
}

// Saving is in dollars an hour.
func (m *Move) Saving() float64 { return m.Price - m.ReplacementPrice }

// Change is what this move alone takes off the hourly cost. It is less than Saving, and may be
// negative, if the move buys room for Next.
func (m *Move) Change() float64 { return m.ownPrice - m.Plan.HourlyCost() }

// Evictions is how many pods the move evicts.
func (m *Move) Evictions() (count int) {
	for _, at := range m.seats {
		if !headroom.IsSpare(at.Pod) {
			count++
		}
	}
	return count
}

// Backfire is a node that had to be bought for a workload that a move had found room for, and that has not grown since.
type Backfire struct {
	// Claim names the node's claim, and Workload the workload, as namespace/kind/name.
	Claim, Workload string
	// Until is when the workload's pods may be moved again.
	Until time.Time
}
