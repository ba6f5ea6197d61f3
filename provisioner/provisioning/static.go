package provisioning

import (
	"context"
	"errors"
	"fmt"
	"time"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/static"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// Grow creates up to limit of the claims that a static pool lacks. It counts by the state, which has
// the claims that the informer is yet to show. An error says why some could not be had.
func (p *Provisioner) Grow(ctx context.Context, pool *karpv1.NodePool, limit int) error {
	if err := p.state.WaitForSync(ctx); err != nil {
		return err
	}
	committed, shortfall := p.planGrowth(ctx, pool, limit)
	if committed == nil {
		return shortfall
	}
	return errors.Join(shortfall, p.Launch(ctx, committed))
}

// planGrowth may return both a plan and the reason why that has too few nodes.
func (p *Provisioner) planGrowth(ctx context.Context, pool *karpv1.NodePool, limit int) (*state.CommittedPlan, error) {
	defer p.state.LockPlanning()()
	request, offered, counts := staticRequest(p.state, pool)
	var shortfall error
	plan, err := solveWith(ctx, func(ctx context.Context, in planner.Input) (*planner.Plan, error) {
		var nodes []planner.Node
		nodes, shortfall = static.Plan(ctx, in, offered, min(limit, counts.Launchable()))
		return &planner.Plan{Nodes: nodes}, nil
	}, request.Input)
	if err != nil {
		return nil, err
	}
	committed, err := p.Commit(request, plan, nil)
	return committed, errors.Join(shortfall, err)
}

// staticRequest returns a request without pods, what a static pool can buy, and how many nodes it has.
func staticRequest(cluster *state.Cluster, pool *karpv1.NodePool) (*state.Request, planner.Pool, static.Counts) {
	locked := cluster.Lock()
	defer locked.Unlock()
	now := time.Now()
	nodes := locked.AllNodes(now)
	var claims []*karpv1.NodeClaim
	for _, n := range nodes {
		if n.Claim != nil && n.Claim.Labels[karpv1.LabelNodePool] == pool.Name {
			claims = append(claims, n.Claim)
		}
	}
	// A pool with replicas is unusable for pods, and for that reason alone.
	dynamic, offered := *pool, planner.Pool{NodePool: pool}
	dynamic.Spec.Replicas = nil
	offered.InstanceTypes, offered.Unusable = locked.InstanceTypes(&dynamic, now)
	return locked.NewRequest(nodes), offered, static.Count(pool, claims)
}

// staticSolver replaces a node of a static pool one for one.
func staticSolver(cache *kube.Cache, cluster *state.Cluster, claim *karpv1.NodeClaim) Solver {
	return func(ctx context.Context, in planner.Input) (*planner.Plan, error) {
		pool := cache.PoolOf(claim)
		if pool == nil {
			return nil, fmt.Errorf("NodeClaim %s belongs to no NodePool", claim.Name)
		}
		_, offered, counts := staticRequest(cluster, pool)
		if err := counts.CheckReplacement(); err != nil {
			return nil, err
		}
		return static.Replace(ctx, in, offered)
	}
}
