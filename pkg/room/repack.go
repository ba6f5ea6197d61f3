package room

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// maxRepacked is how many nodes are replaced at most to fit some pods within a pool's limits.
const maxRepacked = 64

// lowestPriorities returns, for each of the input's pools, the lowest priority among the pods that it runs or awaits. It is
// the highest possible for a pool without limits or without nodes, and the lowest for one whose nodes are all empty.
func (s *Search) lowestPriorities() []int32 {
	lowest := slices.Repeat([]int32{math.MaxInt32}, len(s.in.Pools))
	for i, pool := range s.in.Pools {
		if len(pool.NodePool.Spec.Limits) == 0 {
			continue
		}
		nodes, empty := s.nodesOf(pool.NodePool.Name), true
		for _, name := range nodes {
			for _, pod := range s.snapshot.Node(name).Pods {
				if workload.Movable(pod) {
					lowest[i], empty = min(lowest[i], priority(pod)), false
				}
			}
		}
		if empty && len(nodes) > 0 {
			lowest[i] = math.MinInt32
		}
	}
	return lowest
}

// nodesOf returns the pool's open nodes, in order of name.
func (s *Search) nodesOf(pool string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.in.Claims)), func(name string) bool { return !s.open(name) || s.poolOf(name) != pool })
}

// findAtLimits adds a need for each pool that only its limits keep from buying a node for the pods, and that runs
// a pod of lower priority. Pods that outrank none wait their turn, as a limit means them to.
func (s *Search) findAtLimits(ctx context.Context, pods []*corev1.Pod) error {
	for i, pool := range s.in.Pools {
		if priority(pods[0]) <= s.lowestPriority[i] {
			continue
		}
		if reason, err := s.planAlone(ctx, s.snapshot.Fork(), pool, pods[0]); err != nil {
			return err
		} else if reason == "" {
			s.Needs = append(s.Needs, Need{Pool: pool.NodePool.Name, Pods: pods})
		}
	}
	return nil
}

// repack plans the pods of some of a pool's nodes afresh, with the waiting pods and within the limits. It takes
// as few nodes as it can, and the emptiest, since those count the most against the limits for what they hold.
func (s *Search) repack(ctx context.Context, need Need) (*Move, error) {
	var blocked error
	nodes := slices.DeleteFunc(s.nodesOf(need.Pool), func(name string) bool {
		err := s.checkDisruptable(name)
		blocked = cmp.Or(blocked, err)
		return err != nil
	})
	if len(nodes) == 0 {
		return nil, fmt.Errorf("none of its nodes can be replaced: %w", blocked)
	}
	load, outranks := map[string]float64{}, map[string]bool{}
	for _, name := range nodes {
		load[name] = loadOf(s.snapshot.Node(name))
		outranks[name] = slices.ContainsFunc(s.snapshot.Node(name).Pods, func(pod *corev1.Pod) bool { return movable(pod) && priority(pod) >= priority(need.Pods[0]) })
	}
	slices.SortStableFunc(nodes, func(a, b string) int {
		return cmp.Or(compare.Bools(outranks[a], outranks[b]), cmp.Compare(load[a], load[b]))
	})
	nodes = nodes[:min(len(nodes), maxRepacked)]
	var competition error
	for count := len(need.Pods); count > 0 && ctx.Err() == nil; count /= 2 {
		if m := s.fewestNodes(ctx, nodes, need.Pods[:count]); m != nil {
			if competition = s.checkCompetingPods(ctx, m); competition == nil {
				return m, nil
			}
		}
	}
	if err := cmp.Or(ctx.Err(), competition); err != nil {
		return nil, err
	}
	err := fmt.Errorf("the pods of %d %s and the waiting pod would not fit within the limits together, even if planned afresh", len(nodes), plural("node", len(nodes)))
	if blocked != nil {
		return nil, fmt.Errorf("%w, and the other nodes stay: %w", err, blocked)
	}
	return nil, err
}

// fewestNodes returns the replacement of the shortest run of the nodes that places all of the pods, or nil.
func (s *Search) fewestNodes(ctx context.Context, nodes []string, pods []*corev1.Pod) (best *Move) {
	closed := s.unsuitable()
	works := func(count int) bool {
		m := &Move{Nodes: nodes[:count], For: pods, Placed: pods, closed: closed}
		if s.plan(ctx, m) != nil || len(m.Placed) < len(pods) {
			return false
		}
		best = m
		return true
	}
	tooFew, enough := 0, 1
	for ; !works(enough); tooFew, enough = enough, min(2*enough, len(nodes)) {
		if enough == len(nodes) {
			return nil
		}
	}
	for enough-tooFew > 1 {
		if middle := (tooFew + enough) / 2; works(middle) {
			enough = middle
		} else {
			tooFew = middle
		}
	}
	return best
}

// loadOf is the larger of the shares of a node's CPU and of its memory that its movable pods ask for.
func loadOf(info *cluster.Node) (load float64) {
	requests := cluster.Resources{}
	for _, pod := range filter(info.Pods, movable) {
		requests.Add(cluster.Requests(pod), 1)
	}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		load = max(load, float64(requests[name])/float64(max(cluster.Amount(name, info.Node.Status.Allocatable[name]), 1)))
	}
	return load
}

// Exceeds reports whether a pool's nodes are over one of its limits.
func Exceeds(pool planner.Pool) bool {
	for name, limit := range pool.NodePool.Spec.Limits {
		if cluster.Amount(name, pool.Used[name]) > cluster.Amount(name, limit) {
			return true
		}
	}
	return false
}
