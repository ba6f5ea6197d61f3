package safety

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// beyondProtection reports whether a pod may be removed whatever it is. The claim, which may be nil, is that of its node.
func beyondProtection(pod *corev1.Pod, claim *karpv1.NodeClaim, now time.Time) bool {
	// Preemption is the scheduler's, and Kubernetes lets it pass every kind of protection.
	return isEnding(pod) || isPreempted(pod) || deadlineWithin(claim, gracePeriod(pod), now)
}

// protection says what forbids removing a pod now, or returns "".
func protection(pod *corev1.Pod, budgets []policyv1.PodDisruptionBudget, claim *karpv1.NodeClaim, now time.Time) string {
	if beyondProtection(pod, claim, now) {
		return ""
	}
	if asksNotToBeDisrupted(pod, now) {
		return karpv1.AnnotationDoNotDisrupt
	}
	for i := range budgets {
		if budget := &budgets[i]; covers(budget, pod) && budget.Status.DisruptionsAllowed <= 0 && isReady(pod) {
			return "PodDisruptionBudget " + budget.Name
		}
	}
	return ""
}

func asksNotToBeDisrupted(pod *corev1.Pod, now time.Time) bool {
	value := pod.Annotations[karpv1.AnnotationDoNotDisrupt]
	if duration, err := time.ParseDuration(value); err == nil {
		return duration > 0 && (pod.Status.StartTime == nil || now.Before(pod.Status.StartTime.Add(duration)))
	}
	return value == "true"
}

// staysToTheEnd reports whether a drain leaves the pod on its node, whatever protects it.
func staysToTheEnd(pod *corev1.Pod) bool {
	return belongsToNode(pod) && (toleratesDisruption(pod) || !ownedBy(pod, "DaemonSet"))
}

// owedEviction reports whether a drain has to evict a pod although the pod tolerates its taint.
func owedEviction(pod *corev1.Pod, claim *karpv1.NodeClaim, now time.Time) bool {
	return claim != nil && claim.DeletionTimestamp != nil && condition.IsTrue(claim, karpv1.ConditionRegistered) &&
		toleratesDisruption(pod) && !belongsToNode(pod) && !cameDuringDrain(pod, claim) && !beyondProtection(pod, claim, now)
}

func cameDuringDrain(pod *corev1.Pod, claim *karpv1.NodeClaim) bool {
	return claim.DeletionTimestamp != nil && !arrived(pod).Add(clockSlack).Before(claim.DeletionTimestamp.Time)
}
