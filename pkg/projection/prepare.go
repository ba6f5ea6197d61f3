package projection

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/gang"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// prepare finishes what is under way: nodes that start are up, those that leave are gone, and pods without a node have
// one. It places those pods anew, since Karpenter does not record where they are to go. It returns how many get no node.
func (s *simulation) prepare(ctx context.Context) (unplaced int, err error) {
	displaced := slices.Concat(s.in.Pending, s.finishDrains())
	s.finishLaunches()
	ofStaticPools, err := s.resizeStaticPools(ctx)
	if err != nil {
		return 0, err
	}
	if displaced = append(displaced, ofStaticPools...); len(displaced) > 0 {
		slices.SortFunc(displaced, compare.Objects)
		in := s.Input
		in.Groups = s.groupsOf(displaced)
		plan, err := planner.Solve(ctx, in)
		if err != nil {
			return 0, err
		}
		s.place(plan, displaced)
		for _, left := range plan.Unplaced {
			unplaced += len(left.Names)
		}
	}
	if s.path[0] != (Point{len(s.evictions), s.cost()}) {
		s.recordPoint()
	}
	return unplaced, nil
}

// finishDrains removes the nodes that are leaving, unless pods hold them up, and returns the pods that they lose.
func (s *simulation) finishDrains() (displaced []*corev1.Pod) {
	var gone []string
	for _, leaving := range s.in.Leaving {
		name := leaving.Node.Name
		staying := s.movablePods(name)
		going := slices.DeleteFunc(slices.Clone(leaving.Pods), func(pod *corev1.Pod) bool { return !workload.Movable(pod) || slices.Contains(staying, pod) })
		s.recordEvictions(s.managed[name].pool(), going)
		if displaced = append(displaced, going...); len(staying) == 0 {
			gone = append(gone, name)
		}
	}
	s.Remove(gone...)
	return displaced
}

// finishLaunches has every claim initialised, frees the room that is held or about to be free, and counts the pools' limits anew.
func (s *simulation) finishLaunches() {
	var unusable []string
	for i := range s.Cluster.Nodes {
		info := &s.Cluster.Nodes[i]
		name := info.Node.Name
		if slices.ContainsFunc(info.Pods, isTransient) {
			s.Evict(name, isTransient)
		}
		s.HoldDaemons(info)
		info.Requested = info.Used()
		// Such a node has stalled, or nothing tells what it will be.
		if claim := s.managed[name].claim; claim != nil && info.Closed && !condition.IsTrue(claim, karpv1.ConditionInitialized) && len(s.movablePods(name)) == 0 {
			unusable = append(unusable, name)
		}
	}
	s.Remove(unusable...)
	for i := range s.Pools {
		s.Pools[i].Used = nil
	}
	for name, n := range s.managed {
		if s.Index(name) < 0 {
			delete(s.managed, name)
			continue
		}
		n.claim = n.claim.DeepCopy()
		condition.SetTrue(n.claim, karpv1.ConditionInitialized, s.now)
		if condition.Remove(n.claim, karpv1.ConditionDrifted); n.Drifted {
			condition.Set(n.claim, karpv1.ConditionDrifted, metav1.ConditionTrue, karpv1.ConditionDrifted, "", s.now)
		}
		if len(n.claim.Status.Capacity) == 0 {
			n.claim.Status.Capacity = s.Node(name).Node.Status.Capacity
		}
		s.managed[name] = n
		planner.Charge(s.Pools, n.pool(), n.claim.Status.Capacity, 1)
	}
}

// isTransient reports whether a pod that a node lists is ending, or holds room for one that is placed anew. A gang keeps its room.
func isTransient(pod *corev1.Pod) bool {
	if onlyHoldsRoom(pod) {
		return workload.Movable(pod) && cluster.GangOf(pod).IsZero() && !gang.IsStandIn(pod)
	}
	return pod.DeletionTimestamp != nil && !workload.Movable(pod) && !workload.PerNode(pod)
}
