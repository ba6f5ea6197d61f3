package metrics

import (
	"context"
	"errors"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
)

// blockedEvery is how often blocked nodes are counted. That is too slow for each scrape, because each pod is matched against PDBs.
const blockedEvery = 15 * time.Second

const (
	causePDB          = "pdb"
	causeDoNotDisrupt = "do_not_disrupt"
	causeBudget       = "budget"
	causeWork         = "work"
	causeBrake        = "brake"
)

var blockedNodes = gauge("karpenter_scheduler_blocked_nodes",
	"Nodes that a pdb, a do_not_disrupt annotation, a pod's work, the brake or the pool's budget keeps, by whether they are drifted, empty or draining.", labelPool, labelReason, "cause")

// Executor says what keeps a node from going.
type Executor interface {
	Obstacle(view *workload.View, reason karpv1.DisruptionReason, claim *karpv1.NodeClaim) error
	CheckPDBs(pod *corev1.Pod) error
	Budget(pool *karpv1.NodePool, reason karpv1.DisruptionReason) (limit, left int)
}

type blockedKey struct{ pool, reason, cause string }

func (r *Reporter) countBlocked(context.Context) error {
	counts, view := map[blockedKey]int{}, r.env.Workloads.View()
	for _, pool := range r.env.Cache.Pools() {
		// A pool with nothing blocked says so, rather than vanishing from a chart.
		for _, cause := range []string{causePDB, causeDoNotDisrupt, causeBudget} {
			counts[blockedKey{pool.Name, "drifted", cause}] = 0
		}
		spent := map[karpv1.DisruptionReason]bool{}
		for _, reason := range []karpv1.DisruptionReason{karpv1.DisruptionReasonDrifted, karpv1.DisruptionReasonEmpty} {
			_, left := r.executor.Budget(pool, reason)
			spent[reason] = left == 0
		}
		for _, claim := range r.env.Cache.ClaimsOf(pool.Name) {
			if reason, cause := r.whatKeeps(view, claim, spent); cause != "" {
				counts[blockedKey{pool.Name, reason, cause}]++
			}
		}
	}
	r.blocked.Store(&counts)
	return nil
}

// whatKeeps returns no cause for a node that is free to go, or that nothing wants gone.
// Consolidation reports for itself why it leaves a node.
func (r *Reporter) whatKeeps(view *workload.View, claim *karpv1.NodeClaim, spent map[karpv1.DisruptionReason]bool) (why, cause string) {
	node := r.env.Cache.NodeOf(claim)
	if node == nil {
		return "", ""
	}
	var reason karpv1.DisruptionReason
	switch {
	case claim.DeletionTimestamp != nil:
		return "draining", r.whatStopsDrain(view, provisioner.DrainOf(claim, view.Now), r.env.Cache.PodsOn(node.Name))
	case condition.IsTrue(claim, karpv1.ConditionDrifted):
		reason = karpv1.DisruptionReasonDrifted
	case condition.IsTrue(claim, karpv1.ConditionConsolidatable) && !r.env.Cache.HasMovablePods(node.Name):
		reason = karpv1.DisruptionReasonEmpty
	default:
		return "", ""
	}
	switch obstacle := r.executor.Obstacle(view, reason, claim); {
	case errors.Is(obstacle, disruption.ErrBusy):
	case obstacle != nil:
		cause = causeOf(obstacle)
	case spent[reason]:
		cause = causeBudget
	}
	return strings.ToLower(string(reason)), cause
}

func causeOf(obstacle error) string {
	switch blocked, byPod := errors.AsType[*workload.BlockedError](obstacle); {
	case !byPod || blocked.Cause == workload.CauseDoNotDisrupt:
		return causeDoNotDisrupt
	case blocked.Cause == workload.CausePDB:
		return causePDB
	case blocked.Cause.Brake():
		return causeBrake
	default:
		return causeWork
	}
}

func (r *Reporter) whatStopsDrain(view *workload.View, drain workload.Drain, pods []*corev1.Pod) (cause string) {
	for _, pod := range pods {
		if !workload.Evictable(pod) || pod.DeletionTimestamp != nil {
			continue
		}
		if err := view.Protection(pod, drain.Motive); err != nil {
			return causeOf(err)
		}
		if r.executor.CheckPDBs(pod) != nil {
			cause = causePDB
		} else if cause == "" && view.Brake(pod, drain) != nil {
			cause = causeBrake
		}
	}
	return cause
}

func (r *Reporter) reportBlocked(s scrape) {
	if counts := r.blocked.Load(); counts != nil {
		for b, count := range *counts {
			s.set(blockedNodes, float64(count), b.pool, b.reason, b.cause)
		}
	}
}
