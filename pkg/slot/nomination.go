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

// nomination is a scheduler's word that a pod will go to a node, mostly once the victims of its
// preemption have ended there. Any scheduler's counts, and a DaemonSet's pod's too.
//
// A nomination that stands holds room, and nothing is bought for its pod. It stands while the node
// exists and is not being removed, and for Policy.Wait after it was made or its last victim has ended. Nothing need ever
// remove one that has been overtaken, such as that of a pod that may not preempt.
type nomination struct {
	pod  *corev1.Pod
	node string
	// activeAt is when it was made, which is madeAt, or a victim was last seen terminating.
	madeAt, activeAt time.Time
	stands           bool
	// ours is set if this process has preempted for it.
	ours bool
}

// observeNomination is given a pod that has no node.
func (l *PendingPods) observeNomination(pod *corev1.Pod) {
	n, node := l.nominations[pod.UID], pod.Status.NominatedNodeName
	switch {
	case pod.DeletionTimestamp != nil:
		l.endNomination(pod.UID)
	case n != nil && (n.pod.Status.NominatedNodeName == node || n.node == node):
		// Our own scheduler reports a nomination before the pod shows it.
		n.pod = pod
	case node == "":
		l.endNomination(pod.UID)
	default:
		l.nominate(pod, node)
	}
}

func (l *PendingPods) nominate(pod *corev1.Pod, node string) *nomination {
	l.endNomination(pod.UID)
	n := &nomination{pod: pod, node: node, madeAt: time.Now(), activeAt: time.Now()}
	l.nominations[pod.UID] = n
	l.judgeNomination(n, n.activeAt)
	return n
}

func (l *PendingPods) endNomination(uid types.UID) {
	if n := l.nominations[uid]; n != nil {
		l.setStands(n, false)
		delete(l.nominations, uid)
	}
}

func (l *PendingPods) judgeNomination(n *nomination, now time.Time) {
	node, exists := l.scheduler.Node(n.node)
	if slices.ContainsFunc(node.Pods, func(pod *corev1.Pod) bool { return workload.Ending(pod, now) && n.isVictim(pod) }) {
		n.activeAt = now
	}
	l.setStands(n, exists && !cluster.KeptOffForRemoval(n.pod, node.Node) && now.Sub(n.activeAt) < max(l.Wait, minNominationTime))
}

// isVictim tells a terminating pod that makes room for the nominated one from a pod that merely ends on
// the same node. Not every scheduler marks its victims, but each deletes them when it nominates.
func (n *nomination) isVictim(pod *corev1.Pod) bool {
	deletedAt := pod.DeletionTimestamp.Add(-time.Duration(ptr.Deref(pod.DeletionGracePeriodSeconds, 0)) * time.Second)
	return corehelpers.PodPriority(pod) < corehelpers.PodPriority(n.pod) && (deletedAt.Sub(n.madeAt) < minNominationTime || workload.Preempted(pod))
}

// minNominationTime is what a scheduler may need to try a pod again, whatever Policy.Wait says.
const minNominationTime = 15 * time.Second

func (l *PendingPods) setStands(n *nomination, stands bool) {
	if n.stands == stands {
		return
	}
	n.stands, l.loosened = stands, l.loosened || !stands
	if p := l.pending[n.pod.UID]; p != nil {
		p.nominated = stands
	}
	l.signal()
}

// reviewNominations returns the pods whose nomination has just ceased to stand.
func (l *PendingPods) reviewNominations(now time.Time) (woken []*corev1.Pod) {
	for _, n := range l.nominations {
		stood := n.stands
		if l.judgeNomination(n, now); stood && !n.stands {
			woken = append(woken, n.pod)
		}
	}
	return woken
}

// ReviewNominations is for a ledger that does not run, and may have been told of pods before their nodes.
func (l *PendingPods) ReviewNominations() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reviewNominations(time.Now())
}

// Nominated returns, by node name, the pods whose nomination stands and that are not being bound yet.
func (l *PendingPods) Nominated() map[string][]*corev1.Pod {
	l.mu.Lock()
	defer l.mu.Unlock()
	var nominated map[string][]*corev1.Pod
	for uid, n := range l.nominations {
		if p := l.pending[uid]; n.stands && (p == nil || !p.assumed) {
			if nominated == nil {
				nominated = map[string][]*corev1.Pod{}
			}
			nominated[n.node] = append(nominated[n.node], n.pod)
		}
	}
	return nominated
}

// NominationStands reports whether the pod has a nomination that holds room.
func (l *PendingPods) NominationStands(pod *corev1.Pod) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := l.nominations[pod.UID]
	return n != nil && n.stands
}

// Preempting reports whether one of our pods has made room on the node by preemption, and is not bound yet.
func (l *PendingPods) Preempting(node string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for uid, n := range l.nominations {
		// The scheduler also nominates a pod whose binding takes time, without any preemption.
		if p := l.pending[uid]; n.node == node && n.stands && p != nil && (n.ours || !p.assumed && l.Serves(n.pod.Spec.SchedulerName)) {
			return true
		}
	}
	return false
}
