package state

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// StayNearLeavingReplicas gives the groups that must share a zone with their own kind a preference for the zones in which
// such replicas are on leaving nodes.
//
// A plan sees those nodes as empty, so it could choose any zone. But no pod can bind in another until the last of those
// replicas has been evicted, and their PodDisruptionBudget may not allow that until one has. It is only a preference, since
// a node elsewhere is better than none if the replicas have to go anyway. So --preference-policy=Ignore turns it off.
func (r *Request) StayNearLeavingReplicas() {
	for i, group := range r.Groups {
		if zones := r.zonesOfLeavingReplicas(group.Pod); zones.Len() > 0 {
			r.Groups[i].Pod = preferringZones(group.Pod, zones)
		}
	}
}

func (r *Request) zonesOfLeavingReplicas(pod *corev1.Pod) sets.Set[string] {
	zones := sets.New[string]()
	terms, _ := cluster.RequiredAffinity(pod)
	for i := range terms {
		selector := cluster.AffinitySelector(pod, &terms[i])
		isReplica := func(other *corev1.Pod) bool { return r.Cluster.Selects(selector, other) }
		if terms[i].TopologyKey != corev1.LabelTopologyZone || !isReplica(pod) {
			continue
		}
		for _, node := range r.Leaving {
			if slices.ContainsFunc(node.Pods, isReplica) {
				zones.Insert(node.Node.Labels[corev1.LabelTopologyZone])
			}
		}
	}
	return zones
}
