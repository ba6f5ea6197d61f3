package projection

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/drain"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/static"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// replaceDrifted replaces the drifted nodes one by one, as the disruption loop does. It returns why some stay, by name.
func (s *simulation) replaceDrifted(ctx context.Context) (unreplaced map[string]string, err error) {
	unreplaced = map[string]string{}
	// Pods that are spread over zones can leave one only if all of its nodes go together.
	stuckByZone := map[string][]string{}
	for _, name := range s.names() {
		switch n := s.managed[name]; {
		case !n.Drifted || s.Node(name).Closed || s.outOfTime():
		case n.DriftObstacle != "":
			unreplaced[name] = n.DriftObstacle
		case s.in.PoolDriftObstacles[name] != "":
			unreplaced[name] = s.in.PoolDriftObstacles[name]
		case s.frozen(n.pool(), karpv1.DisruptionReasonDrifted):
			unreplaced[name] = fmt.Sprintf("the disruption budgets of NodePool %s never allow a node to go for being Drifted", n.pool())
		default:
			if stuck := s.replace(ctx, name); stuck != nil {
				zone := n.pool() + "/" + n.claim.Labels[corev1.LabelTopologyZone]
				unreplaced[name], stuckByZone[zone] = stuck.Error(), append(stuckByZone[zone], name)
			}
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
	}
	for _, zone := range slices.Sorted(maps.Keys(stuckByZone)) {
		if names := stuckByZone[zone]; len(names) > 1 && s.staticPoolOf(names[0]) == nil && s.replace(ctx, names...) == nil {
			maps.DeleteFunc(unreplaced, func(name, _ string) bool { return slices.Contains(names, name) })
		}
	}
	return unreplaced, ctx.Err()
}

func (s *simulation) staticPoolOf(name string) *planner.Pool {
	return planner.PoolNamed(s.in.StaticPools, s.managed[name].pool())
}

// replace removes some nodes together, or says why their pods cannot move.
func (s *simulation) replace(ctx context.Context, names ...string) error {
	fork := s.Fork()
	var drained []drain.Node
	for _, name := range names {
		info := s.Node(name)
		drained, fork.Leaving = append(drained, drain.Node{Node: info.Node, Pods: info.Pods}), append(fork.Leaving, *info)
		fork.Release(s.managed[name].pool(), s.managed[name].claim.Status.Capacity)
	}
	fork.Remove(names...)
	fork.CloseIf(func(name string) bool {
		claim := s.managed[name].claim
		return claim != nil && cluster.DueForReplacement(claim, planner.NodePoolOf(s.Pools, claim), s.now)
	})
	fork.Groups = s.groupsOf(s.movablePods(names...))

	var err error
	plan := &planner.Plan{}
	if pool := s.staticPoolOf(names[0]); pool != nil {
		plan, err = static.Replace(ctx, fork.Input, *pool)
	} else if len(fork.Groups) > 0 {
		plan, err = planner.Solve(ctx, fork.Input)
	}
	if err != nil {
		return err
	}
	if len(plan.Unplaced) > 0 {
		first := plan.Unplaced[0]
		return fmt.Errorf("pod %s/%s has nowhere to go: %s", first.Group.Pod.Namespace, first.Names[0], first.Reason)
	}
	_, err = drain.Verify(ctx, drain.Move{Input: fork.Input, Plan: plan, Nodes: drained, Limit: s.driftLimit})
	if err == nil {
		s.move(names, plan)
	}
	return err
}

// driftLimit is the limit of a move that saves money, except that the brake gives way for a node that has to go.
func (s *simulation) driftLimit(pod *corev1.Pod) workload.Limit {
	limit := s.pods.Limit(pod)
	limit.Yields = limit.Scope == s.pods.Workload(pod)
	return limit
}
