package consolidate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/drain"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// world is the snapshot with this pass's moves made, for the planner and the filters to judge the next.
type world struct {
	*reading
	// nodes has the snapshot's in their order, and then the new ones.
	nodes []cluster.Node
	pools []planner.Pool
	// received are the nodes that the moves send pods to.
	received sets.Set[string]
	replicas map[workload.ID]int
	// moved has, by the resident's index, where the moves send each pod.
	moved map[int]location
}

func newWorld(r *reading) *world {
	return &world{reading: r, nodes: slices.Clone(r.Cluster.Nodes), pools: slices.Clone(r.Pools), received: sets.New[string](), moved: map[int]location{}}
}

// without returns the world with some nodes emptied. The first few no longer count against their pools' limits.
func (w *world) without(sources []*node, released int) planner.Input {
	in := w.Input.Input
	in.Cluster.Nodes, in.Pools = slices.Clone(w.nodes), slices.Clone(w.pools)
	for i, n := range sources {
		w.vacate(&in.Cluster.Nodes[n.index])
		in.Cluster.Nodes[n.index].Closed = true
		if i < released {
			planner.Charge(in.Pools, n.pool.NodePool.Name, n.Claim.Status.Capacity, -1)
		}
	}
	return in
}

func hold(view *cluster.Node, r *resident) {
	view.Pods, view.Requested = append(slices.Clip(view.Pods), r.group.judged), nil
}

// build makes a move of the sources, of which the first few go now. The pods that have no seat get new nodes.
func (w *world) build(ctx context.Context, sources []*node, now int, seats []seat) (*Move, error) {
	in := w.without(sources, now)
	for i := range in.Cluster.Nodes {
		in.Cluster.Nodes[i].Closed = true
	}
	seated := sets.New[*resident]()
	for _, at := range seats {
		hold(&in.Cluster.Nodes[w.byName[at.node].index], at.resident)
		seated.Insert(at.resident)
	}
	return w.complete(ctx, in, sources, now, seats, slices.DeleteFunc(residentsOf(sources), seated.Has), w.saves(sources))
}

// plan is build with the planner's own choice among the nodes that are open.
func (w *world) plan(ctx context.Context, sources []*node, now int, residents []*resident, open func(*node) bool, worth appraisal) (*Move, error) {
	in := w.without(sources, now)
	for i := range in.Cluster.Nodes {
		in.Cluster.Nodes[i].Closed = in.Cluster.Nodes[i].Closed || i >= len(w.reading.nodes) || !open(w.reading.nodes[i])
	}
	move, err := w.complete(ctx, in, sources, now, nil, residents, worth)
	if err != nil {
		return nil, err
	}
	for _, at := range move.seats {
		// Nobody has rehearsed these places, so only one that leaves the scheduler no choice will do.
		if at.group.unsteered && len(move.seats) > 1 && !w.roomy(move) {
			return nil, noMargin(at.resident)
		}
		if stay := w.lostPreference(at, move); stay != nil {
			return nil, stay
		}
	}
	return move, nil
}

// roomy reports whether each node that the move sends pods to has room for all of them, so that their order is no matter.
func (w *world) roomy(move *Move) bool {
	needed := cluster.Resources{}
	for _, at := range move.seats {
		needed.Add(cluster.Requests(at.group.judged), 1)
	}
	for _, at := range move.seats {
		view, used := w.viewOf(at, move), cluster.Resources{}
		for _, pod := range view.Pods {
			used.Add(cluster.Requests(pod), 1)
		}
		for name, amount := range needed {
			if used[name]+amount > cluster.Amount(name, view.Node.Status.Allocatable[name]) {
				return false
			}
		}
	}
	return true
}

func (w *world) viewOf(at seat, move *Move) cluster.Node {
	if at.node == "" {
		return expected(&move.purchases[at.purchase], "new", w.Cluster)
	}
	return w.nodes[w.byName[at.node].index]
}

