package workload

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
)

// CheckPDBs returns a *BlockedError if the API server would refuse to evict the pod.
func CheckPDBs(v *View, pod *corev1.Pod) error {
	return checkPDBs(v, pod, func(pdb *policyv1.PodDisruptionBudget) bool { return allows(pdb, pod, 1) })
}

// CheckPDBsWithSuccessor is CheckPDBs for the time when one more replica is Ready.
func CheckPDBsWithSuccessor(v *View, pod *corev1.Pod) error {
	return checkPDBs(v, pod, allowsWithSuccessor)
}

func allowsWithSuccessor(pdb *policyv1.PodDisruptionBudget) bool {
	return pdb.Status.CurrentHealthy >= pdb.Status.DesiredHealthy && pdb.Status.ObservedGeneration >= pdb.Generation
}

// CheckPDBsTogether is CheckPDBs for pods that are all to go at once.
func (v *View) CheckPDBsTogether(pods []*corev1.Pod) error {
	asked := map[*policyv1.PodDisruptionBudget]int32{}
	for _, pod := range pods {
		if err := checkPDBs(v, pod, func(pdb *policyv1.PodDisruptionBudget) bool {
			asked[pdb]++
			return allows(pdb, pod, asked[pdb])
		}); err != nil {
			return err
		}
	}
	return nil
}

func checkPDBs(v *View, pod *corev1.Pod, allows func(*policyv1.PodDisruptionBudget) bool) error {
	if pod.Status.Phase == corev1.PodPending || Finished(pod) || pod.DeletionTimestamp != nil {
		return nil
	}
	switch pdbs := covering(pod, v.Source.PDBs(pod)); {
	case len(pdbs) > 1:
		names := make([]string, len(pdbs))
		for i, pdb := range pdbs {
			names[i] = pdb.Name
		}
		slices.Sort(names)
		return blocked(pod, CausePDB, true, fmt.Sprintf("pod %s cannot be evicted, because more than one PodDisruptionBudget covers it: %s", nameOf(pod), strings.Join(names, ", ")))
	case len(pdbs) == 1 && !allows(pdbs[0]):
		// The budget's status counts a surging pod's successor only some time after that has turned Ready.
		temporary := recovers(v, pdbs[0]) || surge.Released(pod) && allowsWithSuccessor(pdbs[0])
		return blocked(pod, CausePDB, !temporary, fmt.Sprintf("PodDisruptionBudget %s/%s allows no eviction of pod %s", pod.Namespace, pdbs[0].Name, pod.Name))
	}
	return nil
}

func covering(pod *corev1.Pod, pdbs []*policyv1.PodDisruptionBudget) (found []*policyv1.PodDisruptionBudget) {
	for _, pdb := range pdbs {
		if selects(pdb, pod) {
			found = append(found, pdb)
		}
	}
	return found
}

func selects(pdb *policyv1.PodDisruptionBudget, pod *corev1.Pod) bool {
	// The Eviction API, too, takes a selector that it cannot read to match nothing.
	return cluster.Selector(pdb.Spec.Selector).Matches(labels.Set(pod.Labels))
}

// allows reports whether the budget lets the pod go as the last of so many.
func allows(pdb *policyv1.PodDisruptionBudget, pod *corev1.Pod, evictions int32) bool {
	if !cluster.PodReady(pod) {
		policy := pdb.Spec.UnhealthyPodEvictionPolicy
		healthy := pdb.Status.DesiredHealthy > 0 && pdb.Status.CurrentHealthy >= pdb.Status.DesiredHealthy
		if healthy || policy != nil && *policy == policyv1.AlwaysAllow {
			return true
		}
	}
	return pdb.Status.DisruptionsAllowed >= evictions && pdb.Status.ObservedGeneration >= pdb.Generation
}

// atOnce is how many of its pods the budget lets be unavailable.
func atOnce(pdb *policyv1.PodDisruptionBudget) int {
	return int(max(pdb.Status.ExpectedPods-pdb.Status.DesiredHealthy, pdb.Status.DisruptionsAllowed, 0))
}

// recovers reports whether a spent budget is expected to allow an eviction soon: it last allowed one within
// SuccessorTimeout, and either would again if all its pods were healthy, or covers a workload that is being disrupted.
// Some operators, such as Elasticsearch's, have a budget allow nothing from each eviction until the data is replicated again.
func recovers(v *View, pdb *policyv1.PodDisruptionBudget) bool {
	allowed := meta.FindStatusCondition(pdb.Status.Conditions, policyv1.DisruptionAllowedCondition)
	if allowed == nil || allowed.Status == metav1.ConditionTrue {
		return atOnce(pdb) > 0
	}
	return v.Now.Sub(allowed.LastTransitionTime.Time) < SuccessorTimeout && (atOnce(pdb) > 0 || coversRecorded(v, pdb))
}

// coversRecorded reports whether the budget covers a pod of a workload that has a Record. One budget may cover several workloads.
func coversRecorded(v *View, pdb *policyv1.PodDisruptionBudget) bool {
	for id := range v.Records {
		if strings.HasPrefix(string(id), pdb.Namespace+"/") && slices.ContainsFunc(v.replicas(id).pods, func(pod *corev1.Pod) bool { return selects(pdb, pod) }) {
			return true
		}
	}
	return false
}
