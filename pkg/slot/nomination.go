package slot

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/utils/ptr"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// minNominationTime is what a scheduler may need to try a pod again, whatever Policy.Wait says.
const minNominationTime = 15 * time.Second

// nomination is a pod's status.nominatedNodeName: a scheduler means to bind the pod to that node, usually
// once the victims of its preemption have ended there. See ObserveVolumeClaim for the other source of nominations.
//
// An active nomination holds room, and nothing is bought for its pod. A nomination cannot stay active for
// as long as the pod shows it, since a scheduler need never remove one that has come to nothing. It is active
// while the node exists and is not being removed, for Policy.Wait after it was made or its last victim ended.
type nomination struct {
	pod    *corev1.Pod
	node   string
	active bool
	madeAt time.Time
	// renewedAt is when a victim was last seen terminating, or else madeAt.
	renewedAt time.Time
	// preemptedByUs is set if this process has preempted for it.
	preemptedByUs bool
}

// nominations has the nominations of every scheduler, those of DaemonSets' pods included. It has no lock of its own.
type nominations struct {
	policy    *Policy
	scheduler Scheduler
	// onChange is called after a pod's nomination has become active or ceased to be.
	onChange func(pod types.UID, active bool)
	byPod    map[types.UID]*nomination
}

// observe reads the nomination of a pod that has no node.
func (all *nominations) observe(pod *corev1.Pod) {
	n, node := all.byPod[pod.UID], pod.Status.NominatedNodeName
	switch {
	case pod.DeletionTimestamp != nil:
		all.end(pod.UID)
	case n != nil && (n.pod.Status.NominatedNodeName == node || n.node == node):
		// Our own scheduler reports a nomination before the pod shows it, so only a change in the status counts.
		n.pod = pod
	case node == "":
		all.end(pod.UID)
	default:
		all.add(pod, node)
	}
}

// add replaces the pod's nomination.
func (all *nominations) add(pod *corev1.Pod, node string) *nomination {
	all.end(pod.UID)
	now := time.Now()
	n := &nomination{pod: pod, node: node, madeAt: now, renewedAt: now}
	all.byPod[pod.UID] = n
	all.refresh(n, now)
	return n
}

func (all *nominations) end(uid types.UID) {
	if n := all.byPod[uid]; n != nil {
		all.setActive(n, false)
		delete(all.byPod, uid)
	}
}

// review refreshes every nomination, and returns the pods of those that have ceased to be active.
func (all *nominations) review(now time.Time) (ended []*corev1.Pod) {
	for _, n := range all.byPod {
		wasActive := n.active
		all.refresh(n, now)
		if wasActive && !n.active {
			ended = append(ended, n.pod)
		}
	}
	return ended
}

func (all *nominations) refresh(n *nomination, now time.Time) {
	node, exists := all.scheduler.Node(n.node)
	if slices.ContainsFunc(node.Pods, func(pod *corev1.Pod) bool { return workload.Ending(pod, now) && n.isVictim(pod) }) {
		n.renewedAt = now
	}
	expired := now.Sub(n.renewedAt) >= max(all.policy.Wait, minNominationTime)
	all.setActive(n, exists && !cluster.KeptOffForRemoval(n.pod, node.Node) && !expired)
}

func (all *nominations) setActive(n *nomination, active bool) {
	if n.active != active {
		n.active = active
		all.onChange(n.pod.UID, active)
	}
}

func (all *nominations) isActive(uid types.UID) bool {
	n := all.byPod[uid]
	return n != nil && n.active
}

// active iterates over the active nominations.
func (all *nominations) active(yield func(*nomination) bool) {
	for _, n := range all.byPod {
		if n.active && !yield(n) {
			return
		}
	}
}

// isVictim tells a terminating pod that makes room for the nominated one from a pod that merely ends on
// the same node. Not every scheduler marks its victims, but each deletes them when it nominates.
func (n *nomination) isVictim(pod *corev1.Pod) bool {
	deletedAt := pod.DeletionTimestamp.Add(-time.Duration(ptr.Deref(pod.DeletionGracePeriodSeconds, 0)) * time.Second)
	return corehelpers.PodPriority(pod) < corehelpers.PodPriority(n.pod) && (deletedAt.Sub(n.madeAt) < minNominationTime || workload.Preempted(pod))
}
