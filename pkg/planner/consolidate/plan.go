package consolidate

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/drain"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/snapshot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// movePlanner makes moves with the real planner and filters, each on the cluster as this pass's earlier moves leave it.
// Where a move cannot be made, the error of its methods is a *Blocked.
type movePlanner struct {
	*clusterState
	// afterMoves is the cluster with the moves so far made. It has the nodes of the input at their indexes, and then the replacements.
	afterMoves *snapshot.Snapshot
	// receivers are the existing nodes that those moves send pods to.
	receivers sets.Set[string]
	// moved has where they send each pod. It is kept up only for the default spread.
	moved movedPods
	// workloadSizes counts each workload's pods, once a move has been made.
	workloadSizes map[workload.ID]int
}

// moveRequest asks for a move.
type moveRequest struct {
	// sources are the nodes to remove. The first goingNow of them are the move's Nodes, and the others its Next.
	sources  []*node
	goingNow int
	// placed are their pods that have a place on an existing node already, and unplaced those that the planner is to place.
	placed   []placement
	unplaced []*movablePod
	// mustSave is false for a move that restores a spot share.
	mustSave bool
}

func newMovePlanner(c *clusterState) *movePlanner {
	return &movePlanner{clusterState: c, afterMoves: c.snapshot.Fork(), receivers: sets.New[string](), moved: movedPods{}}
}

// involves reports whether one of the moves so far removes the node, or sends pods to it.
func (mp *movePlanner) involves(n *node) bool {
	return mp.receivers.Has(n.name) || !mp.afterMoves.IsOpen(n.name)
}

// drainNodes empties some nodes in a snapshot. The first goingNow of them also stop counting against their pools' limits.
func drainNodes(s *snapshot.Snapshot, nodes []*node, goingNow int) {
	for i, n := range nodes {
		s.Drain(n.name, workload.Movable)
		if i < goingNow {
			s.Release(n.pool.name(), n.Claim.Status.Capacity)
		}
	}
}

// planWithPlacements makes a move in which some pods go to given nodes. The others get new nodes.
func (mp *movePlanner) planWithPlacements(ctx context.Context, sources []*node, goingNow int, placed []placement) (*Move, error) {
	fork := mp.afterMoves.Fork()
	drainNodes(fork, sources, goingNow)
	fork.CloseAll()
	hasPlace := sets.New[*movablePod]()
	for _, at := range placed {
		fork.Hold(at.node, at.pod.group.successor, 1)
		hasPlace.Insert(at.pod)
	}
	unplaced := slices.DeleteFunc(podsOf(sources), hasPlace.Has)
	return mp.planMindingSpread(ctx, fork.Input, moveRequest{sources: sources, goingNow: goingNow, placed: placed, unplaced: unplaced, mustSave: true})
}

// planFreely makes a move in which the planner chooses among new nodes and the existing ones that take pods.
func (mp *movePlanner) planFreely(ctx context.Context, request moveRequest, takesPods func(*node) bool) (*Move, error) {
	fork := mp.afterMoves.Fork()
	drainNodes(fork, request.sources, request.goingNow)
	fork.CloseIf(func(name string) bool {
		n := mp.byName[name]
		return n == nil || !takesPods(n)
	})
	move, err := mp.planMindingSpread(ctx, fork.Input, request)
	if err != nil {
		return nil, err
	}
	for _, at := range move.placements {
		// Another scheduler has not been simulated for these places, so it must be unable to choose badly.
		if at.pod.hasOtherScheduler() && len(move.placements) > 1 && !mp.eachDestinationHoldsAll(move) {
			return nil, noMargin(at.pod)
		}
		if blocked := mp.checkNodePreference(at, move); blocked != nil {
			return nil, blocked
		}
	}
	return move, nil
}

// eachDestinationHoldsAll reports whether each node that the move sends pods to has room for all of the move's pods.
func (mp *movePlanner) eachDestinationHoldsAll(move *Move) bool {
	needed := cluster.Resources{}
	for _, at := range move.placements {
		needed.Add(cluster.Requests(at.pod.group.successor), 1)
	}
	for _, at := range move.placements {
		to, used := mp.destination(at, move), cluster.Resources{}
		for _, pod := range to.Pods {
			used.Add(cluster.Requests(pod), 1)
		}
		for name, amount := range needed {
			if used[name]+amount > cluster.Amount(name, to.Node.Status.Allocatable[name]) {
				return false
			}
		}
	}
	return true
}

// destination returns the node that a placement of the move names, as it is before the move's pods arrive.
func (mp *movePlanner) destination(at placement, move *Move) *cluster.Node {
	if !at.onReplacement() {
		return mp.afterMoves.Node(at.node)
	}
	replacement := snapshot.NodeFor(&move.replacements[at.replacement], "new")
	mp.afterMoves.HoldDaemons(replacement)
	return replacement
}