// lostPreference refuses a saving that comes from a node that the pod likes less. The planner gives
// up a preference that it cannot buy, which is right only for a pod that has no node.
func (w *world) lostPreference(at seat, move *Move) *Blocked {
	affinity := at.Spec.Affinity
	if affinity == nil || affinity.NodeAffinity == nil || w.IgnorePreferences {
		return nil
	}
	terms, err := nodeaffinity.NewPreferredSchedulingTerms(affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	if err != nil || terms.Score(w.viewOf(at, move).Node) >= terms.Score(w.view(at.home).Node) {
		return nil
	}
	return because(NoRoom, "pod %s has room only on nodes that its preferred node affinity likes less", at.resident).about(at.resident)
}

// appraisal says why a plan's new nodes are not worth buying, and may narrow them so that they are. It is nil
// for a move that need not save.
type appraisal func(*planner.Plan) *Blocked

// saves is the appraisal of a move that is to save money.
func (r *reading) saves(sources []*node) appraisal {
	return func(plan *planner.Plan) *Blocked {
		if stay := shortfall(sources, plan.HourlyCost()); stay != nil {
			return stay
		}
		return r.narrow(sources, plan.Nodes)
	}
}

// complete has the planner place the rest of the pods: as cheaply as it can, or else so that they stay spread.
func (w *world) complete(ctx context.Context, in planner.Input, sources []*node, now int, seats []seat, rest []*resident, worth appraisal) (*Move, error) {
	in.Leaving, in.Cheapest = nil, true
	if worth == nil {
		return w.moveFor(ctx, w.keepingSpread(in, rest), sources, now, seats, rest, func(*planner.Plan) *Blocked { return nil })
	}
	move, err := w.moveFor(ctx, in, sources, now, seats, rest, worth)
	// Where another scheduler will put a pod is not ours to choose. The goal has left it room to spread.
	if err != nil || len(rest) == 0 && slices.ContainsFunc(seats, func(at seat) bool { return at.group.unsteered }) {
		return move, err
	}
	loss := w.lossOf(move, rest)
	if loss == nil {
		return move, nil
	}
	kept, err := w.moveFor(ctx, w.keepingSpread(in, rest), sources, now, seats, rest, worth)
	if err != nil && !isStay(err) {
		return nil, err
	}
	if err == nil && !loss.paidFor(move, kept.Saving()) {
		if lesser := w.lossOf(kept, rest); lesser == nil || lesser.waiver < loss.waiver && lesser.paidFor(kept, 0) {
			return kept, nil
		}
	}
	if loss.paidFor(move, 0) {
		return move, nil
	}
	return nil, loss.stay
}

// keepingSpread tells the planner where the pods come from, and lets it pay to keep them spread.
func (w *world) keepingSpread(in planner.Input, residents []*resident) planner.Input {
	in.Cheapest = false
	for i, r := range residents {
		if i == 0 || r.home != residents[i-1].home {
			in.Leaving = append(in.Leaving, cluster.Node{Node: w.view(r.home).Node})
		}
		last := &in.Leaving[len(in.Leaving)-1]
		last.Pods = append(last.Pods, r.Pod)
	}
	return in
}

// moveFor plans for the rest of the pods, appraises that, and has the filters verify the whole.
func (w *world) moveFor(ctx context.Context, in planner.Input, sources []*node, now int, seats []seat, rest []*resident, worth appraisal) (*Move, error) {
	plan := &planner.Plan{}
	if in.Groups = groupsOf(rest); len(rest) > 0 {
		var err error
		if plan, err = planner.Solve(ctx, in); err != nil {
			return nil, fmt.Errorf("planning for the pods of node %s: %w", sources[0].name, err)
		}
	}
	byName := map[podName]*resident{}
	for _, r := range rest {
		byName[podName{r.Namespace, r.Name}] = r
	}
	if len(plan.Unplaced) > 0 {
		first := plan.Unplaced[0]
		r := byName[podName{first.Group.Pod.Namespace, first.Names[0]}]
		return nil, because(NoRoom, "pod %s fits on no other node, and none can be bought for it: %s", r, first.Reason).about(r)
	}
	if stay := worth(plan); stay != nil {
		return nil, stay
	}

	move := &Move{ReplacementPrice: plan.HourlyCost(), replicas: map[workload.ID]int{}}
	move.Price, _ = sums(sources)
	move.ownPrice, _ = sums(sources[:now])
	for i, n := range sources {
		if i < now {
			move.Nodes = append(move.Nodes, n.name)
		} else {
			move.Next = append(move.Next, n.name)
		}
	}
	seatAll := func(shares []planner.Share, at seat) {
		for _, share := range shares {
			for _, name := range share.Names {
				at.resident = byName[podName{share.Group.Pod.Namespace, name}]
				seats = append(seats, at)
			}
		}
	}
	seats = slices.Clone(seats)
	for _, placement := range plan.Existing {
		seatAll(placement.Pods, seat{node: placement.NodeName})
	}
	later := func(at seat) bool { return !slices.Contains(sources[:now], at.home) }
	for _, purchase := range plan.Nodes {
		first := len(seats)
		// A node that only the later instalments need is theirs to buy.
		if seatAll(purchase.Pods, seat{purchase: len(move.purchases)}); slices.ContainsFunc(seats[first:], func(at seat) bool { return !later(at) }) {
			purchase.Pods = nil
			move.purchases = append(move.purchases, purchase)
		}
	}
	move.seats = slices.DeleteFunc(seats, later)

	question := w.without(sources[:now], now)
	question.Groups = joinSides(groupsOf(residentsOf(sources[:now])))
	var err error
	if move.Plan, err = move.Confirm(ctx, question); err != nil {
		return nil, err
	}
	if err := w.verifyOrder(ctx, question, move.Plan, sources[:now]); err != nil {
		return nil, err
	}
	return move, nil
}

// verifyOrder returns a *Stay if the drain of the sources would never end.
func (w *world) verifyOrder(ctx context.Context, question planner.Input, plan *planner.Plan, sources []*node) error {
	move := drain.Move{Input: question, Plan: plan, Limit: w.Pods.Limit}
	for _, n := range sources {
		move.Nodes = append(move.Nodes, drain.Node{Node: w.view(n).Node, Pods: w.view(n).Pods})
	}
	_, err := drain.Verify(ctx, move)
	if stuck, is := errors.AsType[*drain.StuckError](err); is {
		return &Blocked{Cause: EvictionOrder, Message: stuck.Error(), Pod: stuck.Pod}
	}
	if dependency, is := errors.AsType[*drain.DependencyError](err); is {
		return &Blocked{Cause: Busy, Message: dependency.Error(), Pod: dependency.Pod}
	}
	return err
}

// make enters a move in the world.
func (w *world) make(move *Move) {
	if w.replicas == nil {
		w.replicas = w.reading.replicas(func(*node) bool { return true })
	}
	move.demand = w.demand()
	maps.Copy(w.moved, w.destinations(move))
	sources := make([]*node, len(move.Nodes))
	for i, name := range move.Nodes {
		sources[i] = w.byName[name]
	}
	in := w.without(sources, len(sources))
	w.nodes, w.pools = in.Cluster.Nodes, in.Pools
	first := len(w.nodes)
	for i := range move.purchases {
		purchase := &move.purchases[i]
		w.nodes = append(w.nodes, expected(purchase, fmt.Sprintf("bought-%d", len(w.nodes)), w.Cluster))
		planner.Charge(w.pools, purchase.Pool.Name, purchase.Charge, 1)
	}
	for _, at := range move.seats {
		if at.node == "" {
			hold(&w.nodes[first+at.purchase], at.resident)
		} else {
			hold(&w.nodes[w.byName[at.node].index], at.resident)
			w.received.Insert(at.node)
		}
		if owner := w.Pods.Workload(at.Pod); w.replicas[owner] > 0 {
			move.replicas[owner] = w.replicas[owner]
		}
		move.unsteered = move.unsteered || at.group.unsteered
	}
}
