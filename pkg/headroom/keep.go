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
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/snapshot"
)

// maxFilterRounds is how often a slot is put to the filters. A pod that depends on others may be refused only for coming before them.
const maxFilterRounds = 4

// keep returns the held slots that are still wanted and that the filters still accept. It packs nothing.
func (r *Request) keep(ctx context.Context, s *snapshot.Snapshot) (Layout, error) {
	waiting := r.heldAssignments(s)
	s = s.Fork()
	nodes := s.Cluster.Nodes
	for _, assignment := range waiting {
		s.HoldDaemons(&nodes[assignment.Node])
	}
	var accepted []planner.Assignment
	for round := 0; round < maxFilterRounds && len(waiting) > 0; round++ {
		assignments := slices.Concat(accepted, waiting)
		refusals, err := s.Filters.Verify(ctx, nodes, assignments)
		if err != nil {
			return nil, fmt.Errorf("judging the spare room: %w", err)
		}
		waiting = nil
		for _, refusal := range refusals {
			assignment := &assignments[refusal.Assignment]
			if assignment.Count -= refusal.Count; dependsOnOthers(assignment.Pod) {
				waiting = append(waiting, planner.Assignment{Pod: assignment.Pod, Node: assignment.Node, Count: refusal.Count})
			}
		}
		accepted = slices.DeleteFunc(assignments, func(assignment planner.Assignment) bool { return assignment.Count == 0 })
	}
	kept := Layout{}
	for _, assignment := range accepted {
		buffer, _ := Of(assignment.Pod)
		kept.add(nodes[assignment.Node].Node.Name, buffer, assignment.Count)
	}
	return kept, nil
}

// heldAssignments lists the held slots on open nodes. A buffer that has shrunk loses first those on idle nodes,
// and there those on the nodes with the fewest, so that whole nodes are freed.
func (r *Request) heldAssignments(s *snapshot.Snapshot) []planner.Assignment {
	nodesOf, rank := map[string][]string{}, map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(r.Held)) {
		if !s.IsOpen(name) {
			continue
		}
		for buffer := range r.Held[name] {
			nodesOf[buffer] = append(nodesOf[buffer], name)
		}
		if rank[name] = r.Held[name].Total(); !r.Idle.Has(name) {
			rank[name] += MaxReplicas
		}
	}
	var assignments []planner.Assignment
	for _, b := range r.Buffers {
		slices.SortStableFunc(nodesOf[b.Name], func(x, y string) int { return cmp.Compare(rank[y], rank[x]) })
		var own []planner.Assignment
		left := b.Replicas
		for _, name := range nodesOf[b.Name] {
			if count := min(r.Held[name][b.Name], left); count > 0 {
				own, left = append(own, planner.Assignment{Pod: b.Pod, Node: s.Index(name), Count: count}), left-count
			}
		}
		assignments = append(assignments, roundRobin(own, b.Pod, s.Cluster.Nodes)...)
	}
	return assignments
}

// roundRobin orders the assignments of a pod with a DoNotSchedule spread as they could be bound: one to each domain, and then the next.
func roundRobin(assignments []planner.Assignment, pod *corev1.Pod, nodes []cluster.Node) []planner.Assignment {
	var key string
	for _, c := range pod.Spec.TopologySpreadConstraints {
		if c.WhenUnsatisfiable == corev1.DoNotSchedule && (key == "" || key == corev1.LabelHostname) {
			key = c.TopologyKey
		}
	}
	if key == "" {
		return assignments
	}
	var turns [][]planner.Assignment
	taken := map[string]int{}
	for ; len(assignments) > 0; assignments = slices.DeleteFunc(assignments, func(assignment planner.Assignment) bool { return assignment.Count == 0 }) {
		for i := range assignments {
			domain := nodes[assignments[i].Node].Node.Labels[key]
			if taken[domain] == len(turns) {
				turns = append(turns, nil)
			}
			turns[taken[domain]] = append(turns[taken[domain]], planner.Assignment{Pod: pod, Node: assignments[i].Node, Count: 1})
			taken[domain]++
			assignments[i].Count--
		}
	}
	return slices.Concat(turns...)
}

func dependsOnOthers(pod *corev1.Pod) bool {
	near, _ := cluster.RequiredAffinity(pod)
	return len(near) > 0 || len(pod.Spec.TopologySpreadConstraints) > 0
}
