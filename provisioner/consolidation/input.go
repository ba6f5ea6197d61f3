package consolidation

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/static"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// State is the nodes, and the room that is held on them.
type State interface {
	// ClassesPending reports whether some pool's instance types and prices are still being looked up.
	ClassesPending() bool
	SnapshotWithHeadroom(ctx context.Context) (planner.Input, []headroom.Buffer, error)
	Successors(view *workload.View) state.Successors
}

// Reader builds the search's input from the live cluster. It changes nothing.
type Reader struct {
	Env       *provisioner.Env
	State     State
	Disrupter *disruption.Controller
	// Filters should not be shared with provisioning, which would then wait for the search.
	Filters planner.Filters
	// SpotToSpot lets spot nodes be replaced by other spot nodes.
	SpotToSpot bool
}

// Input returns the cluster as the search sees it.
func (r Reader) Input(ctx context.Context) (consolidate.Input, error) {
	snapshot, buffers, err := r.State.SnapshotWithHeadroom(ctx)
	if err != nil {
		return consolidate.Input{}, err
	}
	snapshot.Filters = r.Filters
	view := r.Env.Workloads.View()
	in := consolidate.Input{Input: snapshot, Managed: map[string]consolidate.Managed{}, Budgets: map[string]consolidate.Budget{},
		Pods: pods{r.State.Successors(view), r.Env, view, buffers}, SpotToSpot: r.SpotToSpot,
		Forecasts: r.Env.Trends.Forecasts(time.Now()), DefaultSchedulerScoring: r.Env.Cloud.DefaultSchedulerScoring(), Now: time.Now()}
	executor := r.Disrupter.Executor()
	for _, pool := range snapshot.Pools {
		limit, left := executor.Budget(pool.NodePool, reason)
		if left > 0 {
			// A move of several nodes must not wait for a turn that may not come for days.
			limit = max(limit-executor.Unavailable(pool.NodePool, reason), left)
		}
		in.Budgets[pool.NodePool.Name] = consolidate.Budget{Limit: limit, Left: left}
	}
	inherited, obstacleTo := executor.Inherited(reason), executor.Obstacles(view, reason)
	for _, claim := range r.Env.Cache.Claims() {
		// The snapshot knows a node by its claim's name until it registers.
		name := claim.Name
		if node := r.Env.Cache.NodeOf(claim); node != nil {
			name = node.Name
		}
		quietAt, _ := r.Disrupter.ConsolidatableAt(claim)
		obstacle := obstacleTo(claim)
		if disruption.AwaitsReplacement(obstacle) && !r.Env.Cache.HasMovablePods(name) {
			// It goes for being empty, which waits for no other node.
			obstacle = nil
		}
		in.Managed[name] = consolidate.Managed{Claim: claim, QuietAt: quietAt, Inherited: inherited.Has(claim.Name), Obstacle: blockedBy(obstacle)}
	}
	return in, nil
}

// blockedBy puts the disruption executor's objection in the search's terms.
func blockedBy(obstacle error) *consolidate.Blocked {
	var blocked *workload.BlockedError
	switch {
	case obstacle == nil:
		return nil
	case errors.Is(obstacle, disruption.ErrBusy):
		return &consolidate.Blocked{Cause: consolidate.Busy, Message: "pods are on their way to it, or it is in backoff after a move that failed"}
	case disruption.AwaitsReplacement(obstacle), errors.Is(obstacle, static.ErrAtLimit):
		return &consolidate.Blocked{Cause: consolidate.Busy, Message: obstacle.Error()}
	case errors.As(obstacle, &blocked):
		return consolidate.BlockedBy(blocked)
	default:
		return &consolidate.Blocked{Cause: consolidate.DoNotDisrupt, Message: obstacle.Error()}
	}
}

// pods implements consolidate.Pods.
type pods struct {
	state.Successors
	env     *provisioner.Env
	view    *workload.View
	buffers []headroom.Buffer
}

func (p pods) AsJudged(pod *corev1.Pod) *corev1.Pod {
	return headroom.Blind(p.Successors.AsJudged(pod), p.buffers)
}

func (p pods) Workload(pod *corev1.Pod) workload.ID { return p.view.Of(pod) }
func (p pods) Limit(pod *corev1.Pod) workload.Limit { return p.view.Limit(pod, workload.Saving) }

func (p pods) GrownSince(pod *corev1.Pod, since time.Time) (grown, known bool) {
	return p.env.Workloads.GrownSince(pod, since)
}

func (p pods) Draining(standIn *corev1.Pod) bool {
	pod, err := p.env.Cache.Pods.Pods(standIn.Namespace).Get(standIn.Name)
	if err != nil || pod.UID != standIn.UID {
		// The pod has been evicted since. Its slot goes on standing for it until the successor is bound.
		return true
	}
	claim := p.env.Cache.ClaimOfPod(pod)
	return claim != nil && provisioner.Leaving(claim)
}
