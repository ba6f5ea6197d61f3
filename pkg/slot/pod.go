package slot

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
)

// pendingGroup is the pending pods of one group.
type pendingGroup struct {
	// pods are in the order of byAge.
	pods     []*pendingPod
	priority int32
	// covered counts the pods that the group's open places have been given to.
	covered int
	// short is set while some pod that wants a node has no place.
	short bool
	// awaiting is set if, at the last review, its oldest pod awaited a node.
	awaiting bool
	// queued is set while maxSearching older groups look for other room, so that all pods of this one are parked.
	queued bool
	// planning is set while the planner has the group's pods.
	planning bool
	nudged   time.Time
	// rejected is when one of its pods last failed an attempt, and unfit when that was for want of a node.
	rejected, unfit time.Time
}

type pendingPod struct {
	pod *corev1.Pod
	key nodeless.Key
	// arrival orders the pods that were created in the same second.
	arrival uint64
	arrived time.Time
	// failed is when a scheduler first found no node for it.
	failed time.Time
	// covered is set while an open place is counted as this pod's, which was first so at firstCovered.
	covered      bool
	firstCovered time.Time
	assumed      bool
	// unassumed is the node that the pod was last taken back from, until Rejected says why.
	unassumed string
	// nominated is set while the pod has a nomination that stands.
	nominated bool
	// victims is whom the pod was last allowed to preempt, and preempting is set while it tries any.
	victims         Victims
	preempting      bool
	triedPreemption bool
	// givingWaySince is set while each attempt leaves room to another scheduler.
	givingWaySince time.Time
	told           told
}

// told records what a pod was last told, so that it is woken when that changes.
type told struct {
	parked, awaitsNode, deniedPreemption, turnedAway, gaveWay, sided bool
}

// wantsNode is false for a pod that has found room, or is making some.
func (p *pendingPod) wantsNode() bool { return !p.assumed && !p.preempting && !p.nominated }

func byAge(a, b *pendingPod) int {
	return cmp.Or(a.pod.CreationTimestamp.Compare(b.pod.CreationTimestamp.Time), cmp.Compare(a.arrival, b.arrival))
}

func (g *pendingGroup) insert(p *pendingPod) {
	at, _ := slices.BinarySearchFunc(g.pods, p, byAge)
	g.pods = slices.Insert(g.pods, at, p)
}

func (g *pendingGroup) delete(p *pendingPod) {
	at := slices.Index(g.pods, p)
	g.pods = slices.Delete(g.pods, at, at+1)
}

// oldest returns the oldest pod that wants a node, or nil.
func (g *pendingGroup) oldest() *pendingPod {
	if i := slices.IndexFunc(g.pods, (*pendingPod).wantsNode); i >= 0 {
		return g.pods[i]
	}
	return nil
}

// isOldest is p == g.oldest() for a pod that wants a node. It looks back from the pod, since in a burst
// the list begins with thousands of pods that are being bound.
func (g *pendingGroup) isOldest(p *pendingPod) bool {
	at, _ := slices.BinarySearchFunc(g.pods, p, byAge)
	for _, older := range slices.Backward(g.pods[:at]) {
		if older.wantsNode() {
			return false
		}
	}
	return true
}

// cover gives the open places to the oldest pods, and reports whether a pod that had none got one.
func (g *pendingGroup) cover(open int, now time.Time) (gained bool) {
	g.covered, g.short = 0, false
	for _, p := range g.pods {
		if !p.wantsNode() || g.covered == open {
			p.covered, g.short = false, g.short || p.wantsNode()
			continue
		}
		gained = gained || !p.covered
		g.givePlace(p, now)
	}
	return gained
}

func (g *pendingGroup) givePlace(p *pendingPod, now time.Time) {
	g.covered++
	p.covered, p.firstCovered = true, cmp.Or(p.firstCovered, now)
}
