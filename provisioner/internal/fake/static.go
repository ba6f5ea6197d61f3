package fake

import (
	"context"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// Grow implements staticpool.Grower. It makes as many claims as it is asked for, without counting for itself.
func (r *Room) Grow(ctx context.Context, pool *karpv1.NodePool, most int) error {
	if refusal := r.Refusal.Load(); refusal != nil {
		return *refusal
	}
	for range most {
		if err := ctx.Err(); err != nil {
			return err
		}
		r.world.Claim(pool)
	}
	return nil
}

// MachineOf returns the machine of a claim that the loops made, once it has registered.
func (w *World) MachineOf(claim *karpv1.NodeClaim) Machine {
	return Machine{world: w, Claim: claim, Node: w.NodeOf(claim)}
}
