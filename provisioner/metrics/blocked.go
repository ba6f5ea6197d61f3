package metrics

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/static"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
)

// blockedEvery is how often blocked nodes are counted. That is too slow for each scrape, because each pod is matched against PDBs.
const blockedEvery = 15 * time.Second

const (
	causePDB           = "pdb"
	causeDoNotDisrupt  = "do_not_disrupt"
	causeBudget        = "budget"
	causeWork          = "work"
	causeBrake         = "brake"
	causeBackoff       = "backoff"
	causeVacancy       = "vacancy"
	causePoolLimit     = "pool_limit"
	causePoolNotReady  = "pool_not_ready"
	causeNodesNotReady = "nodes_not_ready"
)

var (
	blockedNodes = gauge("karpenter_scheduler_blocked_nodes",
		"Nodes that should go and are kept, by whether they are drifted, empty or draining, and by cause: "+
			"pdb, do_not_disrupt, work, brake, budget, nodes_not_ready, backoff, pool_not_ready, pool_limit or vacancy.", labelPool, labelReason, "cause")
	longestDrift = gauge("karpenter_scheduler_nodepool_longest_drift_seconds",
		"The longest that one of the pool's nodes has been drifted, or 0. Nodes that are draining are left out.", labelPool)
	drainOnSchedule = gauge("karpenter_scheduler_nodeclaim_drain_on_schedule",
		"For each deleted NodeClaim, 1 if its drain has a deadline and waits only for pods that are protected or within their grace period, and otherwise 0.", "name")
)

// Executor says what keeps a node from going.
type Executor interface {
	Obstacles(view *workload.View, reason karpv1.DisruptionReason) func(*karpv1.NodeClaim) error
	CheckPDBs(pod *corev1.Pod) error
	Budget(pool *karpv1.NodePool, reason karpv1.DisruptionReason) (limit, left int)
	NotReady(pool *karpv1.NodePool, reason karpv1.DisruptionReason) int
}

type blockedKey struct{ pool, reason, cause string }

// blockedCount is the result of one pass over the claims.
type blockedCount struct {
	nodes map[blockedKey]int
	// onSchedule has the names of the claims whose drain waits as it is meant to.
	onSchedule sets.Set[string]
}

func (r *Reporter) countBlocked(context.Context) error {
	count, view := blockedCount{map[blockedKey]int{}, sets.New[string]()}, r.env.Workloads.View()
	for _, pool := range r.env.Cache.Pools() {
		// A pool with nothing blocked says so, rather than vanishing from a chart.
		for _, cause := range []string{causePDB, causeDoNotDisrupt, causeBudget} {
			count.nodes[blockedKey{pool.Name, "drifted", cause}] = 0
		}
		claims := r.env.Cache.ClaimsOf(pool.Name)
		for _, reason := range []karpv1.DisruptionReason{karpv1.DisruptionReasonDrifted, karpv1.DisruptionReasonEmpty} {
			obstacleTo, spent := r.executor.Obstacles(view, reason), r.whatSpendsBudget(pool, reason)
			for _, claim := range claims {
				if r.reasonToGo(claim) != reason {
					continue
				}
				if cause := whatKeeps(obstacleTo(claim), spent); cause != "" {
					count.nodes[blockedKey{pool.Name, strings.ToLower(string(reason)), cause}]++
				}
			}
		}
	}
	for _, claim := range r.env.Cache.Claims() {
		node := r.env.Cache.NodeOf(claim)
		if claim.DeletionTimestamp == nil || node == nil {
			continue
		}
		cause, onSchedule := r.whatStopsDrain(view, provisioner.DrainOf(claim, view.Now), r.env.Cache.PodsOn(node.Name))
		if cause != "" {
			count.nodes[blockedKey{claim.Labels[karpv1.LabelNodePool], "draining", cause}]++
		}
		if onSchedule {
			count.onSchedule.Insert(claim.Name)
		}
	}
	r.blocked.Store(&count)
	return nil
}

