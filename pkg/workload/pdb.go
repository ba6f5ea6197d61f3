package workload

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
)

// CheckPDBs returns a *BlockedError if the API server would refuse to evict the pod. The budgets must
// include all that cover it.
func CheckPDBs(pod *corev1.Pod, pdbs []*policyv1.PodDisruptionBudget, now time.Time) error {
	return checkPDBs(pod, pdbs, now, func(pdb *policyv1.PodDisruptionBudget) bool { return allows(pdb, pod, 1) })
}

// CheckPDBsWithSuccessor is CheckPDBs for the time when one more replica is Ready.
func CheckPDBsWithSuccessor(pod *corev1.Pod, pdbs []*policyv1.PodDisruptionBudget, now time.Time) error {
	return checkPDBs(pod, pdbs, now, allowsWithSuccessor)
}

func allowsWithSuccessor(pdb *policyv1.PodDisruptionBudget) bool {
	return pdb.Status.CurrentHealthy >= pdb.Status.DesiredHealthy && pdb.Status.ObservedGeneration >= pdb.Generation
}

// CheckPDBsTogether is CheckPDBs for pods that are all to go at once.
func (v *View) CheckPDBsTogether(pods []*corev1.Pod) error {
	asked := map[*policyv1.PodDisruptionBudget]int32{}
	for _, pod := range pods {
		if err := checkPDBs(pod, v.Source.PDBs(pod), v.Now, func(pdb *policyv1.PodDisruptionBudget) bool {
			asked[pdb]++
			return allows(pdb, pod, asked[pdb])
		}); err != nil {
			return err
		}
	}
	return nil
}

func checkPDBs(pod *corev1.Pod, pdbs []*policyv1.PodDisruptionBudget, now time.Time, allows func(*policyv1.PodDisruptionBudget) bool) error {
	if pod.Status.Phase == corev1.PodPending || Finished(pod) || pod.DeletionTimestamp != nil {
		return nil
	}
	switch pdbs = covering(pod, pdbs); {
	case len(pdbs) > 1:
		names := make([]string, len(pdbs))
		for i, pdb := range pdbs {
			names[i] = pdb.Name
		}
		slices.Sort(names)
		return blocked(pod, CausePDB, true, fmt.Sprintf("pod %s cannot be evicted, because more than one PodDisruptionBudget covers it: %s", nameOf(pod), strings.Join(names, ", ")))
	case len(pdbs) == 1 && !allows(pdbs[0]):
		// The budget's status counts a surging pod's successor only some time after that has turned Ready.
		temporary := recovers(pdbs[0], now) || surge.Released(pod) && allowsWithSuccessor(pdbs[0])
		return blocked(pod, CausePDB, !temporary, fmt.Sprintf("PodDisruptionBudget %s/%s allows no eviction of pod %s", pod.Namespace, pdbs[0].Name, pod.Name))
	}
	return nil
}

func covering(pod *corev1.Pod, pdbs []*policyv1.PodDisruptionBudget) (found []*policyv1.PodDisruptionBudget) {
	for _, pdb := range pdbs {
		// The Eviction API, too, takes a selector that it cannot read to match nothing.
		if cluster.Selector(pdb.Spec.Selector).Matches(labels.Set(pod.Labels)) {
			found = append(found, pdb)
		}
	}
	return found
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

// recovers reports whether a spent budget is expected to allow an eviction soon: it would if all its
// pods were healthy, and it last allowed one within SuccessorTimeout.
func recovers(pdb *policyv1.PodDisruptionBudget, now time.Time) bool {
	allowed := meta.FindStatusCondition(pdb.Status.Conditions, policyv1.DisruptionAllowedCondition)
	return atOnce(pdb) > 0 && (allowed == nil || allowed.Status == metav1.ConditionTrue || now.Sub(allowed.LastTransitionTime.Time) < SuccessorTimeout)
}
