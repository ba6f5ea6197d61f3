package headroom

import (
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// Request asks where the buffers' pods sit.
type Request struct {
	// Input has no spare pods. Its groups are the real pods that wait for a node, and come first.
	planner.Input
	Buffers []Buffer
	// Held is the last answer. A pod keeps its seat for as long as it fits there.
	Held Layout
	// Idle names the nodes that no real pod needs. Spendable are those of them that could yield to waiting pods.
	Idle      sets.Set[string]
	Spendable []Spendable
	// Vacate are idle nodes to free of their seats, if all of a node's fit on the Hosts, which are not idle.
	Vacate []string
	Hosts  sets.Set[string]
	// Paused says, by buffer, why it is to get no new seats just now.
	Paused map[string]string
	// MaxPods bounds the pods that are seated anew, and with them the planner's time.
	MaxPods int
	// Solve is planner.Solve, or a guard around it.
	Solve func(context.Context, planner.Input) (*planner.Plan, error)
}

// Result is where the buffers' pods sit.
type Result struct {
	// Layout has the seats on the question's nodes, and Purchases the nodes to buy for the rest.
	// Pods that fit on the nodes that waiting pods will get are in neither.
	Layout    Layout
	Purchases []planner.Node
	// Obstacles says, by buffer, why some of its pods have no seat.
	Obstacles map[string]string
	// Yielded are the nodes that buffers leave, so that waiting pods can have their share of a pool's limits.
	Yielded []string
	// Partial is set if Most left out pods that may well find a seat, and Unfinished if asking again at once would get further.
	Partial, Unfinished bool
}

// Place seats the buffers' pods. While all keep their seats and no node is to be vacated, it costs one verification and no solve.
func Place(ctx context.Context, q Request) (*Result, error) {
	s := newStage(q.Input)
	kept, err := q.keep(ctx, s)
	if err != nil {
		return nil, err
	}
	answer := &Result{Layout: kept, Obstacles: map[string]string{}}
	if len(q.Groups) > 0 && len(q.Spendable)+len(q.Vacate)+len(q.missing(kept)) > 0 {
		if answer.Yielded, err = q.serveWaiting(ctx, s); err != nil {
			return nil, err
		}
		if answer.Layout, err = q.keep(ctx, s); err != nil {
			return nil, err
		}
	}

	missing := q.missing(answer.Layout)
	for i := range q.Buffers {
		switch b := &q.Buffers[i]; {
		case missing[b.Name] == 0:
		case q.Paused[b.Name] != "":
			answer.Obstacles[b.Name] = q.Paused[b.Name]
		default:
			s.Groups = append(s.Groups, b.group(min(missing[b.Name], max(q.MaxPods/len(missing), 1))))
		}
	}
	bare := newStage(s.Input)
	if len(s.Groups) > 0 {
		q.furnish(s, answer.Layout)
		plan, err := q.Solve(ctx, s.Input)
		if err != nil {
			return nil, err
		}
		answer.enter(plan, s, missing)
	}
	if len(answer.Purchases) == 0 && !answer.Partial {
		if answer.Layout, err = q.vacate(ctx, bare, answer.Layout); err != nil {
			return nil, err
		}
	}
	return answer, nil
}

func (a *Result) enter(plan *planner.Plan, s *stage, missing map[string]int) {
	a.Purchases = plan.Nodes
	awaited := false
	for _, placement := range plan.Existing {
		if _, planned := s.planned[placement.NodeName]; planned {
			awaited = true
			continue
		}
		for _, share := range placement.Pods {
			buffer, _ := Of(share.Group.Pod)
			a.Layout.add(placement.NodeName, buffer, len(share.Names))
		}
	}
	for _, u := range plan.Unplaced {
		buffer, _ := Of(u.Group.Pod)
		a.Obstacles[buffer] = u.Reason
	}
	for _, group := range s.Groups {
		buffer, _ := Of(group.Pod)
		a.Partial = a.Partial || len(group.Names) < missing[buffer] && a.Obstacles[buffer] == ""
	}
	a.Unfinished = a.Partial && !awaited
}

// missing counts the pods without a seat, for each buffer that has some.
func (q *Request) missing(layout Layout) map[string]int {
	missing := make(map[string]int, len(q.Buffers))
	for _, b := range q.Buffers {
		missing[b.Name] = b.Replicas
	}
	for _, seats := range layout {
		for buffer, count := range seats {
			missing[buffer] -= count
		}
	}
	maps.DeleteFunc(missing, func(_ string, count int) bool { return count <= 0 })
	return missing
}

func (q *Request) furnish(s *stage, layout Layout) {
	byName := ByName(q.Buffers)
	for node, seats := range layout {
		for _, buffer := range slices.Sorted(maps.Keys(seats)) {
			s.seat(node, byName[buffer].Pod, seats[buffer])
		}
	}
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
	s := newStage(in)
	for i := range buffers {
		if b := &buffers[i]; b.Replicas > 0 {
			s.Groups = append(s.Groups, b.group(b.Replicas))
		}
	}
	if len(s.Groups) == 0 {
		return plan, nil
	}
	s.enact(plan)
	spare, err := planner.Solve(ctx, s.Input)
	if err != nil {
		return nil, err
	}
	both := &planner.Plan{Nodes: slices.Concat(plan.Nodes, spare.Nodes), Existing: slices.Clone(plan.Existing), Unplaced: slices.Concat(plan.Unplaced, spare.Unplaced)}
	for _, placement := range spare.Existing {
		i, planned := s.planned[placement.NodeName]
		if !planned {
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
