package consolidate

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/trend"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// TaintConsolidating keeps other schedulers from filling a node that is about to be emptied.
var TaintConsolidating = corev1.Taint{Key: "karpenter-scheduler/consolidating", Effect: corev1.TaintEffectPreferNoSchedule}

// Input is the cluster at one moment.
type Input struct {
	// Input has no groups.
	planner.Input
	// Managed has the nodes that have a NodeClaim, by name. Others are never removed.
	Managed map[string]Managed
	// Budgets are by the name of the NodePool. A pool that has none is not limited.
	Budgets map[string]Budget
	// Forecasts are by the name of the NodePool. A pool that has none is expected not to change.
	Forecasts map[string]trend.Forecast
	Pods      Pods
	// SpotToSpot lets spot nodes be replaced by other spot nodes.
	SpotToSpot bool
	// DefaultSchedulerScoring is how default-scheduler ranks nodes by their resources. It is used to predict where that
	// scheduler will put the pods that are moved.
	DefaultSchedulerScoring cluster.ResourceScoring
	Now                     time.Time
}

// Managed is a node that has a NodeClaim.
type Managed struct {
	Claim *karpv1.NodeClaim
	// QuietAt is when no pod will have come or gone for its NodePool's consolidateAfter. From then on it is called quiet.
	QuietAt time.Time
	// Inherited is set if an earlier leader bought it for a move that it did not finish. The search is likely to want that move again.
	Inherited bool
	// Obstacle, if set, is why the disruption executor would refuse to remove it.
	Obstacle *Blocked
}

// Budget is how many of a pool's nodes may be disrupted at once, and how many more may start now.
type Budget struct {
	Limit, Left int
}

// Pods tells what the search cannot read from a pod.
type Pods interface {
	// Key returns the group of the pod's successor.
	Key(pod *corev1.Pod) nodeless.Key
	// AsJudged returns the pod's successor, as its scheduler's filters will see it.
	AsJudged(pod *corev1.Pod) *corev1.Pod
	// Schedules reports whether the successor is ours to schedule, and so will be bound to the node that is planned for it.
	Schedules(pod *corev1.Pod) bool
	// Workload returns "" for a pod that has no controller.
	Workload(pod *corev1.Pod) workload.ID
	// Limit is how many of the pod's kind a drain evicts before it waits for their successors.
	Limit(pod *corev1.Pod) workload.Limit
	// Draining reports whether the pod, for which room is held, runs on a node that is being removed, or has left it.
	Draining(pod *corev1.Pod) bool
	// GrownSince reports whether the pod's workload has been scaled up since the given time, if that can be told.
	GrownSince(pod *corev1.Pod, since time.Time) (grown, known bool)
}

// Report is the result of a pass.
type Report struct {
	// Moves can start now, in parallel and in this order. The filters have accepted each.
	Moves []*Move
	// Blocked says why each node that is in no move stays, by the node's name.
	Blocked map[string]Blocked
	// Later is what the steps that wait their turn are expected to save, in dollars an hour.
	Later float64
	// ToTaint are the nodes that should have TaintConsolidating.
	ToTaint []string
	// ScaleDown ranks every node, by name, for DeletionCosts.
	ScaleDown map[string]ScaleDownRank
	// Emptying are the nodes that our scheduler should leave to become empty.
	Emptying []string
	// Backfires are those that this pass has noticed.
	Backfires []Backfire
	// Misplaced counts the pods that run on the wrong capacity type for their spot share, by the type that they run on.
	Misplaced map[spotshare.CapacityType]int
	// BlockedRebalances are the nodes that this pass has tried in vain to take such pods off.
	BlockedRebalances []BlockedRebalance
	// Unfinished is set if the pass reached the limit of its effort, and the next has more to search.
	Unfinished bool
}

// Busy reports whether the next pass should come soon.
func (r *Report) Busy() bool { return len(r.Moves) > 0 || r.Later > 0 || r.Unfinished }

// BlockedRebalance is a node, and why its pods cannot move to the other capacity type.
type BlockedRebalance struct {
	Node    string
	Blocked Blocked
}

// Backfire is a node that had to be bought for a workload that a move had found room for, and that has not grown since.
type Backfire struct {
	// Claim names the node's claim, and Workload the workload, as namespace/kind/name.
	Claim, Workload string
	// Until is when the workload's pods may be moved again.
	Until time.Time
}
