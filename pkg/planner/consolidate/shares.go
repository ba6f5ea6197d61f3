package consolidate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
)

const (
	// A share must have been off for shareSettle for each pod that is evicted to put one right, and
	// longestShareSettle at most. A workload that shrinks and grows all day thus mends itself.
	shareSettle, longestShareSettle = time.Minute, time.Hour
	// A node whose pods found no room on the other side is asked about again after shareRetry, and
	// a pass gives up after mostShareRefusals.
	shareRetry        = time.Minute
	mostShareRefusals = 2
)

// shares is what the search remembers of the spot shares that are off.
type shares struct {
	skews map[spotshare.Workload]*skew
	// refused is when each node was last found to be of no help.
	refused map[string]refusal
}

// refusal has the workloads whose pods could not leave their side, and so must not hold up the node's others.
type refusal struct {
	at    time.Time
	stuck []spotshare.Workload
}

// skew is a share that has too many pods on one side.
type skew struct {
	side         spotshare.CapacityType
	excess, pods int
	// since is when it tipped to that side, or the workload last shrank.
	since time.Time
}

// review weighs every share, and returns the pods that each side has too many.
func (s *shares) review(r *reading) map[spotshare.CapacityType]int {
	tallies := spotshare.WorkloadCounts{}
	for _, view := range r.Cluster.Nodes {
		tallies.AddNode(view.Node, view.Pods)
	}
	skews, misplaced := map[spotshare.Workload]*skew{}, map[spotshare.CapacityType]int{}
	for w, tally := range tallies {
		now := &skew{side: spotshare.OnDemand, excess: w.Lacks(spotshare.Spot, tally), pods: tally.Pods(), since: r.Now}
		if now.excess == 0 {
			continue
		}
		if now.excess < 0 {
			now.side, now.excess = spotshare.Spot, -now.excess
		}
		if was := s.skews[w]; was != nil && was.side == now.side && was.pods <= now.pods {
			now.since = was.since
		}
		skews[w] = now
		misplaced[now.side] += now.excess
	}
	s.skews = skews
	maps.DeleteFunc(s.refused, func(name string, _ refusal) bool { return r.byName[name] == nil })
	return misplaced
}

// crossers returns the node's pods that should change sides, and whether it is time that they did.
func (s *shares) crossers(n *node, now time.Time) (crossers []*resident, due bool) {
	taken, since := map[*skew]int{}, now
	for _, r := range n.residents {
		w, _ := spotshare.Of(r.Pod)
		if k := s.skews[w]; k != nil && k.side == r.group.side && taken[k] < k.excess && mayCross(r, w) && !slices.Contains(s.refused[n.name].stuck, w) {
			taken[k]++
			if crossers = append(crossers, r); k.since.Before(since) {
				since = k.since
			}
		}
	}
	if last := s.refused[n.name]; len(crossers) == 0 && len(last.stuck) > 0 {
		// Each has had its turn.
		s.refused[n.name] = refusal{at: last.at}
		return s.crossers(n, now)
	} else if len(crossers) == 0 {
		return nil, false
	}
	settle := min(shareSettle*time.Duration(len(n.residents))/time.Duration(len(crossers)), longestShareSettle)
	return crossers, now.Sub(since) >= settle && now.Sub(s.refused[n.name].at) >= shareRetry
}

// mayCross is false for a Job's pod, which would lose its work, for one that nothing replaces, and
// for another scheduler's, whose successor could land on the same side again.
func mayCross(r *resident, w spotshare.Workload) bool {
	return (w.Kind == "ReplicaSet" || w.Kind == "StatefulSet") && !r.group.unsteered
}

func (s *shares) refuse(n *node, crossers []*resident, stay *Blocked, now time.Time) {
	last := s.refused[n.name]
	if i := slices.IndexFunc(crossers, func(r *resident) bool { return r.String() == stay.Pod }); i >= 0 {
		w, _ := spotshare.Of(crossers[i].Pod)
		last.stuck = append(last.stuck, w)
	}
	s.refused[n.name] = refusal{at: now, stuck: last.stuck}
}

