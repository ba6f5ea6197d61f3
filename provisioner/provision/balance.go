package provision

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// balance weighs a group's pods against its open slots. The pods are alike, so counts are enough.
type balance struct {
	pending slot.Demand
	// draining are on nodes that are being deleted, and moving on nodes that may yet be spared.
	draining, moving []*corev1.Pod
	// promised counts the moving pods that room was reserved for.
	promised int
	// owed counts the pods that their controller is yet to create, and that places are open for.
	owed int

	seats []seat
	// open counts the places in slots. Of those, forMoves are for pods of other nodes and inFlight
	// on nodes that are not ready. The places on stalled nodes are counted apart.
	open, forMoves, inFlight, stalled int
	// stalledTwice counts those of the stalled places that were bought in place of others.
	stalledTwice int
}

// seat is a slot and where it is.
type seat struct {
	site  *site
	place *place
}

type balances map[nodeless.Key]*balance

func (all balances) of(key nodeless.Key) *balance {
	if all[key] == nil {
		all[key] = &balance{}
	}
	return all[key]
}

// hopefuls counts the pending pods that have a slot, or may yet find or be bought a node.
func (all balances) hopefuls(board *slot.Slots) (pods int) {
	for key, b := range all {
		if board.OfGroup(key).Unschedulable == "" {
			pods += b.pending.Count
		} else {
			pods += min(b.pending.Count, b.available())
		}
	}
	return pods
}

func (p *Provisioner) weigh(sites []*site, demand map[nodeless.Key]slot.Demand) balances {
	all := make(balances, len(demand))
	for key, pending := range demand {
		all.of(key).pending = pending
	}
	for _, s := range sites {
		if s.leaving {
			for _, l := range s.leavers {
				all.of(l.key).addLeaver(l.pod, s)
			}
			continue
		}
		for _, pl := range s.slots {
			b := all.of(pl.Group)
			b.seats = append(b.seats, seat{site: s, place: pl})
		}
	}
	view := p.env.Workloads.View()
	for _, b := range all {
		b.count()
		b.countOwed(view)
		if pod := b.example(); pod != nil {
			for _, seat := range b.seats {
				if seat.place.pod == nil || goesStale(seat.place.pod) {
					seat.place.standFor(pod)
				}
			}
		}
	}
	return all
}

func (b *balance) addLeaver(pod *corev1.Pod, from *site) {
	if from.draining {
		b.draining = append(b.draining, pod)
		return
	}
	b.moving = append(b.moving, pod)
	if from.moving && !from.reservedFor[pod.UID] {
		b.promised++
	}
}

// countOwed keeps open places for the successors that are still to be created, up to workload.SuccessorTimeout.
func (b *balance) countOwed(view *workload.View) {
	var owed int
	if surplus := b.open - b.wanted(); surplus > 0 {
		owed = min(surplus, b.owedBy(view))
	}
	for _, seat := range b.seats {
		if owed == 0 {
			seat.place.owedSince = time.Time{}
		} else if seat.place.owedSince = cmp.Or(seat.place.owedSince, view.Now); view.Now.Sub(seat.place.owedSince) < workload.SuccessorTimeout {
			b.owed = owed
		}
	}
}

// owedBy asks the group's controller. A new leader does not know it until one of the group's pods is seen.
func (b *balance) owedBy(view *workload.View) int {
	pod := b.example()
	for _, seat := range b.seats {
		pod = cmp.Or(pod, seat.place.pod)
	}
	if pod == nil {
		return min(b.forMoves, view.AnyOwed())
	}
	// A terminating pod of a StatefulSet is owed, and counts as draining too.
	ending := len(slices.DeleteFunc(slices.Clone(b.draining), func(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil }))
	return max(view.Owed(pod)-ending, 0)
}

// goesStale reports whether a stand-in must be a pod that still waits: a pod's ephemeral volumes are
// named after it, and are tied to a zone once it has a node.
func goesStale(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Ephemeral != nil })
}

func (b *balance) count() {
	b.open, b.forMoves, b.inFlight, b.stalled = 0, 0, 0, 0
	b.stalledTwice = 0
	for _, seat := range b.seats {
		open := seat.site.open(seat.place)
		if seat.site.stalled {
			b.stalled += open
			if b.stalledAgain(seat) {
				b.stalledTwice += open
			}
			continue
		}
		b.open += open
		if seat.place.Move {
			b.forMoves += open
		}
		if !seat.site.ready {
			b.inFlight += open
		}
	}
}

// stalledAgain reports whether a stalled slot was planned after another had stalled, and neither
// its pool nor its class has been edited since.
func (b *balance) stalledAgain(s seat) bool {
	return !s.site.outdated && slices.ContainsFunc(b.seats, func(other seat) bool {
		return other.site.stalled && !other.site.outdated && s.place.Since.Sub(other.place.Since) >= stallTime
	})
}

func (b *balance) example() *corev1.Pod {
	switch {
	case b.pending.Pod != nil:
		return b.pending.Pod
	case len(b.draining) > 0:
		return b.draining[0]
	case len(b.moving) > 0:
		return b.moving[0]
	default:
		return nil
	}
}

// available is the places that pending and draining pods may count on.
func (b *balance) available() int { return b.open - min(b.promised, b.forMoves) }

// stuck is the pending pods that are known to need a node.
func (b *balance) stuck() int {
	if b.pending.Stuck {
		return b.pending.Count
	}
	return 0
}

// unserved is how many pods room is yet to be found for.
func (b *balance) unserved() int {
	wanted := b.stuck() + len(b.draining)
	// A pod whose node never got ready gets one more. If that fails too, the fault is not the machine's.
	return max(wanted-b.stalledTwice-b.available(), 0)
}

func (b *balance) wanted() int { return b.pending.Count + len(b.draining) + len(b.moving) + b.owed }

func (b *balance) prospect() *slot.GroupSlots {
	prospect := &slot.GroupSlots{Open: b.available()}
	for _, seat := range b.seats {
		open := seat.site.open(seat.place)
		if open == 0 || seat.site.stalled {
			continue
		}
		if seat.site.ready {
			prospect.Ready += open
			prospect.ReadyNodes = append(prospect.ReadyNodes, seat.site.node.Name)
		}
		if !seat.place.Move && seat.place.Since.After(prospect.Since) {
			prospect.Since = seat.place.Since
		}
	}
	slices.Sort(prospect.ReadyNodes)
	return prospect
}
