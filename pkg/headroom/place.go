package headroom

import (
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/snapshot"
)

// Request asks where the buffers' spare pods go.
type Request struct {
	// Input has no spare pods. Its groups are the real pods that wait for a node, which are served first.
	planner.Input
	Buffers []Buffer
	// Held is the Layout of the last result. A spare pod keeps its slot for as long as it fits there.
	Held Layout
	// Idle names the nodes that no real pod needs. Spendable are those of them that could be given up for pending pods.
	Idle      sets.Set[string]
	Spendable []Spendable
	// Vacate are idle nodes whose slots are to move to Hosts, which are not idle, if all of a node's fit there.
	Vacate []string
	Hosts  sets.Set[string]
	// Paused says, by buffer, why it is to get no new slots just now.
	Paused map[string]string
	// MaxPods bounds the spare pods that get a new slot, and with them the planner's time.
	MaxPods int
	// Solve is planner.Solve, or a guard around it.
	Solve func(context.Context, planner.Input) (*planner.Plan, error)
}

// Result is where the buffers' spare pods go.
type Result struct {
	// Layout has the slots on the request's nodes, and Purchases the nodes to buy for the rest.
	// Spare pods that fit on the nodes that pending pods will get are in neither.
	Layout    Layout
	Purchases []planner.Node
	// Obstacles says, by buffer, why some of its pods have no slot.
	Obstacles map[string]string
	// Yielded are the nodes that buffers leave, so that pending pods can have their share of a pool's limits.
	Yielded []string
	// Partial is set if MaxPods left out pods that may well find a slot, and Unfinished if asking again at once would get further.
	Partial, Unfinished bool
}

// plannedPrefix begins the names, in a snapshot, of the nodes that are planned for real pods.
const plannedPrefix = "Planned"

// Place finds slots for the buffers' pods. While all keep their slots and no node is to be vacated, it runs the filters
// once and does not call the planner.
func Place(ctx context.Context, r Request) (*Result, error) {
	before := snapshot.New(r.Input)
	kept, err := r.keep(ctx, before)
	if err != nil {
		return nil, err
	}
	result := &Result{Layout: kept, Obstacles: map[string]string{}}
	// s is the cluster with room set aside for the pending pods, and without spare ones.
	s := before.Fork()
	if len(r.Groups) > 0 && len(r.Spendable)+len(r.Vacate)+len(r.missing(kept)) > 0 {
		if result.Yielded, err = r.servePending(ctx, s); err != nil {
			return nil, err
		}
		if result.Layout, err = r.keep(ctx, s); err != nil {
			return nil, err
		}
	}

	missing := r.missing(result.Layout)
	var groups []nodeless.Group
	for i := range r.Buffers {
		switch b := &r.Buffers[i]; {
		case missing[b.Name] == 0:
		case r.Paused[b.Name] != "":
			result.Obstacles[b.Name] = r.Paused[b.Name]
		default:
			groups = append(groups, b.group(min(missing[b.Name], max(r.MaxPods/len(missing), 1))))
		}
	}
	if len(groups) > 0 {
		withSpare := r.withSlots(s, result.Layout)
		withSpare.Groups = groups
		plan, err := r.Solve(ctx, withSpare.Input)
		if err != nil {
			return nil, err
		}
		awaitsNodes := result.addPlan(plan, before)
		result.Partial = slices.ContainsFunc(groups, func(group nodeless.Group) bool {
			buffer, _ := Of(group.Pod)
			return len(group.Names) < missing[buffer] && result.Obstacles[buffer] == ""
		})
		result.Unfinished = result.Partial && !awaitsNodes
	}
	if len(result.Purchases) == 0 && !result.Partial {
		if result.Layout, err = r.vacate(ctx, s, result.Layout); err != nil {
			return nil, err
		}
	}
	return result, nil
}

// addPlan takes in a plan for spare pods. It reports whether the plan puts some on nodes that are not among the
// existing ones, because they have yet to be bought for pending pods.
func (r *Result) addPlan(plan *planner.Plan, existing *snapshot.Snapshot) (awaitsNodes bool) {
	r.Purchases = plan.Nodes
	for _, placement := range plan.Existing {
		if existing.Index(placement.NodeName) < 0 {
			awaitsNodes = true
			continue
		}
		for _, share := range placement.Pods {
			buffer, _ := Of(share.Group.Pod)
			r.Layout.add(placement.NodeName, buffer, len(share.Names))
		}
	}
	for _, unplaced := range plan.Unplaced {
		buffer, _ := Of(unplaced.Group.Pod)
		r.Obstacles[buffer] = unplaced.Reason
	}
	return awaitsNodes
}

// missing counts the pods without a slot, for each buffer that has some.
func (r *Request) missing(layout Layout) map[string]int {
	missing := make(map[string]int, len(r.Buffers))
	for _, b := range r.Buffers {
		missing[b.Name] = b.Replicas
	}
	for _, slots := range layout {
		for buffer, count := range slots {
			missing[buffer] -= count
		}
	}
	maps.DeleteFunc(missing, func(_ string, count int) bool { return count <= 0 })
	return missing
}

// withSlots returns a fork of the snapshot that has the spare pods of a layout.
func (r *Request) withSlots(s *snapshot.Snapshot, layout Layout) *snapshot.Snapshot {
	fork, byName := s.Fork(), ByName(r.Buffers)
	for node, slots := range layout {
		for _, buffer := range slices.Sorted(maps.Keys(slots)) {
			fork.Hold(node, byName[buffer].Pod, slots[buffer])
		}
	}
	return fork
}

// ByName indexes the buffers.
func ByName(buffers []Buffer) map[string]*Buffer {
	byName := make(map[string]*Buffer, len(buffers))
	for i := range buffers {
		byName[buffers[i].Name] = &buffers[i]
	}
	return byName
}

// Extend returns the plan for an input with the buffers' pods added: in the room that the real pods
// leave, and on further nodes. The real pods' part is unchanged.
func Extend(ctx context.Context, in planner.Input, plan *planner.Plan, buffers []Buffer) (*planner.Plan, error) {
	s := snapshot.New(in)
	s.Groups = nil
	for i := range buffers {
		if b := &buffers[i]; b.Replicas > 0 {
			s.Groups = append(s.Groups, b.group(b.Replicas))
		}
	}
	if len(s.Groups) == 0 {
		return plan, nil
	}
	planned := s.Apply(plan, plannedPrefix)
	spare, err := planner.Solve(ctx, s.Input)
	if err != nil {
		return nil, err
	}
	both := &planner.Plan{Nodes: slices.Concat(plan.Nodes, spare.Nodes), Existing: slices.Clone(plan.Existing), Unplaced: slices.Concat(plan.Unplaced, spare.Unplaced)}
	for _, placement := range spare.Existing {
		i := slices.Index(planned, placement.NodeName)
		if i < 0 {
			both.Existing = append(both.Existing, placement)
			continue
		}
		node, requests := &both.Nodes[i], cluster.Resources{}
		for name, quantity := range node.Requests {
			requests[name] = cluster.Amount(name, quantity)
		}
		for _, share := range placement.Pods {
			requests.Add(in.Filters.View(share.Group.Pod).Requests, len(share.Names))
		}
		node.Pods, node.Requests = slices.Concat(node.Pods, placement.Pods), requests.List()
	}
	return both, nil
}
