package slot

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
)

// Victims is which pods of a lower priority a pod may preempt.
type Victims int

// The zero value is that of a pod whose nomination was made by an earlier leader, which keeps its right.
const (
	AnyVictims Victims = iota
	// Placeholders are the pods of negative priority. They exist to be preempted, so nobody waits for a node beside them.
	Placeholders
	NoVictims
)

// systemCritical is the priority of system-cluster-critical. Only system-node-critical is higher.
const systemCritical = 2_000_000_000

// Critical reports whether the pod has one of the two system priority classes. Such a pod never waits for a purchase.
func Critical(pod *corev1.Pod) bool { return corehelpers.PodPriority(pod) >= systemCritical }

func isPlaceholder(pod *corev1.Pod) bool { return corehelpers.PodPriority(pod) < 0 }

// AskToPreempt says whom a pod that fits no node may preempt. If that is not any pod, it is woken when it may.
func (l *PendingPods) AskToPreempt(pod *corev1.Pod) Victims {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := l.find(pod)
	switch {
	case p == nil:
		return AnyVictims
	case l.mayPreemptAny(p, time.Now()):
		// Nothing is bought for the pod until Rejected says that it found no victims.
		p.victims, p.preempting = AnyVictims, true
	case p.nominated:
		// The stock plugin keeps a nomination only while it finds the pod's victims terminating.
	case len(l.placeholders) > 0:
		p.victims = Placeholders
	default:
		p.victims = NoVictims
	}
	p.told.deniedPreemption = p.victims != AnyVictims
	return p.victims
}

// mayPreemptAny reports whether the pod is done waiting for a node to be bought.
func (l *PendingPods) mayPreemptAny(p *pendingPod, now time.Time) bool {
	slots := l.board.Load()
	switch {
	case slots == nil || Critical(p.pod):
		return true
	// A pod that is kept to one side of its spot share may well fit on the other.
	case l.groups[p.key].planning || l.awaitsNode(p, now) || p.told.sided:
		return false
	default:
		return now.Sub(p.arrived) >= l.PreemptionWait || !p.covered && slots.OfGroup(p.key).Unschedulable != ""
	}
}
