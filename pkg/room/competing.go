package room

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// checkCompetingPods fails if a pending pod that the move does not place would take the room of evicted pods on a new node. Slots
// do not hold against a pod of higher priority, nor against another scheduler's. In a pool that is at its limits, the
// evicted pods would then have nowhere to go, and their nodes would keep the pool over its limits.
func (s *Search) checkCompetingPods(ctx context.Context, m *Move) error {
	pending := filter(s.in.Pending, func(pod *corev1.Pod) bool { return !has(m.Placed, pod) })
	for _, group := range s.groups(pending) {
		for i := range m.Plan.Nodes {
			bought := &m.Plan.Nodes[i]
			free, unprotected := s.roomOn(bought, m, group.Pod)
			requests := s.in.Filters.View(group.Pod).Requests
			harmless := copies(free, requests)
			if free.Add(unprotected, 1); harmless >= min(copies(free, requests), int64(len(group.Names))) {
				continue
			}
			refusals, err := s.in.Filters.Screen(ctx, group.Pod, []*corev1.Node{bought.Expected("replacement")})
			if err != nil {
				return err
			} else if refusals[0] == "" {
				return fmt.Errorf("pod %s is pending too, and would take the room that the moved pods need", nameOf(group.Pod))
			}
		}
	}
	return nil
}

// roomOn returns the room that the plan leaves free on a new node, and that which it holds for evicted pods but cannot keep from the competing pod.
func (s *Search) roomOn(bought *planner.Node, m *Move, competing *corev1.Pod) (free, unprotected cluster.Resources) {
	free, unprotected = cluster.Resources{}, cluster.Resources{}
	for name, quantity := range bought.InstanceType.Allocatable {
		free[name] = cluster.Amount(name, quantity) - cluster.Amount(name, bought.Requests[name])
	}
	for _, share := range bought.Pods {
		waits := slices.ContainsFunc(m.Placed, func(pod *corev1.Pod) bool { return s.in.Rules.Key(pod) == share.Group.Key })
		if !waits && (!s.in.Rules.Schedules(competing) || priority(competing) > priority(share.Group.Pod)) {
			unprotected.Add(cluster.Requests(share.Group.Pod), len(share.Names))
		}
	}
	return free, unprotected
}

// copies is how many pods of these requests the room holds.
func copies(room, requests cluster.Resources) int64 {
	count := room[corev1.ResourcePods]
	for name, amount := range requests {
		count = min(count, room[name]/amount)
	}
	return count
}
