package provision

import (
	"context"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

// Awaited implements provisioner.Room.
func (p *Provisioner) Awaited(claim *karpv1.NodeClaim) bool {
	select {
	case <-p.loaded:
	default:
		return true
	}
	if node := p.env.Cache.NodeOf(claim); node != nil {
		view, _ := p.cache.Node(node.Name)
		if len(p.ledger.Nominated()[node.Name]) > 0 || slices.ContainsFunc(view.Pods, p.ledger.Binding) {
			return true
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.entryFor(claimHolder(claim.Name), claim).slots) > 0
}

// Planned implements provisioner.Room.
func (p *Provisioner) Planned(claim *karpv1.NodeClaim) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	e := p.book[claimHolder(claim.Name)]
	return e != nil && e.drainPlanned
}

// PlanWithout implements provisioner.Room.
func (p *Provisioner) PlanWithout(ctx context.Context, reason karpv1.DisruptionReason, claims []*karpv1.NodeClaim) (provisioner.Replacement, error) {
	if err := p.awaitLoaded(ctx); err != nil {
		return nil, err
	}
	if pool := p.env.Cache.PoolOf(claims[0]); pool != nil && pool.Spec.Replicas != nil {
		return p.planStatic(ctx, reason, claims[0])
	}
	r := p.PlanWith(reason, claims, planner.Solve)
	// This plan only shows that there is one, so it need not hold up those that are acted on.
	_, plan, err := r.plan(ctx)
	if err != nil {
		return nil, err
	}
	r.mostCost = plan.HourlyCost()
	return r, nil
}

// Solver answers a question as planner.Solve does. The plan's shares point into the input's groups.
type Solver = func(context.Context, planner.Input) (*planner.Plan, error)

// PlanWith returns room for the pods of the claims' nodes that is yet to be planned: Reserve asks
// the solver, on the cluster as it is then. No other plan is made meanwhile, so it must be quick.
func (p *Provisioner) PlanWith(reason karpv1.DisruptionReason, claims []*karpv1.NodeClaim, solver Solver) *Replacement {
	r := &Replacement{provisioner: p, reason: reason, solver: solver, sources: map[holder]bool{}, mostCost: math.Inf(1)}
	for _, claim := range claims {
		r.sources[claimHolder(claim.Name)] = true
	}
	return r
}

// Snapshot returns the cluster and its pools as the planner would be given them, without groups.
// Room that is held shows as stand-ins, and nodes that are leaving are closed.
func (p *Provisioner) Snapshot(ctx context.Context) (planner.Input, error) {
	if err := p.awaitLoaded(ctx); err != nil {
		return planner.Input{}, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.snapshot(time.Now()).Input, nil
}

func (p *Provisioner) snapshot(now time.Time) *question {
	sites := p.surveyAll(now)
	q := p.newQuestionWithLeaving(sites)
	q.Pools = p.pools(sites, now)
	return q
}

// Key returns the group whose slots the pod takes.
func (p *Provisioner) Key(pod *corev1.Pod) nodeless.Key {
	if buffer, spare := headroom.Of(pod); spare {
		return headroom.Key(buffer)
	}
	return p.ledger.Key(pod)
}

// Schedules reports whether this scheduler binds the pod's successors, so that they keep to their slots.
func (p *Provisioner) Schedules(pod *corev1.Pod) bool {
	return headroom.IsSpare(pod) || p.ledger.Serves(pod.Spec.SchedulerName)
}

func (p *Provisioner) awaitLoaded(ctx context.Context) error {
	select {
	case <-p.loaded:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
