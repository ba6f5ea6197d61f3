package headroom

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// exceedsLimits reports whether a pool exceeds a limit that a node of this capacity counts against.
func exceedsLimits(pool *planner.Pool, capacity corev1.ResourceList) bool {
	for resource, limit := range pool.NodePool.Spec.Limits {
		counts := resource == karpv1.ResourceNodes || cluster.Amount(resource, capacity[resource]) > 0
		if counts && cluster.Amount(resource, pool.Used[resource]) > cluster.Amount(resource, limit) {
			return true
		}
	}
	return false
}

// Affordable returns those of the planned nodes that the pools, as they are now, still allow.
func Affordable(planned []planner.Node, pools []planner.Pool) []planner.Node {
	pools = slices.Clone(pools)
	var allowed []planner.Node
	for _, node := range planned {
		pool := planner.PoolNamed(pools, node.Pool.Name)
		if pool == nil || pool.Unusable != "" || pool.NodePool.UID != node.Pool.UID || pool.NodePool.Generation != node.Pool.Generation {
			continue
		}
		if planner.Charge(pools, node.Pool.Name, node.Charge, 1); !exceedsLimits(pool, node.Charge) {
			allowed = append(allowed, node)
		}
	}
	return allowed
}
