package headroom

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// mostHearings is how often a seat is judged. One that depends on other pods may be refused only for coming too soon.
const mostHearings = 4

// keep returns the held seats that are still wanted and that the filters still accept. It packs nothing.
func (q *Request) keep(ctx context.Context, s *stage) (Layout, error) {
	waiting := q.heldMoves(s)
	nodes := withDaemons(s.Cluster, waiting)
	var accepted []planner.Assignment
	for hearing := 0; hearing < mostHearings && len(waiting) > 0; hearing++ {
		moves := slices.Concat(accepted, waiting)
		refusals, err := s.Filters.Verify(ctx, nodes, moves)
		if err != nil {
			return nil, fmt.Errorf("judging the spare room: %w", err)
		}
		waiting = nil
		for _, refusal := range refusals {
			move := &moves[refusal.Assignment]
			if move.Count -= refusal.Count; dependsOnOthers(move.Pod) {
				waiting = append(waiting, planner.Assignment{Pod: move.Pod, Node: move.Node, Count: refusal.Count})
			}
		}
		accepted = slices.DeleteFunc(moves, func(move planner.Assignment) bool { return move.Count == 0 })
	}
	kept := Layout{}
	for _, move := range accepted {
		buffer, _ := Of(move.Pod)
		kept.add(nodes[move.Node].Node.Name, buffer, move.Count)
	}
	return kept, nil
}

// heldMoves lists the held seats on open nodes. A buffer that has shrunk leaves first the nodes that it can free.
func (q *Request) heldMoves(s *stage) []planner.Assignment {
	homes, rank := map[string][]string{}, map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(q.Held)) {
		if _, exists := s.index[name]; !exists || s.node(name).Closed {
			continue
		}
		for buffer := range q.Held[name] {
			homes[buffer] = append(homes[buffer], name)
		}
		if rank[name] = q.Held[name].Total(); !q.Idle.Has(name) {
			rank[name] += MaxReplicas
		}
	}
	var moves []planner.Assignment
	for _, b := range q.Buffers {
		slices.SortStableFunc(homes[b.Name], func(x, y string) int { return cmp.Compare(rank[y], rank[x]) })
		var own []planner.Assignment
		left := b.Replicas
		for _, name := range homes[b.Name] {
			if count := min(q.Held[name][b.Name], left); count > 0 {
				own, left = append(own, planner.Assignment{Pod: b.Pod, Node: s.index[name], Count: count}), left-count
			}
		}
		moves = append(moves, inTurns(own, b.Pod, s.Cluster.Nodes)...)
	}
	return moves
}

// inTurns orders a spread pod's moves as they could be bound: one to each domain, and then the next.
func inTurns(moves []planner.Assignment, pod *corev1.Pod, nodes []cluster.Node) []planner.Assignment {
	var key string
	for _, c := range pod.Spec.TopologySpreadConstraints {
		if c.WhenUnsatisfiable == corev1.DoNotSchedule && (key == "" || key == corev1.LabelHostname) {
			key = c.TopologyKey
		}
	}
	if key == "" {
		return moves
	}
	var turns [][]planner.Assignment
	taken := map[string]int{}
	for ; len(moves) > 0; moves = slices.DeleteFunc(moves, func(move planner.Assignment) bool { return move.Count == 0 }) {
		for i := range moves {
			domain := nodes[moves[i].Node].Node.Labels[key]
			if taken[domain] == len(turns) {
				turns = append(turns, nil)
			}
			turns[taken[domain]] = append(turns[taken[domain]], planner.Assignment{Pod: pod, Node: moves[i].Node, Count: 1})
			taken[domain]++
			moves[i].Count--
		}
	}
	return slices.Concat(turns...)
}

func dependsOnOthers(pod *corev1.Pod) bool {
	near, _ := cluster.RequiredAffinity(pod)
	return len(near) > 0 || len(pod.Spec.TopologySpreadConstraints) > 0
}

// withDaemons returns the nodes, with the DaemonSet pods that are yet to come on those that the moves go to.
func withDaemons(snapshot cluster.Snapshot, moves []planner.Assignment) []cluster.Node {
	daemons := snapshot.DaemonPods()
	nodes := slices.Clone(snapshot.Nodes)
	for _, move := range moves {
		if node := &nodes[move.Node]; node.AwaitsDaemons {
			node.Pods, node.Requested, node.AwaitsDaemons = slices.Concat(node.Pods, node.MissingDaemons(daemons)), nil, false
		}
	}
	return nodes
}