// restoreShares replaces nodes that hold pods on the wrong side, those first that evict the fewest others.
func (d *dispatcher) restoreShares(ctx context.Context) error {
	if len(d.shares.skews) == 0 {
		return nil
	}
	yield := map[*node]float64{}
	for _, n := range d.candidates {
		if h := d.hosts[n.index]; n.stay == nil && !h.gone && len(h.pods) == len(n.residents) {
			if crossers, due := d.shares.crossers(n, d.Now); due {
				yield[n] = float64(len(crossers)) / float64(len(n.residents))
			}
		}
	}
	nodes := slices.SortedFunc(maps.Keys(yield), func(a, b *node) int {
		return cmp.Or(d.shares.refused[a.name].at.Compare(d.shares.refused[b.name].at), cmp.Compare(yield[b], yield[a]), a.index-b.index)
	})
	refusals := 0
	for _, n := range nodes {
		if d.questions <= 0 || refusals == mostShareRefusals {
			break
		}
		crossers, due := d.shares.crossers(n, d.Now)
		if !due || d.world.received.Has(n.name) || d.world.nodes[n.index].Closed || d.allowed([]*node{n}) == 0 {
			continue
		}
		d.questions--
		move, err := d.cross(ctx, n, crossers)
		if stay, refused := errors.AsType[*Blocked](err); refused {
			d.shares.refuse(n, crossers, stay, d.Now)
			d.report.BlockedRebalances = append(d.report.BlockedRebalances, BlockedRebalance{Node: n.name, Blocked: *stay})
			refusals++
			continue
		} else if err != nil {
			return err
		}
		for _, r := range crossers {
			w, _ := spotshare.Of(r.Pod)
			d.shares.skews[w].excess--
		}
		d.start(move)
	}
	return nil
}

// cross plans a node's move with some of its pods on the other side. It need not save anything.
func (d *dispatcher) cross(ctx context.Context, n *node, crossers []*resident) (*Move, error) {
	residents, opposite := slices.Clone(n.residents), map[*group]*group{}
	for _, r := range crossers {
		if opposite[r.group] == nil {
			opposite[r.group] = &group{key: r.group.key, judged: r.group.judged, side: r.group.side.Other()}
		}
		crossed := *r
		crossed.group = opposite[r.group]
		residents[slices.Index(n.residents, r)] = &crossed
	}
	move, err := d.world.plan(ctx, []*node{n}, 1, residents, d.staysOpen, nil)
	if err != nil {
		return nil, err
	}
	for _, at := range move.seats {
		if at.group.side == spotshare.Spot && !n.spot && !d.IgnorePreferences && d.world.unevens(at, move) {
			return nil, because(NoRoom, "pod %s prefers an even spread to being on spot", at.resident).about(at.resident)
		}
	}
	w, _ := spotshare.Of(crossers[0].Pod)
	move.Restores = fmt.Sprintf("%s has too many pods on %s nodes for its spot share of %d%%", w, crossers[0].group.side, w.Percent)
	return move, nil
}

// joinSides returns one group for each key, as the provisioner would ask.
func joinSides(sided []nodeless.Group) []nodeless.Group {
	var groups []nodeless.Group
	for _, g := range sided {
		if i := slices.IndexFunc(groups, func(other nodeless.Group) bool { return other.Key == g.Key }); i >= 0 {
			groups[i].Names = slices.Concat(groups[i].Names, g.Names)
		} else {
			groups = append(groups, nodeless.Group{Key: g.Key, Pod: g.Pod, Names: g.Names})
		}
	}
	return groups
}

// unevens reports whether a move leaves the pod's new domain fuller than its old one by more than a
// preferred spread allows.
func (w *world) unevens(at seat, move *Move) bool {
	from, to := w.view(at.home).Node.Labels, w.viewOf(at, move).Node.Labels
	for i := range at.Spec.TopologySpreadConstraints {
		c := &at.Spec.TopologySpreadConstraints[i]
		if c.WhenUnsatisfiable != corev1.ScheduleAnyway || c.TopologyKey == corev1.LabelHostname || from[c.TopologyKey] == to[c.TopologyKey] {
			continue
		}
		selector, counts := cluster.SpreadSelector(at.Pod, c), map[string]int{}
		count := func(pod *corev1.Pod, node *corev1.Node) {
			if pod.DeletionTimestamp == nil && pod.Namespace == at.Namespace && selector.Labels.Matches(labels.Set(pod.Labels)) {
				counts[node.Labels[c.TopologyKey]]++
			}
		}
		for n, view := range w.nodes {
			for _, pod := range view.Pods {
				if n != at.home.index {
					count(pod, view.Node)
				}
			}
		}
		for _, other := range move.seats {
			count(other.Pod, w.viewOf(other, move).Node)
		}
		if counts[to[c.TopologyKey]]-counts[from[c.TopologyKey]] > int(c.MaxSkew) {
			return true
		}
	}
	return false
}
