package workload

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// Limit is how many of some pods can be unavailable together while their node drains.
type Limit struct {
	// Scope is equal for the pods that share the limit. It is their PodDisruptionBudget or their workload.
	Scope  ID
	AtOnce int
	// Yields is set if the limit is only the brake's, and gives way when the pods cannot move otherwise.
	Yields bool
}

// Limit returns the limit on a pod's eviction once the other replicas are healthy.
func (v *View) Limit(pod *corev1.Pod, motive Motive) Limit {
	id := v.Of(pod)
	if pdbs := covering(pod, v.Source.PDBs(pod)); len(pdbs) > 0 {
		return Limit{Scope: NewID(pod.Namespace, "PodDisruptionBudget", pdbs[0].Name), AtOnce: max(atOnce(pdbs[0]), 1)}
	}
	if id == "" {
		return Limit{Scope: NewID(pod.Namespace, "Pod", pod.Name), AtOnce: 1}
	}
	limit := Limit{Scope: id, AtOnce: maxUnavailable(v.baseline(id, Drain{Motive: motive, Began: v.Now})), Yields: !motive.Optional()}
	if c := v.controller(id); c != nil && c.Ordered {
		limit.AtOnce = 1
	}
	return limit
}

// CheckTolerant returns a *BlockedError if more of a node's pods tolerate its removal than may be
// unavailable together. Give it the pods of other schedulers, which may bind each successor to the same
// node again, so that they all end with the instance.
func (v *View) CheckTolerant(pods []*corev1.Pod, motive Motive) error {
	counts := map[ID]int{}
	for _, pod := range pods {
		if !Movable(pod) || !cluster.ToleratesDisruption(pod) {
			continue
		}
		limit := v.Limit(pod, motive)
		if counts[limit.Scope]++; counts[limit.Scope] > limit.AtOnce {
			return blocked(pod, CauseToleratesRemoval, true, fmt.Sprintf("pod %s tolerates the taint %s, so its successor could come back to this node, and %s lets only %d go at once",
				nameOf(pod), karpv1.TaintKeyDisrupted, limit.Scope, limit.AtOnce))
		}
	}
	return nil
}
