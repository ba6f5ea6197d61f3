package consolidation

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/provision"
)

// Input returns the cluster as the search sees it. It changes nothing.
func (c *Controller) Input(ctx context.Context) (consolidate.Input, error) {
	snapshot, buffers, err := c.room.SnapshotWithSpareRoom(ctx)
	if err != nil {
		return consolidate.Input{}, err
	}
	snapshot.Filters = c.filters
	view := c.env.Workloads.View()
	in := consolidate.Input{Input: snapshot, Managed: map[string]consolidate.Managed{}, Budgets: map[string]consolidate.Budget{},
		Pods: pods{c.room.Successors(view), c, view, buffers}, SpotToSpot: c.options.SpotToSpot,
		DefaultSchedulerScoring: c.env.Cloud.DefaultSchedulerScoring(), Now: time.Now()}
	executor := c.disrupter.Executor()
	for _, pool := range snapshot.Pools {
		limit, left := executor.Budget(pool.NodePool, reason)
		in.Budgets[pool.NodePool.Name] = consolidate.Budget{Limit: limit, Left: left}
	}
	for _, claim := range c.env.Cache.Claims() {
		// The snapshot knows a node by its claim's name until it registers.
		name := claim.Name
		if node := c.env.Cache.NodeOf(claim); node != nil {
			name = node.Name
		}
		quietAt, _ := c.disrupter.ConsolidatableAt(claim)
		in.Managed[name] = consolidate.Managed{Claim: claim, QuietAt: quietAt, Obstacle: stayFor(executor.Obstacle(view, reason, claim))}
	}
	return in, nil
}

// stayFor puts the gate's objection in the search's terms.
func stayFor(obstacle error) *consolidate.Blocked {
	var blocked *workload.BlockedError
	switch {
	case obstacle == nil:
		return nil
	case errors.Is(obstacle, disruption.ErrBusy):
		return &consolidate.Blocked{Cause: consolidate.Busy, Message: "pods are on their way to it, or it rests after a move that failed"}
	case errors.As(obstacle, &blocked):
		return consolidate.BlockedBy(blocked)
	default:
		return &consolidate.Blocked{Cause: consolidate.DoNotDisrupt, Message: obstacle.Error()}
	}
}

// pods implements consolidate.Pods.
type pods struct {
	provision.Successors
	controller *Controller
	view       *workload.View
	buffers    []headroom.Buffer
}

func (p pods) AsJudged(pod *corev1.Pod) *corev1.Pod {
	return headroom.Blind(p.Successors.AsJudged(pod), p.buffers)
}

func (pods) Movable(pod *corev1.Pod) bool           { return workload.Movable(pod) }
func (p pods) Schedules(pod *corev1.Pod) bool       { return p.controller.room.Schedules(pod) }
func (p pods) Workload(pod *corev1.Pod) workload.ID { return p.view.Of(pod) }
func (p pods) Limit(pod *corev1.Pod) workload.Limit { return p.view.Limit(pod, workload.Saving) }

func (p pods) GrownSince(pod *corev1.Pod, since time.Time) (grown, known bool) {
	return p.controller.env.Workloads.GrownSince(pod, since)
}

func (p pods) Draining(standIn *corev1.Pod) bool {
	env := p.controller.env
	pod, err := env.Cache.Pods.Pods(standIn.Namespace).Get(standIn.Name)
	if err != nil {
		return false
	}
	claim := env.Cache.ClaimOfPod(pod)
	return claim != nil && provisioner.Leaving(claim)
}
