package safety

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcehelpers "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

const (
	annotationSlots     = "karpenter-scheduler/slots"
	annotationHeadroom  = "karpenter-scheduler/headroom"
	annotationGangSlots = "karpenter-scheduler/gang-slots"
	taintSurging        = "karpenter-scheduler/surging"

	// confirmEmpty is how long after consolidateAfter an empty node starts to go.
	confirmEmpty = 15 * time.Second
	// owedFor is how long room may be held for a successor that its controller has yet to create.
	owedFor = 15 * time.Minute
	// nearDeadline is how long before a drain's deadline room may be held for a pod that cannot be evicted.
	nearDeadline = 10 * time.Minute
	// These count from the registration of a node that does not initialise.
	initialiseUnawaited, initialiseAwaited = 15 * time.Minute, time.Hour
)

// clusterState is what decides whether an empty node may stay.
type clusterState struct {
	pools  map[string]*karpv1.NodePool
	nodes  map[string]*corev1.Node
	claims []*karpv1.NodeClaim
	pdbs   []*policyv1.PodDisruptionBudget
	// pods are keyed by the name of their node, which is "" for pending ones. None has finished.
	pods map[string][]*corev1.Pod
	// lastChange is when a pod last came to each node, left it or changed.
	lastChange map[string]time.Time
	// lost are pods that have lately ended, and whose controllers may owe a successor.
	lost []lostPod
}

// overdue says why a claim's node should have started to go by now, or returns "".
func (s clusterState) overdue(claim *karpv1.NodeClaim, now time.Time) string {
	pool, node := s.pools[claim.Labels[karpv1.LabelNodePool]], s.nodes[claim.Status.NodeName]
	if _, leaving := leavingSince(claim); leaving || pool == nil || node == nil || !condition.IsTrue(claim, karpv1.ConditionRegistered) {
		return ""
	}
	keeps := func(pod *corev1.Pod) bool { return !belongsToNode(pod) || s.blocked(pod, now) }
	if slices.ContainsFunc(s.pods[node.Name], keeps) ||
		node.Annotations[karpv1.AnnotationDoNotDisrupt] == "true" || claim.Annotations[karpv1.AnnotationDoNotDisrupt] == "true" {
		return ""
	}
	has := func(annotation string) bool {
		return claim.Annotations[annotation] != "" || node.Annotations[annotation] != ""
	}
	if !condition.IsTrue(claim, karpv1.ConditionInitialized) {
		age := now.Sub(condition.Get(claim, karpv1.ConditionRegistered).LastTransitionTime.Time)
		if age > initialiseAwaited || age > initialiseUnawaited && pool.Spec.Replicas == nil && !has(annotationSlots) && !has(annotationHeadroom) && !has(annotationGangSlots) && !s.wanted(claim, node, now) {
			return "it has not initialised since it registered " + age.Round(time.Second).String() + " ago"
		}
		return ""
	}
	since := condition.Get(claim, karpv1.ConditionInitialized).LastTransitionTime.Time
	if changed := s.lastChange[node.Name]; changed.After(since) {
		since = changed
	}
	wait, finite := pool.Spec.Disruption.ConsolidateAfter.Get()
	if !finite || now.Sub(since)-confirmEmpty < wait || pool.Spec.Replicas != nil || has(annotationHeadroom) || has(annotationGangSlots) || !s.hasItsTurn(pool, now) {
		return ""
	}
	nominated := slices.ContainsFunc(s.pods[""], func(pod *corev1.Pod) bool { return pod.Status.NominatedNodeName == node.Name })
	if nominated || has(annotationSlots) && s.wanted(claim, node, now) {
		return ""
	}
	return fmt.Sprintf("it has been empty for %s, consolidateAfter is %s, and no pod can use it", now.Sub(since).Round(time.Second), wait)
}

// hasItsTurn reports whether the pool's budgets let an empty node go, and no other node is using them.
func (s clusterState) hasItsTurn(pool *karpv1.NodePool, now time.Time) bool {
	for _, claim := range s.claims {
		since, leaving := leavingSince(claim)
		waits := drainReason(claim) == drainBlocked || drainReason(claim) == awaitingSuccessors
		if leaving && !waits && now.Sub(since) <= longLeaving && claim.Labels[karpv1.LabelNodePool] == pool.Name {
			return false
		}
	}
	// A percentage is rounded up, so the number of nodes does not decide whether it allows any.
	return allowedDisruptions(pool.Spec.Disruption.Budgets, karpv1.DisruptionReasonEmpty, 1, now) > 0
}

// wanted reports whether a pod that the node suits is pending, is moving, or may be owed a successor.
// Slots name their pods only by the product's own hash, so every such pod counts.
func (s clusterState) wanted(own *karpv1.NodeClaim, node *corev1.Node, now time.Time) bool {
	suited := func(pod *corev1.Pod) bool { return suits(node, pod) }
	// Room for a successor is planned while its predecessor exists.
	owed := func(lost lostPod) bool { return lost.at.After(own.CreationTimestamp.Time) && suited(lost.pod) }
	if slices.ContainsFunc(s.pods[""], suited) || slices.ContainsFunc(s.lost, owed) {
		return true
	}
	for _, claim := range s.claims {
		source := s.nodes[claim.Status.NodeName]
		if _, leaving := leavingSince(claim); !leaving || source == nil {
			continue
		}
		surging := slices.ContainsFunc(source.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == taintSurging })
		for _, pod := range s.pods[source.Name] {
			// A pod is deleted its own grace period before the deadline.
			if suited(pod) && (surging || !s.blocked(pod, now) || deadlineWithin(claim, gracePeriod(pod)+nearDeadline, now)) {
				return true
			}
		}
	}
	return false
}

// blocked reports whether waiting for other pods will not let a pod be evicted.
func (s clusterState) blocked(pod *corev1.Pod, now time.Time) bool {
	return asksNotToBeDisrupted(pod, now) || slices.ContainsFunc(s.pdbs, func(budget *policyv1.PodDisruptionBudget) bool {
		return budget.Status.DisruptionsAllowed <= 0 && budget.Status.CurrentHealthy >= budget.Status.ExpectedPods && covers(budget, pod)
	})
}

// suits looks only at labels and size, so it accepts every pod that could run on the node, and some more.
func suits(node *corev1.Node, pod *corev1.Pod) bool {
	if matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node); !matches || belongsToNode(pod) {
		return false
	}
	requests, room := resourcehelpers.PodRequests(pod, resourcehelpers.PodResourcesOptions{}), node.Status.Allocatable
	// The successor of a pod that was resized may be of another size.
	return pod.Generation > 1 || requests.Cpu().Cmp(*room.Cpu()) <= 0 && requests.Memory().Cmp(*room.Memory()) <= 0
}
