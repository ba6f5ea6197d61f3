package disruption

import (
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/trend"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// confirmEmpty is how long a node stays empty beyond consolidateAfter before it goes.
const confirmEmpty = 15 * time.Second

// emptiness removes the nodes that run no pod which needs them.
type emptiness struct {
	cache      *kube.Cache
	trends     *trend.History
	room       provisioner.Room
	executor   *Executor
	conditions *conditionController
	// watchingSince is when this process began to lead. Pods that left before then have left no trace.
	watchingSince time.Time
	// classesPendingAt is when it was last too early to plan moves. Only propose uses it.
	classesPendingAt time.Time
}

func (*emptiness) reason() karpv1.DisruptionReason { return karpv1.DisruptionReasonEmpty }

func (e *emptiness) propose(candidates []candidate, now time.Time) (proposals []proposal, next time.Duration) {
	if e.room.ClassesPending() {
		e.classesPendingAt = now
	}
	for _, candidate := range candidates {
		since, allowed := e.removableSince(candidate.claim)
		if e.executor.abandoned(candidate.claim) {
			// The move that is to use it can be planned only once the classes are resolved.
			since = latest(since, e.classesPendingAt)
		}
		wait := latest(since, e.watchingSince).Add(confirmEmpty).Sub(now)
		// A later search is in time for a node that has longer to wait.
		if !allowed || wait > searchEvery || isStatic(candidate.pool) || !e.isEmpty(candidate, now) {
			continue
		}
		if wait > 0 {
			next = reconcile.Soonest(next, wait)
			continue
		}
		proposals = append(proposals, proposal{candidate, "it runs no pod that needs it", since})
	}
	if len(proposals) > 0 {
		kept := e.keptNodes(candidates, now)
		proposals = slices.DeleteFunc(proposals, func(p proposal) bool { return slices.Contains(kept, p.node.Name) })
	}
	return proposals, next
}

// keptNodes names the nodes whose room would be bought again within minutes, as for the next of a series of rollouts.
func (e *emptiness) keptNodes(candidates []candidate, now time.Time) []string {
	forecasts := e.trends.Forecasts(now)
	var nodes []cluster.Node
	for _, c := range candidates {
		if forecasts[c.pool.Name].NeedsRoom() && !provisioner.Leaving(c.claim) && !c.node.Spec.Unschedulable && !cluster.DueForReplacement(c.claim, c.pool, now) {
			node := cluster.Node{Node: c.node, Requested: e.room.Requested(c.node.Name)}
			if node.Requested == nil {
				node.Pods = slices.DeleteFunc(e.cache.PodsOn(c.node.Name), workload.Finished)
			}
			nodes = append(nodes, node)
		}
	}
	return trend.KeptNodes(forecasts, nodes)
}

// isEmpty is false while a pod is still within its grace period, and for a node that holds a buffer's spare room.
func (e *emptiness) isEmpty(c candidate, now time.Time) bool {
	isEnding := func(pod *corev1.Pod) bool { return !workload.PerNode(pod) && workload.Ending(pod, now) }
	return !e.cache.HasMovablePods(c.node.Name) && !e.room.HoldsHeadroom(c.claim) && !slices.ContainsFunc(e.cache.PodsOn(c.node.Name), isEnding)
}

// removableSince is when a node may be removed for being empty, if it ever may.
func (e *emptiness) removableSince(claim *karpv1.NodeClaim) (since time.Time, allowed bool) {
	if e.executor.abandoned(claim) && provisioner.Initialized(claim) {
		// It was bought for a move that did not use it, so consolidateAfter has no pods to keep it for. It stays for
		// confirmEmpty once it is up, in which time a move that has waited for it can begin.
		return condition.Get(claim, karpv1.ConditionInitialized).LastTransitionTime.Time, true
	}
	return e.conditions.consolidatableAt(claim)
}

func (e *emptiness) recheck(claim *karpv1.NodeClaim) error {
	if e.room.HoldsHeadroom(claim) {
		return errors.New("it holds the spare room of a CapacityBuffer")
	}
	if since, allowed := e.removableSince(claim); !allowed || time.Now().Before(since) {
		return errors.New("consolidateAfter has not passed since a pod last came or went")
	}
	return nil
}