// reasonToGo returns "" for a node that is draining already, or that nothing wants gone.
// Consolidation reports for itself why it leaves a node.
func (r *Reporter) reasonToGo(claim *karpv1.NodeClaim) karpv1.DisruptionReason {
	switch node := r.env.Cache.NodeOf(claim); {
	case node == nil || claim.DeletionTimestamp != nil:
	case condition.IsTrue(claim, karpv1.ConditionDrifted):
		return karpv1.DisruptionReasonDrifted
	case condition.IsTrue(claim, karpv1.ConditionConsolidatable) && !r.env.Cache.HasMovablePods(node.Name):
		return karpv1.DisruptionReasonEmpty
	}
	return ""
}

// whatSpendsBudget returns no cause if the pool's budgets let another node go.
func (r *Reporter) whatSpendsBudget(pool *karpv1.NodePool, reason karpv1.DisruptionReason) (cause string) {
	switch limit, left := r.executor.Budget(pool, reason); {
	case left > 0:
		return ""
	case limit > 0 && r.executor.NotReady(pool, reason) >= limit:
		return causeNodesNotReady
	}
	return causeBudget
}

// whatKeeps returns no cause for a node that is free to go. A spent budget comes before all causes that do not lie
// with the node or its pods, since a pool that is closed on purpose need not be able to replace a node.
func whatKeeps(obstacle error, spent string) (cause string) {
	switch _, poolNotReady := errors.AsType[*disruption.PoolNotReadyError](obstacle); {
	case obstacle == nil:
	case errors.Is(obstacle, disruption.ErrBackoff):
		cause = causeBackoff
	case errors.Is(obstacle, disruption.ErrBusy):
		return ""
	case disruption.AwaitsReplacement(obstacle):
		cause = causeVacancy
	case errors.Is(obstacle, static.ErrAtLimit):
		cause = causePoolLimit
	case poolNotReady:
		cause = causePoolNotReady
	default:
		return causeOf(obstacle)
	}
	return cmp.Or(spent, cause)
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

// whatStopsDrain also reports whether the drain has a deadline, and waits only for pods that may take until then.
func (r *Reporter) whatStopsDrain(view *workload.View, drain workload.Drain, pods []*corev1.Pod) (cause string, onSchedule bool) {
	var protection, availability string
	var ending bool
	for _, pod := range pods {
		if !workload.Evictable(pod) {
			continue
		}
		if pod.DeletionTimestamp != nil {
			ending = ending || pod.DeletionTimestamp.After(view.Now)
		} else if err := view.Protection(pod, drain.Motive); err != nil {
			protection = cmp.Or(protection, causeOf(err))
		} else if r.executor.CheckPDBs(pod) != nil {
			availability = causePDB
		} else if availability == "" && view.Brake(pod, drain) != nil {
			availability = causeBrake
		}
	}
	return cmp.Or(protection, availability), (protection != "" || ending) && availability == "" && drain.Deadline.After(view.Now)
}

func (r *Reporter) reportBlocked(s scrape) {
	count := r.blocked.Load()
	if count == nil {
		return
	}
	for b, nodes := range count.nodes {
		s.set(blockedNodes, float64(nodes), b.pool, b.reason, b.cause)
	}
	for _, claim := range r.env.Cache.Claims() {
		if claim.DeletionTimestamp == nil || r.options.TotalsOnly {
			continue
		}
		var onSchedule float64
		if count.onSchedule.Has(claim.Name) {
			onSchedule = 1
		}
		s.set(drainOnSchedule, onSchedule, claim.Name)
	}
}

func (r *Reporter) reportDrift(s scrape) {
	for _, pool := range r.env.Cache.Pools() {
		var longest float64
		for _, claim := range r.env.Cache.ClaimsOf(pool.Name) {
			if claim.DeletionTimestamp == nil && condition.IsTrue(claim, karpv1.ConditionDrifted) {
				longest = max(longest, secondsSince(condition.Get(claim, karpv1.ConditionDrifted).LastTransitionTime))
			}
		}
		s.set(longestDrift, longest, pool.Name)
	}
}
