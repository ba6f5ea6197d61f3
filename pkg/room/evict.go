package room

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// maxPicks is how often other pods are chosen after one has turned out to have nowhere to go.
const maxPicks = 4

var (
	errTooSmall = errors.New("moving other pods away would not free enough")
	// errWouldEmpty is for a node that would be left with DaemonSet pods alone. It is better replaced.
	errWouldEmpty = errors.New("the node would be left empty")
)

// evictSome plans to move as few pods as it can away from a node that stays.
func (s *Search) evictSome(ctx context.Context, need Need) (*Move, error) {
	candidates, whyNot := s.evictable(need)
	for range maxPicks {
		var helped []*corev1.Pod
		for _, pod := range need.Pods {
			if more := append(slices.Clip(helped), pod); len(s.shortage(need.Node, more, candidates)) == 0 {
				helped = more
			}
		}
		evict := s.pickEvictions(candidates, s.shortage(need.Node, helped, nil), need.Pods[0])
		if len(evict) == 0 {
			break
		}
		if len(evict) == len(filter(s.snapshot.Node(need.Node).Pods, movable)) && len(filter(helped, workload.Daemon)) == len(helped) && !slices.ContainsFunc(helped, resizing) {
			return nil, errWouldEmpty
		}
		m := &Move{Nodes: []string{need.Node}, Evict: evict, For: helped, closed: s.unsuitable()}
		err := s.planEvictions(ctx, m)
		noPlace, is := errors.AsType[*noPlaceError](err)
		if !is {
			return m, err
		}
		whyNot = err
		candidates = filter(candidates, func(pod *corev1.Pod) bool { return s.in.Rules.Key(pod) != s.in.Rules.Key(noPlace.pod) })
	}
	if whyNot == nil || len(s.shortage(need.Node, need.Pods[:1], s.evictionCandidates(need))) > 0 {
		return nil, errTooSmall
	}
	return nil, whyNot
}

// evictionCandidates returns the node's pods that could run elsewhere without taking the waiting pods, or any other, with them.
func (s *Search) evictionCandidates(need Need) []*corev1.Pod {
	pods := s.snapshot.Node(need.Node).Pods
	// required select the pods that others must share the node with.
	var required []cluster.PodSelector
	for _, pod := range slices.Concat(pods, need.Pods) {
		required = append(required, hostAffinities(pod)...)
	}
	others := filter(pods, func(pod *corev1.Pod) bool {
		return movable(pod) && pod.DeletionTimestamp == nil && !has(need.Pods, pod) && len(hostAffinities(pod)) == 0 && !s.selects(required, pod)
	})
	slices.SortFunc(others, compare.Objects)
	return others
}

// evictable returns those of the eviction candidates that may be evicted now, and what keeps the first that may not.
func (s *Search) evictable(need Need) (pods []*corev1.Pod, blocked error) {
	for _, pod := range s.evictionCandidates(need) {
		if err := s.checkDisruptable(need.Node, pod); err != nil {
			blocked = cmp.Or(blocked, err)
		} else {
			pods = append(pods, pod)
		}
	}
	return pods, blocked
}

// pickEvictions picks a small set of pods whose requests make up the shortage. It picks pods that outrank the
// waiting one only if the rest are not enough. Of pods that do as well, it picks one that has other replicas.
func (s *Search) pickEvictions(candidates []*corev1.Pod, shortage cluster.Resources, waiting *corev1.Pod) []*corev1.Pod {
	if lesser := filter(candidates, func(pod *corev1.Pod) bool { return priority(pod) <= priority(waiting) }); len(remainder(shortage, lesser)) == 0 {
		candidates = lesser
	}
	var picked []*corev1.Pod
	for left := shortage; len(left) > 0 && len(candidates) > 0; left = remainder(shortage, picked) {
		best := slices.MinFunc(candidates, func(a, b *corev1.Pod) int {
			usefulA, wholeA := shareOf(left, a)
			usefulB, wholeB := shareOf(left, b)
			return cmp.Or(cmp.Compare(usefulB, usefulA), cmp.Compare(priority(a), priority(b)), compare.Bools(s.isOnlyReplica(a), s.isOnlyReplica(b)), cmp.Compare(wholeA, wholeB))
		})
		picked, candidates = append(picked, best), filter(candidates, func(pod *corev1.Pod) bool { return pod != best })
	}
	// A later pick may have made an earlier one needless.
	for _, pod := range slices.Clone(picked) {
		if rest := filter(picked, func(other *corev1.Pod) bool { return other != pod }); len(remainder(shortage, rest)) == 0 {
			picked = rest
		}
	}
	return picked
}

// isOnlyReplica reports whether no other pod of its controller has a node.
func (s *Search) isOnlyReplica(pod *corev1.Pod) bool {
	if s.replicas == nil {
		s.replicas = map[workload.ID]int{}
		for i := range s.in.Cluster.Nodes {
			for _, other := range filter(s.in.Cluster.Nodes[i].Pods, movable) {
				s.replicas[workload.ControllerID(other)]++
			}
		}
	}
	id := workload.ControllerID(pod)
	return id == "" || s.replicas[id] <= 1
}

// shareOf sums, over the resources, the part of the shortage that the pod's requests make up, and the same with their excess.
func shareOf(shortage cluster.Resources, pod *corev1.Pod) (useful, whole float64) {
	requests := cluster.Requests(pod)
	for _, name := range slices.Sorted(maps.Keys(shortage)) {
		share := float64(requests[name]) / float64(shortage[name])
		useful, whole = useful+min(share, 1), whole+share
	}
	return useful, whole
}

// remainder is what is left of the shortage once the pods have gone.
func remainder(shortage cluster.Resources, gone []*corev1.Pod) cluster.Resources {
	left := maps.Clone(shortage)
	for _, pod := range gone {
		left.Add(cluster.Requests(pod), -1)
	}
	maps.DeleteFunc(left, func(_ corev1.ResourceName, amount int64) bool { return amount <= 0 })
	return left
}

// planEvictions plans the evicted pods, and has the filters judge the pending ones on the node without them.
// A resize passes no filter: the kubelet only adds up requests, as shortage does.
func (s *Search) planEvictions(ctx context.Context, m *Move) error {
	if err := s.checkDisruptable(m.Nodes[0], m.Evict...); err != nil {
		return err
	}
	after, _, _ := s.afterEvictions(m)
	var assignments []planner.Assignment
	for _, group := range s.groups(filter(m.For, func(pod *corev1.Pod) bool { return !resizing(pod) })) {
		assignments = append(assignments, planner.Assignment{Pod: group.Pod, Node: after.Index(m.Nodes[0]), Count: len(group.Names)})
	}
	refusals, err := after.Filters.Verify(ctx, after.Cluster.Nodes, assignments)
	if err != nil {
		return err
	} else if len(refusals) > 0 {
		return fmt.Errorf("the node would still refuse pod %s: %s", nameOf(assignments[refusals[0].Assignment].Pod), refusals[0].Reason)
	}
	return s.plan(ctx, m)
}
