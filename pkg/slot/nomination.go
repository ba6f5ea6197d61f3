package slot

import (
	"slices"
	"sync"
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

// Nominations has the nominations of every scheduler, those of DaemonSets' pods included. It moves a pending pod
// between stateNeedsNode and stateNominated as the pod's nomination becomes active or ceases to be.
//
// It is safe for concurrent use. Its exported methods take mu, and PendingPods calls the others with mu held.
type Nominations struct {
	policy        *Policy
	scheduler     Scheduler
	demandChanged demandSignal

	// mu is PendingPods.mu. It guards the fields below.
	mu      *sync.Mutex
	pending *podIndex
	byPod   map[types.UID]*nomination
	// released is set when a nomination ceases to hold room, until takeReleased.
	released bool
}

func newNominations(mu *sync.Mutex, pending *podIndex, policy *Policy, scheduler Scheduler, demandChanged demandSignal) *Nominations {
	return &Nominations{
		policy:        policy,
		scheduler:     scheduler,
		demandChanged: demandChanged,
		mu:            mu,
		pending:       pending,
		byPod:         map[types.UID]*nomination{},
	}
}

// ByNode returns, by node name, the pods that have an active nomination and are not being bound yet.
func (all *Nominations) ByNode() map[string][]*corev1.Pod {
	all.mu.Lock()
	defer all.mu.Unlock()
	var nominated map[string][]*corev1.Pod
	for n := range all.active {
		if p := all.pending.byUID[n.pod.UID]; p != nil && p.state == stateAssumed {
			continue
		}
		if nominated == nil {
			nominated = map[string][]*corev1.Pod{}
		}
		nominated[n.node] = append(nominated[n.node], n.pod)
	}
	return nominated
}

// Stands reports whether the pod has an active nomination, which holds room for it.
func (all *Nominations) Stands(pod *corev1.Pod) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.isActive(pod.UID)
}

// Preempting reports whether one of our pods has made room on the node by preemption, and is not bound yet.
func (all *Nominations) Preempting(node string) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	for n := range all.active {
		p := all.pending.byUID[n.pod.UID]
		if n.node != node || p == nil {
			continue
		}
		// The scheduler also nominates an assumed pod whose binding takes time, without any preemption.
		if n.preemptedByUs || p.state != stateAssumed && all.scheduler.Serves(n.pod.Spec.SchedulerName) {
			return true
		}
	}
	return false
}

// Review decides again which nominations are active. PendingPods.Run does so all the time. Without Run,
// call it once the nodes are known, because pods may have been observed before their nodes.
func (all *Nominations) Review() {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.review(time.Now())
}

// observe reads the nomination of a pod that has no node.
func (all *Nominations) observe(pod *corev1.Pod) {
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
func (all *Nominations) add(pod *corev1.Pod, node string) *nomination {
	all.end(pod.UID)
	now := time.Now()
	n := &nomination{pod: pod, node: node, madeAt: now, renewedAt: now}
	all.byPod[pod.UID] = n
	all.refresh(n, now)
	return n
}

func (all *Nominations) end(uid types.UID) {
	if n := all.byPod[uid]; n != nil {
		all.setActive(n, false)
		delete(all.byPod, uid)
	}
}

// review refreshes every nomination, and returns the pods of those that have ceased to be active.
func (all *Nominations) review(now time.Time) (ended []*corev1.Pod) {
	for _, n := range all.byPod {
		wasActive := n.active
		all.refresh(n, now)
		if wasActive && !n.active {
			ended = append(ended, n.pod)
		}
	}
	return ended
}

func (all *Nominations) refresh(n *nomination, now time.Time) {
	node, exists := all.scheduler.Node(n.node)
	if slices.ContainsFunc(node.Pods, func(pod *corev1.Pod) bool { return workload.Ending(pod, now) && n.isVictim(pod) }) {
		n.renewedAt = now
	}
	expired := now.Sub(n.renewedAt) >= max(all.policy.Wait, minNominationTime)
	all.setActive(n, exists && !cluster.KeptOffForRemoval(n.pod, node.Node) && !expired)
}

func (all *Nominations) setActive(n *nomination, active bool) {
	if n.active == active {
		return
	}
	n.active = active
	if p := all.pending.byUID[n.pod.UID]; p != nil && (p.state == stateNeedsNode || p.state == stateNominated) {
		p.state = all.stateBetweenAttempts(n.pod.UID)
	}
	if !active {
		all.released = true
	}
	all.demandChanged.send()
}

// takeReleased reports whether a nomination has ceased to hold room since the last call.
func (all *Nominations) takeReleased() (released bool) {
	released, all.released = all.released, false
	return released
}

// stateBetweenAttempts is the state of a pod that is neither preempting nor being bound.
func (all *Nominations) stateBetweenAttempts(uid types.UID) podState {
	if all.isActive(uid) {
		return stateNominated
	}
	return stateNeedsNode
}

func (all *Nominations) isActive(uid types.UID) bool {
	n := all.byPod[uid]
	return n != nil && n.active
}

// active iterates over the active nominations.
func (all *Nominations) active(yield func(*nomination) bool) {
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
