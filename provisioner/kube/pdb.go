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
func (w *Workloads) CheckPDBs(pod *corev1.Pod) error {
	return workload.CheckPDBs(w.pdbView(), pod)
}

// CheckPDBsWithSuccessor is CheckPDBs for the time when one more replica is Ready.
func (w *Workloads) CheckPDBsWithSuccessor(pod *corev1.Pod) error {
	return workload.CheckPDBsWithSuccessor(w.pdbView(), pod)
}

// pdbView is cheap enough to make for each pod: it has the records that View has last read, and no failing workloads.
func (w *Workloads) pdbView() *workload.View {
	w.mu.Lock()
	defer w.mu.Unlock()
	return &workload.View{Source: workloadSource{w}, Now: time.Now(), Records: w.records.all}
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
