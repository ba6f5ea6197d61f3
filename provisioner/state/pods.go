package state

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

// DisplacedPod is a pod on a leaving node that needs room elsewhere.
type DisplacedPod struct {
	// Pod has the size that its successor will have, and Group is the successor's.
	Pod   *corev1.Pod
	Group nodeless.Key
}

func displace(pending *slot.PendingPods, view *workload.View, pod *corev1.Pod) DisplacedPod {
	if resized := view.AtSuccessorSize(pod); resized != pod {
		return DisplacedPod{resized, pending.KeyOfEdited(resized)}
	}
	return DisplacedPod{pod, pending.SuccessorKey(pod)}
}

// findDisplaced decides which pods of the leaving nodes need room elsewhere, and which stay for now.
func findDisplaced(nodes []*Node, view *workload.View) {
	for _, n := range nodes {
		switch n.Phase {
		case Draining:
			n.splitPods(view, view.NeedsRoom(n.Pods, provisioner.DrainOf(n.Claim, view.Now)))
		case Moving:
			n.splitPods(view, n.Move.includes)
		case Marked:
			n.splitPods(view, workload.Movable)
		}
	}
}

// AssumeLeaving treats the node as leaving, in this listing only. The pods that pass the test are displaced.
func (n *Node) AssumeLeaving(view *workload.View, needsRoom func(*corev1.Pod) bool) {
	if !n.Phase.Leaving() {
		n.Phase = Marked
	}
	n.splitPods(view, needsRoom)
}

func (n *Node) splitPods(view *workload.View, needsRoom func(*corev1.Pod) bool) {
	n.Displaced, n.staying = nil, nil
	for _, pod := range n.Pods {
		switch {
		case !workload.Movable(pod):
		case needsRoom(pod):
			n.Displaced = append(n.Displaced, displace(n.cluster.PendingPods, view, pod))
		case pod.DeletionTimestamp == nil:
			n.staying = append(n.staying, pod)
		}
	}
}

// Key returns the group whose slots the pod takes.
func (c *Cluster) Key(pod *corev1.Pod) nodeless.Key {
	if buffer, spare := headroom.Of(pod); spare {
		return headroom.Key(buffer)
	}
	return c.PendingPods.Key(pod)
}

// Schedules implements provisioner.Room.
func (c *Cluster) Schedules(pod *corev1.Pod) bool {
	return headroom.IsSpare(pod) || c.PendingPods.Serves(pod.Spec.SchedulerName)
}

// Requested implements provisioner.Room.
func (c *Cluster) Requested(nodeName string) cluster.Resources {
	node, _ := c.scheduler.Node(nodeName) // An unknown one has no requests.
	return node.Requested
}

// ForFilters returns a pod as the filters of its scheduler would see it before it has a node.
func (c *Cluster) ForFilters(pod *corev1.Pod) *corev1.Pod {
	if pod = cluster.Recreated(pod); c.PendingPods.Serves(pod.Spec.SchedulerName) {
		return slot.ToleratingOurTaints(pod)
	}
	if !cluster.GangOf(pod).IsZero() {
		// The taint that keeps a gang's room is lifted for its pods.
		return slot.ToleratingReservation(pod)
	}
	return pod
}

// Pending returns the pods that nodes may be bought for and that have neither a node nor a nomination.
// Some of them may have a slot. It leaves out the members of a gang that has yet to start.
func (c *Cluster) Pending() (pods []*corev1.Pod) {
	demand := c.PendingPods.Demand()
	for _, key := range slices.Sorted(maps.Keys(demand)) {
		if !demand[key].OfGang {
			pods = append(pods, c.PendingPods.Wanting(key)...)
		}
	}
	return pods
}

// Successors says what the pods will be that replace bound pods once those are evicted.
type Successors struct {
	cluster *Cluster
	view    *workload.View
}

// Successors returns answers that go by one view of the workloads.
func (c *Cluster) Successors(view *workload.View) Successors { return Successors{c, view} }

// Key returns the group whose slots the pod's successor takes.
func (s Successors) Key(pod *corev1.Pod) nodeless.Key {
	if headroom.IsSpare(pod) {
		return s.cluster.Key(pod)
	}
	return displace(s.cluster.PendingPods, s.view, pod).Group
}

// AsJudged returns the pod's successor as the filters of its scheduler would see it.
func (s Successors) AsJudged(pod *corev1.Pod) *corev1.Pod {
	return s.cluster.ForFilters(s.view.AtSuccessorSize(pod))
}

// Schedules reports whether this scheduler binds the pod's successor, so that it keeps to its slot.
func (s Successors) Schedules(pod *corev1.Pod) bool { return s.cluster.Schedules(pod) }
