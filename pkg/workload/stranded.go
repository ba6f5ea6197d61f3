package workload

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// CheckStranded returns a *BlockedError unless a node can be drained although the successors of some of its pods, the
// stranded ones, get no room until the drain is over. A drain evicts in turns and waits for successors, so it would
// never end unless all the pods that share a PodDisruptionBudget or a workload with a stranded one may be down at once.
func (v *View) CheckStranded(pods, stranded []*corev1.Pod) error {
	scopes, workloads := sets.New[ID](), sets.New[ID]()
	for _, pod := range stranded {
		scopes.Insert(v.Limit(pod, Renewal).Scope)
		workloads.Insert(v.Of(pod))
	}
	var together []*corev1.Pod
	for _, pod := range pods {
		if Movable(pod) && scopes.Has(v.Limit(pod, Renewal).Scope) {
			together = append(together, pod)
		}
	}
	if v.CheckPDBsTogether(together) != nil {
		// Asking for each budget by itself finds the one to name.
		for _, scope := range sets.List(scopes) {
			covered := slices.DeleteFunc(slices.Clone(together), func(pod *corev1.Pod) bool { return v.Limit(pod, Renewal).Scope != scope })
			if v.CheckPDBsTogether(covered) != nil {
				return blocked(covered[0], CausePDB, true, fmt.Sprintf("%d of the node's pods would be down at once, which is more than %s allows", len(covered), scope))
			}
		}
	}
	if err := v.brakeTogether(together); err != nil {
		return err
	}
	return v.checkStop(pods, workloads.Union(sets.New(v.Failing...)))
}

// brakeTogether is the brake for pods that are all to be unavailable at once.
func (v *View) brakeTogether(pods []*corev1.Pod) error {
	counts := map[ID]int{}
	for _, pod := range pods {
		id := v.Of(pod)
		if id == "" || !v.serves(pod) {
			continue
		}
		counts[id]++
		if c := v.controller(id); c != nil && c.Ordered && counts[id] > 1 {
			return blocked(pod, CauseUnavailable, true, fmt.Sprintf("several pods of %s would be down at once, and it replaces them only in order", id))
		}
		if len(covering(pod, v.Source.PDBs(pod))) > 0 {
			continue
		}
		of := v.baseline(id, Drain{Motive: Renewal, Began: v.Now})
		if unavailable := max(of-v.replicas(id).ready, 0) + counts[id]; unavailable > maxUnavailable(of) {
			return blocked(pod, CauseUnavailable, true,
				fmt.Sprintf("more than %d of the %d replicas of %s would be down at once, and it has no PodDisruptionBudget that allows that", maxUnavailable(of), of, id))
		}
	}
	return nil
}

// checkStop fails if so many workloads would be short of pods that the brake stops all evictions, and the drain
// has pods that come only after others have ended, which it would then keep.
func (v *View) checkStop(pods []*corev1.Pod, short sets.Set[ID]) error {
	if len(short) < stopThreshold {
		return nil
	}
	for _, pod := range pods {
		if Movable(pod) && v.serves(pod) && DrainGroup(pod) > 0 {
			return blocked(pod, CauseStopped, true,
				fmt.Sprintf("%d workloads would be short of pods, which stops all evictions before it is the turn of pod %s", len(short), nameOf(pod)))
		}
	}
	return nil
}

// Placed counts a workload's pods that are on a node, other than the named one. It also reports whether the
// workload has further pods that are on that node or on none, or are yet to be created.
func (v *View) Placed(id ID, exceptOn string) (placed int, wantsMore bool) {
	for _, pod := range v.replicas(id).pods {
		switch {
		case Finished(pod) || pod.DeletionTimestamp != nil:
		case pod.Spec.NodeName == "" || pod.Spec.NodeName == exceptOn:
			wantsMore = true
		default:
			placed++
		}
	}
	return placed, wantsMore || v.uncreated(id) > 0
}
