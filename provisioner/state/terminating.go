package state

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// defaultBootTime is how long a node is taken to need to start while no claim shows how long it takes.
const defaultBootTime = time.Minute

// bootTime is the median time from creation to initialisation of the claims that were initialised last.
func bootTime(nodes []*Node) time.Duration {
	const sample = 5
	var claims []*karpv1.NodeClaim
	for _, n := range nodes {
		if n.Claim != nil && condition.IsTrue(n.Claim, karpv1.ConditionInitialized) {
			claims = append(claims, n.Claim)
		}
	}
	if len(claims) == 0 {
		return defaultBootTime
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

// findTerminating finds the pods that will have left their node before a new one could take pods.
func findTerminating(nodes []*Node, now time.Time) {
	var deadline time.Time
	for _, n := range nodes {
		if n.Phase.Leaving() {
			continue
		}
		for _, pod := range n.Pods {
			if pod.DeletionTimestamp == nil {
				continue
			}
			if deadline.IsZero() {
				deadline = now.Add(bootTime(nodes))
			}
			if goneBy(pod, now, deadline) {
				n.Terminating = append(n.Terminating, pod)
			}
		}
	}
}

// WithoutTerminating takes the node's terminating pods out of a snapshot of it. Only pods that are
// pending already may count on that room: a pod that is moved by choice must find its room free.
func (n *Node) WithoutTerminating(snapshot cluster.Node) cluster.Node {
	if len(n.Terminating) > 0 {
		snapshot.Pods = slices.DeleteFunc(slices.Clone(snapshot.Pods), func(pod *corev1.Pod) bool { return slices.Contains(n.Terminating, pod) })
		snapshot.Requested = nil
	}
	return snapshot
}
