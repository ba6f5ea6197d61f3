package provisioning

import (
	"context"
	"fmt"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
)

const solveTimeout = 30 * time.Second

// Solver answers as planner.Solve does. The plan's shares point into the input's groups.
type Solver = func(context.Context, planner.Input) (*planner.Plan, error)

func solve(ctx context.Context, input planner.Input) (*planner.Plan, error) {
	return solveWith(ctx, planner.Solve, input)
}

// solveWith limits and measures the solver's time, and turns a panic into an error.
func solveWith(ctx context.Context, solver Solver, input planner.Input) (plan *planner.Plan, err error) {
	ctx, cancel := context.WithTimeout(ctx, solveTimeout)
	defer cancel()
	defer func(began time.Time) { solveDuration.Observe(time.Since(began).Seconds()) }(time.Now())
	err = reconcile.Safely(func() (err error) {
		plan, err = solver(ctx, input)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("planning: %w", err)
	}
	return plan, nil
}
