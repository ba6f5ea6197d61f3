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
	key      nodeless.Key
	priority int32
	// pods are in the order of byAge.
	pods []*pendingPod
	// podsWithSlot counts the pods that have been assigned a slot.
	podsWithSlot int
	// planning is set from BeginPlanning to EndPlanning.
	planning bool
	// rejectedAt is when one of the pods last failed an attempt, and unfitAt when that was for want of a node.
	rejectedAt, unfitAt time.Time

	// The rest is as of the last review.

	// shortOfSlots is set if some pod that needs a node has no slot.
	shortOfSlots bool
	// oldestAwaitsNode is set if the oldest pod that needs a node waits for the one planned for it.
	oldestAwaitsNode bool
	// throttled is set if maxSearchingGroups other groups come first, so that even the oldest pod is parked.
	throttled bool
	// wokenForSlotsAt is when pods were last woken to take slots on ready nodes.
	wokenForSlotsAt time.Time
}

func byAge(a, b *pendingPod) int {
	return cmp.Or(a.pod.CreationTimestamp.Compare(b.pod.CreationTimestamp.Time), cmp.Compare(a.sequence, b.sequence))
}

func (g *pendingGroup) insert(p *pendingPod) {
	at, _ := slices.BinarySearchFunc(g.pods, p, byAge)
	g.pods, p.group = slices.Insert(g.pods, at, p), g
}

func (g *pendingGroup) delete(p *pendingPod) {
	at := slices.Index(g.pods, p)
	g.pods = slices.Delete(g.pods, at, at+1)
}

// oldest returns the oldest pod that needs a node, or nil.
func (g *pendingGroup) oldest() *pendingPod {
	if i := slices.IndexFunc(g.pods, (*pendingPod).needsNode); i >= 0 {
		return g.pods[i]
	}
	return nil
}

// isOldest is p == g.oldest() for a pod that needs a node. It searches backwards from the pod, since in
// a burst the list begins with thousands of pods that are being bound.
func (g *pendingGroup) isOldest(p *pendingPod) bool {
	at, _ := slices.BinarySearchFunc(g.pods, p, byAge)
	for _, older := range slices.Backward(g.pods[:at]) {
		if older.needsNode() {
			return false
		}
	}
	return true
}

// assignSlots shares out slots for so many pods afresh, to the oldest that need a node. It reports
// whether a pod that had none got one.
func (g *pendingGroup) assignSlots(open int, now time.Time) (gained bool) {
	g.podsWithSlot, g.shortOfSlots = 0, false
	for _, p := range g.pods {
		switch {
		case !p.needsNode():
			p.hasSlot = false
		case g.podsWithSlot == open:
			p.hasSlot, g.shortOfSlots = false, true
		default:
			gained = gained || !p.hasSlot
			g.assignSlot(p, now)
		}
	}
	return gained
}

func (g *pendingGroup) assignSlot(p *pendingPod, now time.Time) {
	g.podsWithSlot++
	p.hasSlot, p.firstSlotAt = true, cmp.Or(p.firstSlotAt, now)
}

// needingNode returns the pods that need a node, those without a slot first.
func (g *pendingGroup) needingNode() []*corev1.Pod {
	var withoutSlot, withSlot []*corev1.Pod
	for _, p := range g.pods {
		switch {
		case !p.needsNode():
		case p.hasSlot:
			withSlot = append(withSlot, p.pod)
		default:
			withoutSlot = append(withoutSlot, p.pod)
		}
	}
	return append(withoutSlot, withSlot...)
}
