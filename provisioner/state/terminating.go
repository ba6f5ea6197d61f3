package state

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

// defaultBootTime is how long a node is taken to need to start while no claim shows how long it takes.
const defaultBootTime = time.Minute

// BootTime is the median time from creation to initialisation of the claims that were initialised last. It leaves out
// those that had stalled, since an outage says nothing of the next node.
func BootTime(claims []*karpv1.NodeClaim) time.Duration {
	const sample = 5
	claims = slices.DeleteFunc(claims, func(claim *karpv1.NodeClaim) bool {
		return !provisioner.Initialized(claim) || initializedAt(claim).Sub(claim.CreationTimestamp.Time) > StallTimeout
	})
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
	return workload.Ending(pod, now) && !pod.DeletionTimestamp.After(deadline) && !workload.PerNode(pod)
}

// findTerminating finds the pods that will have left their node before a new one could take pods.
func (l Locked) findTerminating(nodes []*Node, now time.Time) {
	for _, n := range nodes {
		if n.Phase.Leaving() {
			continue
		}
		for _, pod := range n.Pods {
			if pod.DeletionTimestamp == nil {
				continue
			}
			if l.c.lastBootTime == 0 {
				l.c.lastBootTime = BootTime(l.c.env.Cache.Claims())
			}
			if goneBy(pod, now, now.Add(l.c.lastBootTime)) {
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
