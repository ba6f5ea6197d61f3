package consolidate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
)

const (
	// A spot share must have been off for rebalanceDelay times the pods that are evicted for each one that is put right,
	// and maxRebalanceDelay at most. That gives a workload that shrinks and grows all day time to right itself.
	rebalanceDelay, maxRebalanceDelay = time.Minute, time.Hour
	// A node whose pods found no room on the other capacity type is tried again after rebalanceRetry.
	rebalanceRetry = time.Minute
	// maxRebalanceFailures is how many such nodes a pass tries before it gives up.
	maxRebalanceFailures = 2
)

// spotShares is what the search remembers of the workloads that are off their share of spot capacity.
type spotShares struct {
	imbalances map[spotshare.Workload]*imbalance
	// failures has the last failed try to rebalance each node's pods, by the node's name.
	failures map[string]rebalanceFailure
}

// imbalance is how far a workload is off its share: of its pods, excess too many run on capacityType.
type imbalance struct {
	capacityType spotshare.CapacityType
	excess, pods int
	// since is when it first had too many on that type, or when it last shrank.
	since time.Time
}

type rebalanceFailure struct {
	at time.Time
	// stuck are the workloads whose pods found no room. They are left out of the next tries, so as not to hold up the node's others.
	stuck []spotshare.Workload
}

// update finds the imbalances, and returns how many pods too many each capacity type has.
func (s *spotShares) update(c *clusterState) map[spotshare.CapacityType]int {
	workloads := spotshare.WorkloadCounts{}
	for _, info := range c.Cluster.Nodes {
		workloads.AddNode(info.Node, info.Pods)
	}
	imbalances, misplaced := map[spotshare.Workload]*imbalance{}, map[spotshare.CapacityType]int{}
	for w, counts := range workloads {
		current := &imbalance{capacityType: spotshare.OnDemand, excess: w.Lacks(spotshare.Spot, counts), pods: counts.Pods(), since: c.Now}
		if current.excess == 0 {
			continue
		}
		if current.excess < 0 {
			current.capacityType, current.excess = spotshare.Spot, -current.excess
		}
		if last := s.imbalances[w]; last != nil && last.capacityType == current.capacityType && last.pods <= current.pods {
			current.since = last.since
		}
		imbalances[w] = current
		misplaced[current.capacityType] += current.excess
	}
	s.imbalances = imbalances
	maps.DeleteFunc(s.failures, func(name string, _ rebalanceFailure) bool { return c.byName[name] == nil })
	return misplaced
}

// podsToRebalance returns the node's pods that should move to the other capacity type, and whether it is time that they did.
func (s *spotShares) podsToRebalance(n *node, now time.Time) (pods []*movablePod, due bool) {
	failure := s.failures[n.name]
	taken, since := map[*imbalance]int{}, now
	for _, pod := range n.ownPods {
		w, _ := spotshare.Of(pod.Pod)
		off := s.imbalances[w]
		if off == nil || off.capacityType != pod.group.capacityType || taken[off] >= off.excess || !mayRebalance(pod, w) || slices.Contains(failure.stuck, w) {
			continue
		}
		taken[off]++
		pods = append(pods, pod)
		if off.since.Before(since) {
			since = off.since
		}
	}
	if len(pods) == 0 && len(failure.stuck) > 0 {
		// Every workload has had its turn, so they start over.
		s.failures[n.name] = rebalanceFailure{at: failure.at}
		return s.podsToRebalance(n, now)
	}
	if len(pods) == 0 {
		return nil, false
	}
	delay := min(rebalanceDelay*time.Duration(len(n.ownPods))/time.Duration(len(pods)), maxRebalanceDelay)
	return pods, now.Sub(since) >= delay && now.Sub(failure.at) >= rebalanceRetry
}

// mayRebalance is false for a Job's pod, which would lose its work, for one that nothing replaces, and
// for another scheduler's, whose successor could land on the same capacity type again.
func mayRebalance(pod *movablePod, w spotshare.Workload) bool {
	return (w.Kind == "ReplicaSet" || w.Kind == "StatefulSet") && !pod.hasOtherScheduler()
}

