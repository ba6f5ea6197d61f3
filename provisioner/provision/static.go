package provision

import (
	"context"
	"errors"
	"fmt"
	"time"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/static"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

// Grow creates up to most of the claims that a static pool lacks. It counts by the book, which has
// the claims that the cache is yet to show. An error says why some could not be had.
func (p *Provisioner) Grow(ctx context.Context, pool *karpv1.NodePool, most int) error {
	if err := p.awaitLoaded(ctx); err != nil {
		return err
	}
	q, plan, orders, shortfall := p.decideGrowth(ctx, pool, most)
	if len(orders) == 0 {
		return shortfall
	}
	err := p.place(ctx, orders)
	p.announce(ctx, q, plan, orders)
	return errors.Join(shortfall, err)
}

func (p *Provisioner) decideGrowth(ctx context.Context, pool *karpv1.NodePool, most int) (*question, *planner.Plan, []*order, error) {
	p.planning.Lock()
	defer p.planning.Unlock()
	q, wares, tally := p.staticQuestion(pool)
	var shortfall error
	plan, err := solve(ctx, func(ctx context.Context, in planner.Input) (*planner.Plan, error) {
		var nodes []planner.Node
		nodes, shortfall = static.Plan(ctx, in, wares, min(most, tally.Missing()))
		return &planner.Plan{Nodes: nodes}, nil
	}, q.Input)
	if err != nil {
		return nil, nil, nil, err
	}
	orders, err := p.commit(q, plan, nil)
	return q, plan, orders, errors.Join(shortfall, err)
}

// staticQuestion returns a question without groups, what a static pool can buy, and what it has.
func (p *Provisioner) staticQuestion(pool *karpv1.NodePool) (*question, planner.Pool, static.Counts) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	sites := p.surveyAll(now)
	var claims []*karpv1.NodeClaim
	for _, s := range sites {
		if s.claim != nil && s.claim.Labels[karpv1.LabelNodePool] == pool.Name {
			claims = append(claims, s.claim)
		}
	}
	growing, wares := *pool, planner.Pool{NodePool: pool}
	growing.Spec.Replicas = nil
	wares.InstanceTypes, wares.Unusable = p.wares(&growing, now)
	return p.newQuestion(sites), wares, static.Count(pool, claims)
}

// planStatic is PlanWithout for a node of a static pool, which is replaced one for one, pods or not.
func (p *Provisioner) planStatic(ctx context.Context, reason karpv1.DisruptionReason, claim *karpv1.NodeClaim) (provisioner.Replacement, error) {
	r := p.PlanWith(reason, []*karpv1.NodeClaim{claim}, func(ctx context.Context, in planner.Input) (*planner.Plan, error) {
		pool := p.env.Cache.PoolOf(claim)
		if pool == nil {
			return nil, fmt.Errorf("NodeClaim %s belongs to no NodePool", claim.Name)
		}
		_, wares, tally := p.staticQuestion(pool)
		if err := tally.CheckReplacement(); err != nil {
			return nil, err
		}
		return static.Replace(ctx, in, wares)
	})
	r.evenIfEmpty = true
	if _, _, err := r.plan(ctx); err != nil {
		return nil, err
	}
	return r, nil
}
