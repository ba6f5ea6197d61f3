package projection

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/static"
)

// resizeStaticPools brings each to its replicas, and returns the pods that this evicts.
func (s *simulation) resizeStaticPools(ctx context.Context) (displaced []*corev1.Pod, err error) {
	for _, pool := range s.in.StaticPools {
		var members []static.Member
		var claims []*karpv1.NodeClaim
		names := map[*karpv1.NodeClaim]string{}
		for _, name := range s.names() {
			n := s.managed[name]
			if n.pool() != pool.NodePool.Name {
				continue
			}
			pods := s.movablePods(name)
			protected := slices.ContainsFunc(s.obstacles(name), func(b consolidate.Blocked) bool { return b.Cause == consolidate.DoNotDisrupt })
			members = append(members, static.Member{Claim: n.claim, Occupied: len(pods) > 0, Cost: consolidate.DisruptionCost(n.claim, pods, s.now), Protected: protected})
			claims, names[n.claim] = append(claims, n.claim), name
		}
		for _, claim := range static.Shrink(pool.NodePool, members) {
			displaced = append(displaced, s.remove(names[claim])...)
		}
		// A pool that cannot launch all that it lacks stays short.
		nodes, _ := static.Plan(ctx, s.Input, pool, static.Count(pool.NodePool, claims).Launchable())
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		for _, planned := range nodes {
			s.launch(planned)
		}
	}
	return displaced, nil
}
