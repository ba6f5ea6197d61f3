package makeroom

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/room"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// State is the nodes, and the pods that wait for one.
type State interface {
	Snapshot(ctx context.Context) (planner.Input, error)
	Pending() []*corev1.Pod
	Successors(view *workload.View) state.Successors
}

// Reader builds the input of package room from the live cluster. It changes nothing.
type Reader struct {
	Env      *provisioner.Env
	State    State
	Executor *disruption.Executor
	// Filters should not be shared with provisioning, which would then wait for the search.
	Filters planner.Filters
}

// search finds the needs among some waiting pods. It takes no snapshot, and returns nil, if there are none.
func (r Reader) search(ctx context.Context, waiting []*corev1.Pod) (*room.Search, error) {
	if len(waiting) == 0 {
		return nil, nil
	}
	snapshot, err := r.State.Snapshot(ctx)
	if err != nil {
		return nil, fmt.Errorf("reading the cluster: %w", err)
	}
	snapshot.Filters = r.Filters
	view := r.Env.Workloads.View()
	in := room.Input{Input: snapshot, Waiting: waiting, Pending: r.State.Pending(), Claims: map[string]*karpv1.NodeClaim{},
		Rules: rules{r.State.Successors(view), r.Executor, view}, Now: view.Now}
	for _, claim := range r.Env.Cache.Claims() {
		if node := r.Env.Cache.NodeOf(claim); node != nil && r.Env.Cache.PoolOf(claim) != nil {
			in.Claims[node.Name] = claim
		}
	}
	return room.Find(ctx, in)
}

// waiting returns those of the pods that may need room made for which include is true.
func (r Reader) waiting(include func(pod *corev1.Pod, waitingSince time.Time) bool) (waiting []*corev1.Pod) {
	var pending sets.Set[types.UID]
	for _, pod := range r.Env.Cache.PodsWaitingForRoom() {
		if since, _ := room.WaitingSince(pod); !include(pod, since) {
			continue
		}
		if node := room.OwnNode(pod); node != "" {
			// Nodes that no pool owns may have such pods for good.
			if r.claimOf(node) != nil {
				waiting = append(waiting, pod)
			}
			continue
		}
		if pending == nil {
			pending = uids(r.State.Pending())
		}
		if pending.Has(pod.UID) {
			waiting = append(waiting, pod)
		}
	}
	return waiting
}

func (r Reader) claimOf(nodeName string) *karpv1.NodeClaim {
	node, err := r.Env.Cache.Nodes.Get(nodeName)
	if err != nil {
		return nil
	}
	return r.Env.Cache.ClaimOf(node)
}

// budgetLeft returns how many of the pool's nodes may start to be disrupted now. If that is none, the error says why.
func budgetLeft(env *provisioner.Env, executor *disruption.Executor, poolName string) (int, error) {
	pool, err := env.Cache.NodePools.Get(poolName)
	if err != nil {
		return 0, err
	}
	limit, left := executor.Budget(pool, reason)
	if left == 0 {
		return 0, &disruption.BudgetError{Pool: poolName, Reason: reason, Limit: limit}
	}
	return left, nil
}

func uids(pods []*corev1.Pod) sets.Set[types.UID] {
	all := make(sets.Set[types.UID], len(pods))
	for _, pod := range pods {
		all.Insert(pod.UID)
	}
	return all
}

// rules implements room.Rules.
type rules struct {
	state.Successors
	executor *disruption.Executor
	view     *workload.View
}

func (r rules) Limit(pod *corev1.Pod) workload.Limit { return r.view.Limit(pod, workload.MakingRoom) }

func (r rules) Obstacle(claim *karpv1.NodeClaim, only ...*corev1.Pod) error {
	err := r.executor.ObstacleAmong(r.view, reason, claim, only)
	if errors.Is(err, disruption.ErrBusy) {
		return fmt.Errorf("%w: %s is starting, awaits other pods, or is in backoff after a move", disruption.ErrBusy, claim.Status.NodeName)
	}
	return err
}
