package provision

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

const (
	// gatherTime lets events that come together, such as a zone's failed launches, share a plan.
	gatherTime = 100 * time.Millisecond
	// A hopeless group is planned again when something has changed, but no sooner than after
	// leastRetry, and in any case after longestRetry.
	leastRetry   = time.Second
	longestRetry = time.Minute
	// staleSurplus is the age from which a surplus yields to pods that would otherwise be bought for.
	// Until then it may be awaiting an evicted pod's successor.
	staleSurplus = 500 * time.Millisecond
	// largeBatch fills many nodes, so the room left over on its last is a small part of its cost.
	largeBatch = 500
)

// batch is the pods that wait for the next round.
type batch struct {
	// opened is zero while there are none.
	opened, closes time.Time
	// notBefore is set once the batch has been put off.
	notBefore time.Time
}

// verdict is why nothing could be bought for a group. It spares later rounds the group.
type verdict struct {
	reason  string
	pods    int
	at      time.Time
	changes int64
	// pausedUntil, if set, is how long the verdict stands whatever changes.
	pausedUntil time.Time
	// told is the pods that have had an event with this reason since toldAt.
	told   map[types.UID]bool
	toldAt time.Time
}

// isDeferral reports whether the group only awaits its turn, which is no reason to preempt.
func (v *verdict) isDeferral() bool { return v.reason == reasonSlow }

// isDue reports whether a group needs planning.
func (p *Provisioner) isDue(key nodeless.Key, b *balance, now time.Time) bool {
	unserved, v := b.unserved(), p.verdicts[key]
	if unserved == 0 || v == nil {
		return unserved > 0
	}
	return unserved > v.pods && !now.Before(v.pausedUntil) || !p.stands(v, now)
}

// stands reports whether a verdict is fresh enough to act on. Pods preempt by it.
func (p *Provisioner) stands(v *verdict, now time.Time) bool {
	age := now.Sub(v.at)
	return now.Before(v.pausedUntil) || age < leastRetry || age < longestRetry && v.changes == p.changes.Load()
}

// gather opens the batch, or moves its close, for the groups that are due. It returns those.
func (p *Provisioner) gather(all balances, now time.Time) map[nodeless.Key]bool {
	for key, v := range p.verdicts {
		if b := all[key]; (b == nil || b.unserved() == 0) && now.Sub(v.at) >= longestRetry {
			delete(p.verdicts, key)
		}
	}
	due := map[nodeless.Key]bool{}
	var latest time.Time
	var urgent bool
	var pods, groups, duePods int
	priorities := sets.New[int32]()
	for key, b := range all {
		if unserved := b.unserved(); unserved > 0 {
			pods, groups = pods+unserved, groups+1
		}
		if !p.isDue(key, b, now) {
			continue
		}
		due[key], duePods = true, duePods+b.unserved()
		priorities.Insert(corehelpers.PodPriority(b.example()))
		urgent = urgent || len(b.draining) > 0 || slot.Critical(b.example())
		if b.pending.Latest.After(latest) {
			latest = b.pending.Latest
		}
	}
	nodelessPods.Set(float64(pods))
	nodelessGroups.Set(float64(groups))
	if len(due) == 0 {
		p.batch = batch{}
		return due
	}
	if p.batch.opened.IsZero() {
		p.batch.opened = now
	}
	length := min(gatherTime, p.BatchIdle)
	if !urgent {
		longest := p.BatchMax
		if duePods >= largeBatch || len(priorities) > 1 {
			// More pods would save little, or would keep more important ones waiting.
			longest = min(max(p.BatchMax/2, p.BatchIdle), p.BatchMax)
		}
		length = min(max(length, latest.Add(p.BatchIdle).Sub(p.batch.opened)), longest)
	}
	p.batch.closes = p.batch.opened.Add(max(length, p.batch.notBefore.Sub(p.batch.opened)))
	signal(p.wakeBuyer)
	return due
}

// putOff keeps the batch open, once, for room that is about to be released. The pods in the batch are
// often the reason: the victims of a pod that gave up its slot, or successors that admission has changed.
func (p *Provisioner) putOff() bool {
	if len(p.surplusSince) == 0 || !p.batch.notBefore.IsZero() || p.batch.opened.IsZero() {
		return false
	}
	p.batch.notBefore = slices.MaxFunc(slices.Collect(maps.Values(p.surplusSince)), time.Time.Compare).Add(staleSurplus)
	p.batch.closes = p.batch.notBefore
	signal(p.wakeBuyer)
	return true
}

func (p *Provisioner) batchCloses() (closes time.Time, open bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.batch.closes, !p.batch.opened.IsZero()
}
