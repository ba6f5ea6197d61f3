package provisioner

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// PDBError says which PodDisruptionBudgets forbid a pod's eviction.
type PDBError struct {
	Namespace, Pod string
	// Names holds one budget that is spent, or several that overlap, which the Eviction API refuses.
	Names []string
	// Note, if set, is something more that the pod's owner should know.
	Note string
}

func (e *PDBError) Error() string {
	if e.Note != "" {
		return fmt.Sprintf("%s (%s)", e.refusal(), e.Note)
	}
	return e.refusal()
}

func (e *PDBError) refusal() string {
	if len(e.Names) > 1 {
		return fmt.Sprintf("pod %s/%s cannot be evicted, because more than one PodDisruptionBudget covers it: %s",
			e.Namespace, e.Pod, strings.Join(e.Names, ", "))
	}
	return fmt.Sprintf("PodDisruptionBudget %s/%s allows no eviction of pod %s", e.Namespace, e.Names[0], e.Pod)
}

// CheckPDBs returns a *PDBError if, going by the cache, the API server would refuse to evict the pod.
func (e *Env) CheckPDBs(pod *corev1.Pod) error { return e.checkPDBs(pod, allows) }

// CheckPDBsWithSuccessor is CheckPDBs for the time when one more of the pod's kind is Ready.
func (e *Env) CheckPDBsWithSuccessor(pod *corev1.Pod) error {
	return e.checkPDBs(pod, func(pdb *policyv1.PodDisruptionBudget, _ *corev1.Pod) bool {
		return pdb.Status.CurrentHealthy >= pdb.Status.DesiredHealthy && pdb.Status.ObservedGeneration >= pdb.Generation
	})
}

// leave says whether one budget lets a pod that it covers go.
type leave func(*policyv1.PodDisruptionBudget, *corev1.Pod) bool

func (e *Env) checkPDBs(pod *corev1.Pod, allows leave) error {
	pdbs := lookUp[policyv1.PodDisruptionBudget](e.pdbs, byPodLabel, pod.Namespace)
	for key, value := range pod.Labels {
		pdbs = append(pdbs, lookUp[policyv1.PodDisruptionBudget](e.pdbs, byPodLabel, labelIn(pod.Namespace, key, value))...)
	}
	return checkPDBs(pod, pdbs, allows)
}

// byPodLabel spares a pod the budgets of all the other workloads in its namespace.
const byPodLabel = "karpenter-scheduler/pod-label"

func labelIn(namespace, key, value string) string { return namespace + " " + key + "=" + value }

// fileUnder returns one label that the budget's pods must have, or else its namespace. The label with
// the longest value is taken to be the rarest.
func fileUnder(pdb *policyv1.PodDisruptionBudget) string {
	if pdb.Spec.Selector == nil || len(pdb.Spec.Selector.MatchLabels) == 0 {
		return pdb.Namespace
	}
	wanted := pdb.Spec.Selector.MatchLabels
	key := slices.MaxFunc(slices.Sorted(maps.Keys(wanted)), func(a, b string) int { return len(wanted[a]) - len(wanted[b]) })
	return labelIn(pdb.Namespace, key, wanted[key])
}

func checkPDBs(pod *corev1.Pod, pdbs []*policyv1.PodDisruptionBudget, allows leave) error {
	if pod.Status.Phase == corev1.PodPending || workload.Finished(pod) || pod.DeletionTimestamp != nil {
		return nil
	}
	var names []string
	allowed := true
	for _, pdb := range pdbs {
		// The Eviction API, too, takes a selector that it cannot read to match nothing.
		if cluster.Selector(pdb.Spec.Selector).Matches(labels.Set(pod.Labels)) {
			names = append(names, pdb.Name)
			allowed = allows(pdb, pod)
		}
	}
	if allowed && len(names) <= 1 {
		return nil
	}
	slices.Sort(names)
	return &PDBError{Namespace: pod.Namespace, Pod: pod.Name, Names: names}
}

func allows(pdb *policyv1.PodDisruptionBudget, pod *corev1.Pod) bool {
	if !cluster.PodReady(pod) {
		policy := pdb.Spec.UnhealthyPodEvictionPolicy
		healthy := pdb.Status.DesiredHealthy > 0 && pdb.Status.CurrentHealthy >= pdb.Status.DesiredHealthy
		if healthy || policy != nil && *policy == policyv1.AlwaysAllow {
			return true
		}
	}
	return pdb.Status.DisruptionsAllowed > 0 && pdb.Status.ObservedGeneration >= pdb.Generation
}
