package provision

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// watchOver notices when a site's slots may no longer be what they were planned as.
func (p *Provisioner) watchOver(ctx context.Context, s *site, all balances, now time.Time) {
	p.closeRefusedSlots(ctx, s, all, now)
	// Pods that are spread may have to wait for their classmates' nodes before they can come here.
	idle := s.ready && !p.awaitsRoom(s) && slices.ContainsFunc(s.slots, func(pl *place) bool {
		b := all[pl.Group]
		return s.open(pl) > 0 && b.inFlight == 0 && (b.pending.Count > 0 || p.ledger.Seeking(pl.Group))
	})
	if open := s.openPlaces(); !idle || open != s.idleOpen || s.idleSince.IsZero() {
		s.idleSince, s.idleOpen = now, open
	}
	idleFor := now.Sub(s.idleSince)
	// In a burst, pods that no scheduler is known to have tried may only be awaiting their turn.
	if idleFor >= burstPatience*p.patience() || idleFor >= p.patience() && (!p.InBurst() || slices.ContainsFunc(s.slots, func(pl *place) bool { return s.wasTried(pl, all) })) {
		p.expireSlots(ctx, s, all, now)
		return
	}

	var doubt string
	switch {
	case s.amended && s.launched():
		s.amended, doubt = false, "amended"
	case s.launched() && p.isOverfull(s, s.terminating):
		doubt = fmt.Sprint(p.expect(s).node.Status.Allocatable.Memory(), s.requested, s.openPlaces(), len(s.terminating))
	case s.ready && p.isShutToMoves(s):
		doubt = fmt.Sprint(s.node.Spec.Unschedulable, s.node.Spec.Taints, s.openPlaces())
	case idleFor >= idleTime && p.mayBeRefused(s, all):
		doubt = s.idleSince.String()
	}
	if doubt != "" && doubt != s.checked {
		s.suspect, s.checked = true, doubt
	}
}

// expireSlots ends the slots whose pending pods did not come. If those had their chance, the node has refused them.
func (p *Provisioner) expireSlots(ctx context.Context, s *site, all balances, now time.Time) {
	ended := false
	for _, pl := range s.slots {
		b := all[pl.Group]
		if b.pending.Count == 0 {
			continue
		}
		if all.showsRefusal(s, pl) && (b.pending.Unfit.After(s.idleSince) || !p.ledger.Serves(b.pending.Pod.Spec.SchedulerName)) {
			p.inferRefusal(s, pl, now)
		}
		klog.FromContext(ctx).Info("Slots expired: their pods did not come", "holder", s.holder, "group", pl.Group, "places", s.open(pl))
		s.shrink(pl, s.open(pl), expired)
		b.count()
		ended = true
	}
	if ended {
		s.idleSince = now
	}
}

// wasTried reports whether our scheduler has tried one of the slot's pods in vain since the site fell idle.
func (s *site) wasTried(pl *place, all balances) bool {
	pending := all[pl.Group].pending
	return s.open(pl) > 0 && pending.Count > 0 && pending.Rejected.After(s.idleSince)
}

// mayBeRefused is false while an idle site's pods only await their turn in our queue. Judging their
// slots again would find nothing, and take the processor from the scheduler.
func (p *Provisioner) mayBeRefused(s *site, all balances) bool {
	return slices.ContainsFunc(s.slots, func(pl *place) bool {
		pending := all[pl.Group].pending
		return s.wasTried(pl, all) || s.open(pl) > 0 && pending.Count > 0 && !p.ledger.Serves(pending.Pod.Spec.SchedulerName)
	})
}

// isShutToMoves reports whether the node was cordoned or tainted against pods that are to move there.
// They are not pending yet, so nothing else would notice.
func (p *Provisioner) isShutToMoves(s *site) bool {
	node := p.expect(s).node
	return slices.ContainsFunc(s.slots, func(pl *place) bool {
		return pl.Move && pl.pod != nil && (node.Spec.Unschedulable ||
			len(node.Spec.Taints) > 0 && !cluster.Tolerates(p.AsJudged(pl.pod), node, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute))
	})
}

// awaitsRoom reports whether a ready node cannot take the pods of its slots just yet: pods are still
// terminating in their room, or an agent has yet to lift its taint.
func (p *Provisioner) awaitsRoom(s *site) bool {
	return p.awaitsAgent(s) || len(s.terminating) > 0 && p.isOverfull(s, nil)
}

// isOverfull reports whether the node, without the given pods, is smaller or fuller than its slots allow for.
func (p *Provisioner) isOverfull(s *site, without []*corev1.Pod) bool {
	held, freed := cluster.Resources{}, cluster.Resources{}
	for _, pod := range without {
		freed.Add(cluster.Requests(pod), 1)
	}
	for _, pl := range s.slots {
		held.Add(pl.requests, s.open(pl))
	}
	daemons, allocatable := p.missingDaemons(s), p.expect(s).node.Status.Allocatable
	for name, amount := range held {
		needed := amount + s.requested[name] - freed[name]
		for _, daemon := range daemons {
			needed += daemon.Requests[name]
		}
		if amount > 0 && needed > cluster.Amount(name, allocatable[name]) {
			return true
		}
	}
	return false
}
