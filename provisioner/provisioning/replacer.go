package provisioning

import (
	"context"
	"fmt"
	"math"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// Replacer plans room for the pods of nodes that are to go.
type Replacer struct{ launcher *Launcher }

// NewReplacer returns a Replacer whose plans the launcher carries out.
func NewReplacer(launcher *Launcher) *Replacer { return &Replacer{launcher} }

// Room is what the loops that remove nodes ask: the state's answers, and the plans.
func (r *Replacer) Room() provisioner.Room {
	return struct {
		*state.Cluster
		*Replacer
		Previewer
	}{r.launcher.state, r, Previewer{r.launcher.kube, r.launcher.state}}
}

// PlanWithout implements provisioner.Room.
func (r *Replacer) PlanWithout(ctx context.Context, reason karpv1.DisruptionReason, claims []*karpv1.NodeClaim) (provisioner.Replacement, error) {
	m, planned, err := tryMove(ctx, r.launcher.kube, r.launcher.state, reason, claims)
	if err != nil {
		return nil, err
	}
	replacement := &Replacement{move: m, launcher: r.launcher, maxCost: planned.plan.HourlyCost(), together: planned.together}
	if m.static {
		replacement.maxCost = math.Inf(1)
	}
	return replacement, nil
}

// PlanOnto implements provisioner.Room.
func (r *Replacer) PlanOnto(ctx context.Context, reason karpv1.DisruptionReason, claim, replacement *karpv1.NodeClaim) (provisioner.Replacement, error) {
	if err := r.launcher.state.WaitForSync(ctx); err != nil {
		return nil, err
	}
	m := newMove(r.launcher.kube, r.launcher.state, reason, []*karpv1.NodeClaim{claim}, func(ctx context.Context, in planner.Input) (*planner.Plan, error) {
		plan, err := planner.Solve(ctx, in)
		if err == nil && len(plan.Nodes) > 0 {
			return nil, fmt.Errorf("NodeClaim %s does not hold the pods", replacement.Name)
		}
		return plan, err
	})
	m.onto = replacement
	planned, err := m.plan(ctx)
	if err != nil {
		return nil, err
	}
	return &Replacement{move: m, launcher: r.launcher, together: planned.together}, nil
}

// PlanWith returns room for the pods of the claims' nodes that is yet to be planned: Reserve asks
// the solver, on the cluster as it is then. No other plan is made meanwhile, so it must be quick.
func (r *Replacer) PlanWith(reason karpv1.DisruptionReason, claims []*karpv1.NodeClaim, solver Solver) *Replacement {
	return &Replacement{move: newMove(r.launcher.kube, r.launcher.state, reason, claims, solver), launcher: r.launcher, maxCost: math.Inf(1)}
}
