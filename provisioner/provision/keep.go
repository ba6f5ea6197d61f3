package provision

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

const (
	// idleTime is how long a ready node may await pending pods before its slots are judged again.
	idleTime = 5 * time.Second
	// storeLag lets a node's slots close in one write. A late one is harmless: a filled slot holds nothing.
	storeLag = time.Second
	// More pending pods than burstSize are a burst, not counting those that nothing can be bought for.
	burstSize = 500
	// In a burst, pods that only await their turn in our queue have their slots held so many times as long.
	burstPatience = 5
)

// keep is one pass of the keeper. It reports whether nothing is wanted, held or on its way in or out.
func (p *Provisioner) keep(ctx context.Context) (idle bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	placedElsewhere := p.ledger.TakePlacedElsewhere()
	// In this order, a pod that takes its slot in between counts as a surplus and not as a shortage.
	sites := p.surveyBusy(now)
	for _, s := range sites {
		p.closeSlots(s)
	}
	all := p.weigh(sites, p.ledger.Demand())
	p.releasePlacedElsewhere(all, placedElsewhere)
	p.releaseSurpluses(all, all.surplusGraceNow(), now)

	board := &slot.Slots{Nodes: map[string]*slot.NodeSlots{}, Groups: make(map[nodeless.Key]*slot.GroupSlots, len(all)), DueForReplacement: map[string]bool{}, Reserves: p.Reservation > 0}
	for _, s := range sites {
		if len(s.slots) > 0 && !s.stalled {
			p.watchOver(ctx, s, all, now)
		}
		if s.settling {
			s.noteOccupancy()
		}
		if hold := p.holdOf(s, now, len(all) > 0); hold != nil && s.claim != nil {
			board.Nodes[s.claim.Status.ProviderID] = hold
		} else if hold != nil {
			board.Nodes[s.node.Name] = hold
		}
		if s.node != nil && (s.doomed(now) || s.leaving) {
			board.DueForReplacement[s.node.Name] = true
		}
		if s.reserved() && p.reservationIsOver(s, now) && !p.ledger.Preempting(s.node.Name) {
			p.lifting.AddAfter(s.node.Name, liftLag)
		}
		if p.spare.isUnwanted() {
			s.setSeats(nil)
		}
		if s.dirty {
			p.storing.AddAfter(string(s.holder), storeLag)
		}
		if p.isUnneeded(s, now) {
			p.someUnneeded.Store(true)
			signal(p.wakeBuyer)
		}
		if s.suspect {
			signal(p.wakeBuyer)
		}
	}
	due := p.gather(all, now)
	p.postProspects(board, all, now)
	p.inBurst.Store(all.hopefuls(board) > burstSize)
	for _, s := range sites {
		if s.moving {
			s.stranded = strandedPod(s, all)
		}
		if s.draining && !s.drainPlanned {
			s.drainPlanned = !slices.ContainsFunc(s.leavers, func(l leaver) bool { return due[l.key] })
		}
	}
	p.ledger.Publish(board)
	return len(all)+len(board.Nodes) == 0 && !slices.ContainsFunc(sites, func(s *site) bool { return !s.ready || s.leaving || s.dirty || s.reserved() })
}

// InBurst reports whether so many pods are on their way to nodes that other work had better wait.
func (p *Provisioner) InBurst() bool { return p.inBurst.Load() }

func (p *Provisioner) postProspects(board *slot.Slots, all balances, now time.Time) {
	for key, b := range all {
		if b.stalledTwice > 0 && b.pending.Pod != nil && b.available() == 0 && b.unserved() == 0 {
			p.tellOfStall(key)
		}
		if len(b.seats) == 0 && b.unserved() == 0 {
			continue
		}
		board.Groups[key] = b.prospect()
		if v := p.verdicts[key]; v != nil && p.stands(v, now) && !v.isDeferral() {
			board.Groups[key].Unschedulable = v.reason
		}
	}
}

func (p *Provisioner) tellOfStall(key nodeless.Key) {
	for _, pod := range p.ledger.Wanting(key) {
		p.env.Events.Warning(pod, "FailedScheduling", "No node can be bought for the pod: two were, and neither initialised. "+
			"Mend the cause that their NodeClaims give. They are given up after an hour; to try again sooner, delete them or edit the pool's template or its node class")
	}
}

// strandedPod goes by a group's totals, since the successors of one move may take another's slots.
func strandedPod(s *site, all balances) *corev1.Pod {
	for _, l := range s.leavers {
		if b := all[l.key]; b.open < b.promised+len(b.draining) {
			return l.pod
		}
	}
	return nil
}

// closeSlots ends the slots that are filled, or whose node is leaving.
func (p *Provisioner) closeSlots(s *site) {
	for _, pl := range s.slots {
		if s.leaving {
			s.shrink(pl, s.open(pl), broken)
			s.close(pl)
		} else if s.open(pl) == 0 && !p.isBinding(s, pl.Group) {
			if s.settling && s.present.Groups[pl.Group] > 0 {
				delete(p.misfits, pl.Group)
			}
			s.close(pl)
		}
	}
}

func (p *Provisioner) isBinding(s *site, key nodeless.Key) bool {
	return slices.ContainsFunc(s.pods, func(pod *corev1.Pod) bool { return p.ledger.Key(pod) == key && p.ledger.Binding(pod) })
}

// holdOf returns what the scheduler is to keep from pods on a site, or nil.
func (p *Provisioner) holdOf(s *site, now time.Time, podsWait bool) *slot.NodeSlots {
	if !s.launched() || s.leaving || s.stalled || len(s.slots) == 0 && !s.settling {
		return nil
	}
	// The bound lets a pod onto a node that cannot initialise without it, such as a network's operator.
	hold := &slot.NodeSlots{
		Node:     p.expect(s).node,
		Starting: !s.ready && (s.node == nil || now.Sub(s.node.CreationTimestamp.Time) < p.ledger.Wait),
		Daemons:  p.missingDaemons(s),
	}
	if s.settling {
		_, hold.AwaitsVolumeLimits = p.volumeLimits(s)
		if podsWait && s.purchase != nil && s.ready && !s.occupancy.fell {
			// The claim gives the time in whole seconds.
			hold.AsPlannedSince = now.Add(time.Second - s.sinceReady)
		}
	}
	for _, pl := range s.slots {
		if pl.pod != nil {
			lapsed := pl.Move && s.ready && min(now.Sub(pl.Since), s.sinceReady) >= p.ledger.Wait
			hold.Slots = append(hold.Slots, slot.OpenSlot{Slot: pl.Slot, Pod: pl.pod, Requests: pl.requests, Lapsed: lapsed})
		}
	}
	if !hold.Starting && !hold.AwaitsVolumeLimits && hold.AsPlannedSince.IsZero() && len(hold.Slots) == 0 && len(hold.Daemons) == 0 {
		return nil
	}
	return hold
}
