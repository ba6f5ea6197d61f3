package kube

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// byPodLabel indexes PodDisruptionBudgets, so that a pod is not matched against every one in its namespace.
const byPodLabel = "karpenter-scheduler/pod-label"

// CheckPDBs returns a *workload.BlockedError if, going by the cache, the API server would refuse to evict the pod.
func (c *Cache) CheckPDBs(pod *corev1.Pod) error {
	return workload.CheckPDBs(pod, c.pdbsFor(pod), time.Now())
}

// CheckPDBsWithSuccessor is CheckPDBs for the time when one more replica is Ready.
func (c *Cache) CheckPDBsWithSuccessor(pod *corev1.Pod) error {
	return workload.CheckPDBsWithSuccessor(pod, c.pdbsFor(pod), time.Now())
}

// pdbsFor returns the budgets that may cover the pod.
func (c *Cache) pdbsFor(pod *corev1.Pod) []*policyv1.PodDisruptionBudget {
	pdbs := lookUp[policyv1.PodDisruptionBudget](c.pdbs, byPodLabel, pod.Namespace)
	for key, value := range pod.Labels {
		pdbs = append(pdbs, lookUp[policyv1.PodDisruptionBudget](c.pdbs, byPodLabel, labelIn(pod.Namespace, key, value))...)
	}
	return pdbs
}

func labelIn(namespace, key, value string) string { return namespace + " " + key + "=" + value }

// indexKeyOfPDB returns one label that the budget's pods must have, or else its namespace. The label with
// the longest value is taken to be the rarest.
func indexKeyOfPDB(pdb *policyv1.PodDisruptionBudget) string {
	if pdb.Spec.Selector == nil || len(pdb.Spec.Selector.MatchLabels) == 0 {
		return pdb.Namespace
	}
	wanted := pdb.Spec.Selector.MatchLabels
	key := slices.MaxFunc(slices.Sorted(maps.Keys(wanted)), func(a, b string) int { return len(wanted[a]) - len(wanted[b]) })
	return labelIn(pdb.Namespace, key, wanted[key])
}
