package provision

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// Outlook is how a round would begin now.
type Outlook struct {
	// Input asks for room for the pods that have neither a node nor a slot.
	planner.Input
	// Held has each group's open slots.
	Held map[nodeless.Key][]Held
}

// Held is an open slot. Its claim or its node may be nil.
type Held struct {
	Claim *karpv1.NodeClaim
	Node  *corev1.Node
	// InstanceType and Offering are what the claim was planned as, if it says.
	InstanceType string
	Offering     offering.Offering
}

// Look is for a provisioner that is never run. It reads the slots afresh, as a new leader would,
// and lets Snapshot and Awaited answer. It writes nothing.
func (p *Provisioner) Look() Outlook {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-p.loaded:
	default:
		close(p.loaded)
	}
	clear(p.book)
	p.ledger.ReviewNominations()
	now := time.Now()
	sites := p.surveyAll(now)
	for _, s := range sites {
		p.closeSlots(s)
	}
	all := p.weigh(sites, p.ledger.Demand())
	q, held := p.newQuestion(sites), map[nodeless.Key][]Held{}
	q.countOnTerminated()
	q.Pools = p.pools(sites, now)
	for _, key := range slices.Sorted(maps.Keys(all)) {
		// No scheduler need have tried the pods: the planner finds room for those that fit.
		b, pending := all[key], p.ledger.Wanting(key)
		b.pending.Count = min(b.pending.Count, len(pending))
		// A third scheduler may not be running, or may hold its pods in a queue.
		if pod := b.pending.Pod; pod != nil && (p.ledger.Serves(pod.Spec.SchedulerName) || pod.Spec.SchedulerName == corev1.DefaultSchedulerName) {
			b.pending.Stuck = true
		}
		// The slots go to the oldest.
		slices.SortFunc(pending, func(a, b *corev1.Pod) int {
			return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
		})
		unserved := b.unserved()
		short := min(max(b.stuck()-b.available(), 0), unserved)
		p.ask(q, key, slices.Concat(pending[:short], b.draining[:unserved-short]))
		for _, seat := range b.seats {
			h := Held{Claim: seat.site.claim, Node: seat.site.node}
			if bought := seat.site.purchase; bought != nil {
				h.InstanceType, h.Offering = bought.InstanceType, offering.Offering{Zone: bought.Zone, CapacityType: bought.CapacityType, Price: bought.Price}
			}
			held[key] = append(held[key], h)
		}
	}
	return Outlook{Input: q.Input, Held: held}
}
