package provision

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
)

// surplusGrace is how long a slot is kept for a pod whose controller is not known to owe one.
const surplusGrace = 10 * time.Second

// hasSurplus reports whether places are held that no pod needs.
func (b *balance) hasSurplus() bool { return b.open > b.wanted() || b.stalled > 0 && b.wanted() == 0 }

// releaseSurplus gives up the places that would be ready last.
func (b *balance) releaseSurplus() {
	surplus := b.open - b.wanted()
	slices.SortFunc(b.seats, readyLast)
	for _, seat := range b.seats {
		places := seat.site.open(seat.place)
		if !seat.site.stalled {
			places = min(places, surplus)
			surplus -= places
		} else if b.wanted() > 0 {
			continue
		}
		seat.site.shrink(seat.place, places, released)
	}
	b.count()
}

// releaseSurpluses frees the places that no pod has needed for the given time.
func (p *Provisioner) releaseSurpluses(all balances, after time.Duration, now time.Time) {
	for key := range p.surplusSince {
		if b := all[key]; b == nil || !b.hasSurplus() {
			delete(p.surplusSince, key)
		}
	}
	for key, b := range all {
		if !b.hasSurplus() {
			continue
		}
		if since, known := p.surplusSince[key]; !known {
			p.surplusSince[key] = now
		} else if now.Sub(since) >= after {
			b.releaseSurplus()
			delete(p.surplusSince, key)
		}
	}
}

// surplusGraceNow is short while pods await nodes, since they may be able to use the room at once.
func (all balances) surplusGraceNow() time.Duration {
	for _, b := range all {
		if b.pending.Count > 0 && b.inFlight > 0 && !b.hasSurplus() {
			return staleSurplus
		}
	}
	return surplusGrace
}

// releaseFor gives up one place, unless another pod needs it, because its pod has taken other room on the node.
// It picks one that is not ready, and of those the most like the node, so that the rest keep the planned spread.
func (b *balance) releaseFor(node *corev1.Node, expected func(*site) *corev1.Node) {
	open := slices.DeleteFunc(slices.Clone(b.seats), func(s seat) bool { return s.site.stalled || s.place.Move || s.site.open(s.place) == 0 })
	if b.open <= b.wanted() || len(open) == 0 {
		return
	}
	otherSide := func(s seat) bool {
		return s.place.pod != nil && asksForShare(s.place.pod) && spotshare.CapacityTypeOf(expected(s.site)) != spotshare.CapacityTypeOf(node)
	}
	otherZone := func(s seat) bool {
		return expected(s.site).Labels[corev1.LabelTopologyZone] != node.Labels[corev1.LabelTopologyZone]
	}
	chosen := slices.MinFunc(open, func(x, y seat) int {
		return cmp.Or(compare.Bools(otherSide(x), otherSide(y)), compare.Bools(x.site.ready, y.site.ready), compare.Bools(otherZone(x), otherZone(y)), readyLast(x, y))
	})
	chosen.site.shrink(chosen.place, 1, released)
	b.count()
}

func asksForShare(pod *corev1.Pod) bool {
	_, asks := spotshare.Of(pod)
	return asks
}

// readyLast sorts first the places that would be ready last.
func readyLast(x, y seat) int {
	return cmp.Or(compare.Bools(x.site.ready, y.site.ready), y.place.Since.Compare(x.place.Since), cmp.Compare(x.site.holder, y.site.holder))
}

// releasePlacedElsewhere frees the places of the pods that took other room, on the nodes named.
func (p *Provisioner) releasePlacedElsewhere(all balances, placed map[nodeless.Key][]string) {
	for key, names := range placed {
		for _, name := range names {
			if node, err := p.env.Cache.Nodes.Get(name); err == nil && all[key] != nil {
				all[key].releaseFor(node, func(s *site) *corev1.Node { return p.expect(s).node })
			}
		}
	}
}
