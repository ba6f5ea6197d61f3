package explain

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/projection"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
)

// Outlook is Savings with the state in which consolidation would come to rest. With edits, that is the state after them.
// If the search has not ended by stopAt, the answer is what it has found so far.
func (e *Explainer) Outlook(ctx context.Context, edits *Edits, stopAt time.Time) (*report.Savings, error) {
	now, err := e.savingsInput(ctx)
	if err != nil {
		return nil, err
	}
	// All is read before the first search, so that it is of one moment.
	in := report.OutlookInput{Live: e.projectionInput(now.Input)}
	in.Live.OutOfTime = func() bool { return time.Now().After(stopAt) }
	if edits != nil {
		if err := e.applyEdits(&in, edits); err != nil {
			return nil, err
		}
	}
	return report.FindOutlook(ctx, now, in)
}

func (e *Explainer) projectionInput(search consolidate.Input) projection.Input {
	in := projection.Input{Input: search, Facts: map[string]projection.Facts{}, Pending: e.pendingPods()}
	view, obstacles := e.env.Workloads.View(), map[*corev1.Pod][]consolidate.Blocked{}
	for _, pod := range in.Pending {
		obstacles[pod] = e.podObstacles(view, pod)
	}
	for _, node := range slices.Concat(search.Cluster.Nodes, search.Leaving) {
		for _, pod := range node.Pods {
			obstacles[pod] = e.podObstacles(view, pod)
		}
	}
	in.PodObstacles = func(pod *corev1.Pod) []consolidate.Blocked { return obstacles[pod] }
	for name, managed := range search.Managed {
		in.Facts[name] = e.factsOf(view, managed.Claim)
	}
	e.readPools(&in)
	return in
}

// poolDriftObstacles returns, by node, why its pool starts no sound node to replace it with.
func (e *Explainer) poolDriftObstacles(in *projection.Input) map[string]string {
	drifted := sets.New[string]()
	for name, managed := range in.Managed {
		if in.Facts[name].Drifted {
			drifted.Insert(managed.Claim.Name)
		}
	}
	byPool, byNode := map[string]error{}, map[string]string{}
	for _, pool := range in.Pools {
		byPool[pool.NodePool.Name] = e.disrupter.Executor().CheckPoolStarts(pool.NodePool, func(claim *karpv1.NodeClaim) bool { return drifted.Has(claim.Name) })
	}
	for name, managed := range in.Managed {
		_, mustGo := provisioner.MaintenanceOf(managed.Claim)
		if err := byPool[managed.Claim.Labels[karpv1.LabelNodePool]]; err != nil && !mustGo {
			byNode[name] = err.Error()
		}
	}
	return byNode
}

// pendingPods returns all that nodes are bought for and that have none.
func (e *Explainer) pendingPods() []*corev1.Pod {
	nominated := slices.Concat(slices.Collect(maps.Values(e.state.PendingPods.Nominations.ByNode()))...)
	return byName(slices.Concat(e.state.Pending(), slices.DeleteFunc(nominated, workload.Daemon)))
}

func (e *Explainer) factsOf(view *workload.View, claim *karpv1.NodeClaim) projection.Facts {
	node := e.env.Cache.NodeOf(claim)
	facts := projection.Facts{Price: e.summaryOf(claim, node).Price, Drifted: condition.IsTrue(claim, karpv1.ConditionDrifted)}
	events := []time.Time{claim.CreationTimestamp.Time, claim.Status.LastPodEventTime.Time}
	if provisioner.Initialized(claim) {
		events = append(events, condition.Get(claim, karpv1.ConditionInitialized).LastTransitionTime.Time)
	}
	if node != nil {
		pods := byName(e.env.Cache.PodsOn(node.Name))
		for _, pod := range pods {
			if workload.Movable(pod) {
				events = append(events, pod.CreationTimestamp.Time)
			}
		}
		if text := nodeProtection(node); text != "" {
			facts.Obstacles = append(facts.Obstacles, consolidate.Blocked{Cause: consolidate.DoNotDisrupt, Message: text})
		}
		facts.Obstacles = append(facts.Obstacles, lasting(view.CheckTolerant(slices.DeleteFunc(pods, e.state.Schedules), workload.Saving))...)
	}
	facts.LastPodEvent = slices.MaxFunc(events, time.Time.Compare)
	err := e.disrupter.Executor().Obstacle(view, karpv1.DisruptionReasonDrifted, claim)
	if blocked, ofPod := errors.AsType[*workload.BlockedError](err); err != nil && !errors.Is(err, disruption.ErrBusy) && (!ofPod || blocked.Lasting) {
		facts.DriftObstacle = err.Error()
	}
	return facts
}

// podObstacles returns what keeps a pod from being moved to save money, for more than a moment.
func (e *Explainer) podObstacles(view *workload.View, pod *corev1.Pod) []consolidate.Blocked {
	errs := []error{view.Protection(pod, workload.Saving)}
	if workload.Evictable(pod) && pod.Spec.NodeName != "" {
		errs = append(errs, e.disrupter.Surge().CheckPDBs(pod))
		if !e.disrupter.Surge().WouldSurge(pod) {
			errs = append(errs, view.Brake(pod, workload.Drain{Motive: workload.Saving, Began: view.Now}))
		}
	}
	return lasting(errs...)
}

func lasting(errs ...error) (obstacles []consolidate.Blocked) {
	for _, err := range errs {
		if blocked, is := errors.AsType[*workload.BlockedError](err); is && blocked.Lasting {
			obstacles = append(obstacles, *consolidate.BlockedBy(blocked))
		}
	}
	return obstacles
}

// readPools sets all of the input that follows from its pools.
func (e *Explainer) readPools(in *projection.Input) {
	in.Frozen, in.StaticPools, in.PoolDriftObstacles = map[string][]karpv1.DisruptionReason{}, nil, e.poolDriftObstacles(in)
	for _, pool := range in.Pools {
		for _, reason := range []karpv1.DisruptionReason{karpv1.DisruptionReasonUnderutilized, karpv1.DisruptionReasonEmpty, karpv1.DisruptionReasonDrifted} {
			if !everAllows(pool.NodePool.Spec.Disruption.Budgets, reason, in.Now) {
				in.Frozen[pool.NodePool.Name] = append(in.Frozen[pool.NodePool.Name], reason)
			}
		}
		if _, isStatic := e.staticCounts(pool.NodePool); isStatic {
			// A pool with replicas is unusable for pods, and for that reason alone.
			dynamic := *pool.NodePool
			dynamic.Spec.Replicas = nil
			offered := e.offeredBy(&dynamic, in.Now)
			offered.NodePool = pool.NodePool
			in.StaticPools = append(in.StaticPools, offered)
		}
	}
}

// offeredBy returns what a pool, which need not exist, can launch.
func (e *Explainer) offeredBy(pool *karpv1.NodePool, now time.Time) planner.Pool {
	locked := e.state.Lock()
	defer locked.Unlock()
	offered := planner.Pool{NodePool: pool}
	offered.InstanceTypes, offered.Unusable = locked.InstanceTypes(pool, now)
	return offered
}

// everAllows reports whether some budgets let a node go at any time of the next week.
func everAllows(budgets []karpv1.Budget, reason karpv1.DisruptionReason, now time.Time) bool {
	const week, every = 7 * 24 * time.Hour, 5 * time.Minute
	return cluster.AllowsAnyDisruption(budgets, reason, now.Truncate(every), now.Add(week-time.Nanosecond), every)
}