func (s *spotShares) recordFailure(n *node, pods []*movablePod, blocked *Blocked, now time.Time) {
	stuck := s.failures[n.name].stuck
	if i := slices.IndexFunc(pods, func(pod *movablePod) bool { return pod.String() == blocked.Pod }); i >= 0 {
		w, _ := spotshare.Of(pods[i].Pod)
		stuck = append(stuck, w)
	}
	s.failures[n.name] = rebalanceFailure{at: now, stuck: stuck}
}

// restoreSpotShares starts moves of the nodes that hold pods on the wrong capacity type.
func (d *dispatcher) restoreSpotShares(ctx context.Context) error {
	shares := &d.search.spotShares
	if len(shares.imbalances) == 0 {
		return nil
	}
	failures := 0
	for _, n := range d.nodesToRebalance() {
		if d.plansLeft <= 0 || failures == maxRebalanceFailures {
			break
		}
		// The moves before this one may have put the share right.
		pods, due := shares.podsToRebalance(n, d.Now)
		if !due || d.moves.involves(n) || d.allowedByBudgets(n) == 0 {
			continue
		}
		d.plansLeft--
		move, err := d.planRebalance(ctx, n, pods)
		if blocked, rejected := errors.AsType[*Blocked](err); rejected {
			shares.recordFailure(n, pods, blocked, d.Now)
			d.report.BlockedRebalances = append(d.report.BlockedRebalances, BlockedRebalance{Node: n.name, Blocked: *blocked})
			failures++
			continue
		} else if err != nil {
			return err
		}
		for _, pod := range pods {
			w, _ := spotshare.Of(pod.Pod)
			shares.imbalances[w].excess--
		}
		d.start(move)
	}
	return nil
}

// nodesToRebalance returns the nodes whose pods are due to be rebalanced. Those that failed longest ago, or never, come
// first, and among them those that evict the fewest other pods.
func (d *dispatcher) nodesToRebalance() []*node {
	shares := &d.search.spotShares
	part := map[*node]float64{}
	for _, n := range d.candidates {
		if n.blocked == nil && d.target.existing[n.index].isUntouched() {
			if pods, due := shares.podsToRebalance(n, d.Now); due {
				part[n] = float64(len(pods)) / float64(len(n.ownPods))
			}
		}
	}
	return slices.SortedFunc(maps.Keys(part), func(a, b *node) int {
		return cmp.Or(shares.failures[a.name].at.Compare(shares.failures[b.name].at), cmp.Compare(part[b], part[a]), a.index-b.index)
	})
}

// planRebalance plans a node's move with some of its pods on the other capacity type. It need not save anything.
func (d *dispatcher) planRebalance(ctx context.Context, n *node, toRebalance []*movablePod) (*Move, error) {
	pods, opposite := slices.Clone(n.ownPods), map[*group]*group{}
	for _, pod := range toRebalance {
		g := pod.group
		if opposite[g] == nil {
			opposite[g] = &group{key: g.key, successor: g.successor, capacityType: g.capacityType.Other()}
		}
		rebalanced := *pod
		rebalanced.group = opposite[g]
		pods[slices.Index(n.ownPods, pod)] = &rebalanced
	}
	move, err := d.moves.planFreely(ctx, moveRequest{sources: []*node{n}, goingNow: 1, unplaced: pods}, d.takesPods)
	if err != nil {
		return nil, err
	}
	for _, at := range move.placements {
		toSpot := at.pod.group.capacityType == spotshare.Spot && !n.spot
		if toSpot && !d.IgnorePreferences && d.moves.breaksPreferredSpread(at, move) {
			return nil, because(NoRoom, "pod %s prefers an even spread to being on spot", at.pod).withPod(at.pod.Pod)
		}
	}
	w, _ := spotshare.Of(toRebalance[0].Pod)
	move.Restores = fmt.Sprintf("%s has too many pods on %s nodes for its spot share of %d%%", w, toRebalance[0].group.capacityType, w.Percent)
	return move, nil
}

// joinCapacityTypes returns one group for each key, without a capacity type, which is how the callers of Confirm group pods.
func joinCapacityTypes(split []nodeless.Group) []nodeless.Group {
	var groups []nodeless.Group
	for _, g := range split {
		if i := slices.IndexFunc(groups, func(other nodeless.Group) bool { return other.Key == g.Key }); i >= 0 {
			groups[i].Names = slices.Concat(groups[i].Names, g.Names)
		} else {
			groups = append(groups, nodeless.Group{Key: g.Key, Pod: g.Pod, Names: g.Names})
		}
	}
	return groups
}