// checkNodePreference refuses to move a pod to a node that its preferred node affinity scores lower than its own. The
// planner gives up a preference that it cannot meet, which is right only for a pod that has no node.
func (mp *movePlanner) checkNodePreference(at placement, move *Move) *Blocked {
	affinity := at.pod.Spec.Affinity
	if affinity == nil || affinity.NodeAffinity == nil || mp.IgnorePreferences {
		return nil
	}
	terms, err := nodeaffinity.NewPreferredSchedulingTerms(affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	if err != nil || terms.Score(mp.destination(at, move).Node) >= terms.Score(mp.info(at.pod.origin).Node) {
		return nil
	}
	return because(NoRoom, "pod %s has room only on nodes that its preferred node affinity likes less", at.pod).withPod(at.pod.Pod)
}

// plan has the planner place the unplaced pods, checks the saving, and has the filters verify the whole move.
// In the input, the sources are drained and room is held for the placed pods.
func (mp *movePlanner) plan(ctx context.Context, in planner.Input, request moveRequest) (*Move, error) {
	plan := &planner.Plan{}
	if len(request.unplaced) > 0 {
		in.Groups = plannerGroups(request.unplaced)
		var err error
		if plan, err = planner.Solve(ctx, in); err != nil {
			return nil, fmt.Errorf("planning for the pods of node %s: %w", request.sources[0].name, err)
		}
	}
	pods := map[podKey]*movablePod{}
	for _, pod := range request.unplaced {
		pods[pod.key()] = pod
	}
	if len(plan.Unplaced) > 0 {
		first := plan.Unplaced[0]
		pod := pods[podKey{first.Group.Pod.Namespace, first.Names[0]}]
		return nil, because(NoRoom, "pod %s fits on no other node, and none can be bought for it: %s", pod, first.Reason).withPod(pod.Pod)
	}
	if request.mustSave {
		if blocked := checkSaving(request.sources, plan.HourlyCost()); blocked != nil {
			return nil, blocked
		}
		if blocked := mp.narrowFleetChoices(request.sources, plan.Nodes); blocked != nil {
			return nil, blocked
		}
	}
	move := newMove(request, plan, pods)
	if err := mp.verify(ctx, move, request.sources[:request.goingNow]); err != nil {
		return nil, err
	}
	return move, nil
}

// newMove puts together a request and the plan for its unplaced pods, which are given by key. It leaves Plan unset.
func newMove(request moveRequest, plan *planner.Plan, pods map[podKey]*movablePod) *Move {
	going := request.sources[:request.goingNow]
	move := &Move{Price: totalPrice(request.sources), ReplacementPrice: plan.HourlyCost(), nodesPrice: totalPrice(going)}
	for _, n := range going {
		move.Nodes = append(move.Nodes, n.name)
	}
	for _, n := range request.sources[request.goingNow:] {
		move.Next = append(move.Next, n.name)
	}

	add := func(at placement) {
		if slices.Contains(going, at.pod.origin) {
			move.placements = append(move.placements, at)
		}
	}
	addShares := func(shares []planner.Share, at placement) {
		for _, share := range shares {
			for _, name := range share.Names {
				at.pod = pods[podKey{share.Group.Pod.Namespace, name}]
				add(at)
			}
		}
	}
	for _, at := range request.placed {
		add(at)
	}
	for _, existing := range plan.Existing {
		addShares(existing.Pods, placement{node: existing.NodeName})
	}
	for _, replacement := range plan.Nodes {
		before := len(move.placements)
		addShares(replacement.Pods, placement{replacement: len(move.replacements)})
		// A node that only the pods of Next need is left for their move to buy.
		if len(move.placements) > before {
			replacement.Pods = nil
			move.replacements = append(move.replacements, replacement)
		}
	}
	return move
}

// verify sets the Plan of a move of the nodes, if the filters accept it and the nodes can be drained eviction by eviction.
func (mp *movePlanner) verify(ctx context.Context, move *Move, nodes []*node) (err error) {
	fork := mp.afterMoves.Fork()
	drainNodes(fork, nodes, len(nodes))
	fork.Groups = joinCapacityTypes(plannerGroups(podsOf(nodes)))
	if move.Plan, err = move.confirm(ctx, fork); err != nil {
		return err
	}

	drains := drain.Move{Input: fork.Input, Plan: move.Plan, Limit: mp.Pods.Limit}
	for _, n := range nodes {
		drains.Nodes = append(drains.Nodes, drain.Node{Node: mp.info(n).Node, Pods: mp.info(n).Pods})
	}
	_, err = drain.Verify(ctx, drains)
	if stuck, is := errors.AsType[*drain.StuckError](err); is {
		return &Blocked{Cause: EvictionOrder, Message: stuck.Error(), Pod: stuck.Pod}
	}
	if dependency, is := errors.AsType[*drain.DependencyError](err); is {
		return &Blocked{Cause: Busy, Message: dependency.Error(), Pod: dependency.Pod}
	}
	return err
}

// apply makes a move in afterMoves, so that the next is planned on top of it.
func (mp *movePlanner) apply(move *Move) {
	move.baseline = mp.baselineOf(move)
	if mp.problem.Replicas != nil {
		mp.moved = mp.movedAfter(move)
	}
	nodes := make([]*node, len(move.Nodes))
	for i, name := range move.Nodes {
		nodes[i] = mp.byName[name]
	}
	drainNodes(mp.afterMoves, nodes, len(nodes))
	for _, name := range mp.afterMoves.Apply(move.Plan, "Replacement") {
		mp.afterMoves.HoldDaemons(mp.afterMoves.Node(name))
	}
	for _, existing := range move.Plan.Existing {
		mp.receivers.Insert(existing.NodeName)
	}
}

func (mp *movePlanner) baselineOf(move *Move) baseline {
	if mp.workloadSizes == nil {
		mp.workloadSizes = mp.countReplicas(func(*node) bool { return true })
	}
	b := baseline{replicas: map[workload.ID]int{}, movableCount: mp.movableCount}
	for _, at := range move.placements {
		if id := mp.Pods.Workload(at.pod.Pod); mp.workloadSizes[id] > 0 {
			b.replicas[id] = mp.workloadSizes[id]
		}
	}
	return b
}
