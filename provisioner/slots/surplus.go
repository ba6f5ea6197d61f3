package slots

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

const (
	// surplusTimeout is how long room is kept that no pod needs, and that no controller is known to owe a pod for.
	// Nothing announces the pod that a user or an operator may create next, so it has to be a timer.
	surplusTimeout = 10 * time.Second
	// contendedSurplusTimeout applies instead while other pods could use that room. It leaves time for
	// the informers to show that an evicted pod has a successor: no event says that they have caught up.
	contendedSurplusTimeout = 500 * time.Millisecond
)

// surpluses releases the room that groups hold beyond the needs of their pods.
type surpluses struct {
	// since is since when each group has had a surplus.
	since map[nodeless.Key]time.Time
}

// ReleaseSurplus frees the surplus room that a plan may use. If some is too recent for that, it
// returns the time by which it no longer is. The caller holds the state lock.
func (s *surpluses) ReleaseSurplus(groups state.Groups, now time.Time) (restAt time.Time) {
	s.release(groups, contendedSurplusTimeout, now)
	if len(s.since) == 0 {
		return time.Time{}
	}
	return slices.MaxFunc(slices.Collect(maps.Values(s.since)), time.Time.Compare).Add(contendedSurplusTimeout)
}

// release frees the room that no pod has needed for the given time.
func (s *surpluses) release(groups state.Groups, timeout time.Duration, now time.Time) {
	maps.DeleteFunc(s.since, func(key nodeless.Key, _ time.Time) bool { return groups[key] == nil || !groups[key].HasSurplus() })
	for key, g := range groups {
		if !g.HasSurplus() {
			continue
		}
		if since, known := s.since[key]; !known {
			s.since[key] = now
		} else if now.Sub(since) >= timeout {
			shrinkToWanted(g)
			delete(s.since, key)
		}
	}
}

// surplusTimeoutFor is short while pods await starting nodes, since they may be able to use the room at once.
func surplusTimeoutFor(groups state.Groups) time.Duration {
	for _, g := range groups {
		if g.Pending.Count > 0 && g.InFlight > 0 && !g.HasSurplus() {
			return contendedSurplusTimeout
		}
	}
	return surplusTimeout
}

// shrinkToWanted gives up the room that would be ready last. Room on stalled nodes stays for as long as
// the group has any pod that needs a node, because it is the record of the stall.
func shrinkToWanted(g *state.Group) {
	surplus := g.Open - g.Wanted()
	slices.SortFunc(g.Slots, readyLast)
	for _, p := range g.Slots {
		pods := p.Open()
		if p.Node.Phase != state.Stalled {
			pods = min(pods, surplus)
			surplus -= pods
		} else if g.Wanted() > 0 {
			continue
		}
		p.Node.ShrinkSlot(p.Slot, pods, state.Released)
	}
	g.Recount()
}

// readyLast sorts first the slots that would be ready last.
func readyLast(x, y state.Placement) int {
	return cmp.Or(compare.Bools(isReady(x), isReady(y)), y.Slot.Since.Compare(x.Slot.Since), cmp.Compare(x.Node.ID, y.Node.ID))
}

func isReady(p state.Placement) bool { return p.Node.Phase == state.Ready }

// releasePlacedElsewhere frees the room of the pods that were bound outside their group's slots, to the nodes named.
func releasePlacedElsewhere(cache *kube.Cache, groups state.Groups, placed map[nodeless.Key][]string) {
	for key, names := range placed {
		for _, name := range names {
			if node, err := cache.Nodes.Get(name); err == nil && groups[key] != nil {
				releaseOne(groups[key], node)
			}
		}
	}
}

// releaseOne gives up the room of a pod that was bound to another node, unless some other pod needs it. It
// prefers a slot that is not ready and whose node is like that one, so that the rest keep the planned spread.
func releaseOne(g *state.Group, boundTo *corev1.Node) {
	open := slices.DeleteFunc(slices.Clone(g.Slots), func(p state.Placement) bool {
		return p.Node.Phase == state.Stalled || p.Slot.Purpose == slot.ForMove || p.Open() == 0
	})
	if g.Open <= g.Wanted() || len(open) == 0 {
		return
	}
	otherCapacityType := func(p state.Placement) bool {
		return p.Slot.Pod != nil && hasSpotShare(p.Slot.Pod) && spotshare.CapacityTypeOf(p.Node.Expected()) != spotshare.CapacityTypeOf(boundTo)
	}
	otherZone := func(p state.Placement) bool {
		return p.Node.Expected().Labels[corev1.LabelTopologyZone] != boundTo.Labels[corev1.LabelTopologyZone]
	}
	chosen := slices.MinFunc(open, func(x, y state.Placement) int {
		return cmp.Or(
			compare.Bools(otherCapacityType(x), otherCapacityType(y)),
			compare.Bools(isReady(x), isReady(y)),
			compare.Bools(otherZone(x), otherZone(y)),
			readyLast(x, y))
	})
	chosen.Node.ShrinkSlot(chosen.Slot, 1, state.Released)
	g.Recount()
}

func hasSpotShare(pod *corev1.Pod) bool {
	_, has := spotshare.Of(pod)
	return has
}
