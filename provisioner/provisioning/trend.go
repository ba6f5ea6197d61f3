package provisioning

import (
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/trend"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// trendRecorder keeps the history of each pool's load. A pod counts from when it is planned or bound, whichever is first.
type trendRecorder struct {
	cache   *kube.Cache
	history *trend.History
}

// watch must be called once the caches have synced, since a pod's pool is read from its node.
func (r trendRecorder) watch() error {
	return errors.Join(r.cache.WatchPods(r.podChanged), r.cache.WatchPools(func(old, pool *karpv1.NodePool) {
		if pool == nil {
			r.history.Forget(old.Name)
		}
	}))
}

// podChanged counts a terminating pod until it is gone, since a rollout needs room for both it and its successor.
// That does not hold on a node that is being drained.
func (r trendRecorder) podChanged(old, pod *corev1.Pod) {
	switch {
	case pod == nil:
		r.history.Remove(nameOf(old), r.isDrained(old), time.Now())
	case workload.Finished(pod) || pod.DeletionTimestamp != nil && r.isDrained(pod):
		r.history.Remove(nameOf(pod), r.isDrained(pod), time.Now())
	case pod.Spec.NodeName == "" || old != nil && old.UID == pod.UID && old.Spec.NodeName != "" || !workload.Movable(pod):
	default:
		if claim := r.cache.ClaimOfPod(pod); claim != nil {
			r.history.PlaceSince(nameOf(pod), claim.Labels[karpv1.LabelNodePool], trend.LoadOf(cluster.Requests(pod)), arrival(old, pod), time.Now())
		} else {
			r.history.Remove(nameOf(pod), false, time.Now())
		}
	}
}

// arrival is when a pod came to its node. One that is first seen with a node may have been there for long.
func arrival(old, pod *corev1.Pod) time.Time {
	if old == nil {
		return pod.CreationTimestamp.Time
	}
	return time.Now()
}

func (r trendRecorder) isDrained(pod *corev1.Pod) bool {
	claim := r.cache.ClaimOfPod(pod)
	return claim != nil && provisioner.Leaving(claim)
}

func nameOf(pod *corev1.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
}

// addGrowth tells the planner by how much each of the request's pools is expected to grow.
func (r trendRecorder) addGrowth(request *state.Request, serves func(schedulerName string) bool, now time.Time) {
	pools := request.Pools
	otherScheduler := slices.ContainsFunc(request.Groups, func(g nodeless.Group) bool { return !serves(g.Pod.Spec.SchedulerName) })
	r.history.SetBootTime(state.BootTime(r.cache.Claims()))
	forecasts := r.history.Forecasts(now)
	for i := range pools {
		pools[i].Growth = forecasts[pools[i].NodePool.Name].Expected(otherScheduler)
	}
}

// recordPlan records the pending pods that a plan places, and the pools whose limits keep others waiting.
func (r trendRecorder) recordPlan(request *state.Request, plan *planner.Plan, now time.Time) {
	for i := range plan.Nodes {
		r.recordShares(plan.Nodes[i].Pool.Name, plan.Nodes[i].Pods, now)
	}
	for _, placement := range plan.Existing {
		if claim := request.Nodes[placement.NodeName].Claim; claim != nil {
			r.recordShares(claim.Labels[karpv1.LabelNodePool], placement.Pods, now)
		}
	}
	for _, unplaced := range plan.Unplaced {
		for _, objection := range unplaced.Pools {
			if objection.OverLimit {
				r.history.Queue(objection.NodePool, now)
			}
		}
	}
}

func (r trendRecorder) recordShares(pool string, shares []planner.Share, now time.Time) {
	for _, share := range shares {
		requests := trend.LoadOf(cluster.Requests(share.Group.Pod))
		for _, name := range share.Names {
			id := types.NamespacedName{Namespace: share.Group.Pod.Namespace, Name: name}
			if pod, err := r.cache.Pods.Pods(id.Namespace).Get(name); err != nil || pod.Spec.NodeName != "" {
				continue
			}
			// If the pod was deleted just now, podChanged may have come too early to remove it.
			if r.history.Place(id, pool, requests, now); !r.cache.HasPod(id.String()) {
				r.history.Remove(id, false, now)
			}
		}
	}
}
