package provision

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// assumedBootTime is how long a node is taken to need while no claim shows it.
const assumedBootTime = time.Minute

// bootTime is the median time from creation to initialisation of the claims that were initialised last.
func bootTime(sites []*site) time.Duration {
	const sample = 5
	initializedAt := func(claim *karpv1.NodeClaim) time.Time {
		return condition.Get(claim, karpv1.ConditionInitialized).LastTransitionTime.Time
	}
	var claims []*karpv1.NodeClaim
	for _, s := range sites {
		if s.claim != nil && condition.IsTrue(s.claim, karpv1.ConditionInitialized) {
			claims = append(claims, s.claim)
		}
	}
	if len(claims) == 0 {
		return assumedBootTime
	}
	slices.SortFunc(claims, func(a, b *karpv1.NodeClaim) int { return initializedAt(b).Compare(initializedAt(a)) })
	var times []time.Duration
	for _, claim := range claims[:min(len(claims), sample)] {
		times = append(times, initializedAt(claim).Sub(claim.CreationTimestamp.Time))
	}
	slices.Sort(times)
	return times[len(times)/2]
}

// goneBy reports whether a pod's room will be free by the deadline. A pod may use all of its grace period,
// and one that has outlasted it by much may never go. The successor of a DaemonSet's pod takes its room.
func goneBy(pod *corev1.Pod, now, deadline time.Time) bool {
	return workload.Ending(pod, now) && !pod.DeletionTimestamp.After(deadline) && !workload.Daemon(pod)
}

// noteTerminating finds the pods that will have left their node before a new one could take pods.
func noteTerminating(sites []*site, now time.Time) {
	var deadline time.Time
	for _, s := range sites {
		if s.leaving {
			continue
		}
		for _, pod := range s.pods {
			if pod.DeletionTimestamp == nil {
				continue
			}
			if deadline.IsZero() {
				deadline = now.Add(bootTime(sites))
			}
			if goneBy(pod, now, deadline) {
				s.terminating = append(s.terminating, pod)
			}
		}
	}
}

// onceTerminated returns the site's node without the pods that are about to leave it. Only pods that are
// pending already may count on that room: a pod that is moved by choice must find its room free.
func (s *site) onceTerminated(node cluster.Node) cluster.Node {
	if len(s.terminating) > 0 {
		node.Pods = slices.DeleteFunc(slices.Clone(node.Pods), func(pod *corev1.Pod) bool { return slices.Contains(s.terminating, pod) })
		node.Requested = nil
	}
	return node
}

// countOnTerminated lets the question's pods have the room of the pods that are about to leave.
func (q *question) countOnTerminated() {
	for i, node := range q.Cluster.Nodes {
		q.Cluster.Nodes[i] = q.sites[node.Node.Name].onceTerminated(node)
	}
}
