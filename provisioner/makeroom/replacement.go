package makeroom

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

// renewable is a replacement whose room can be held for longer than usual.
type renewable interface {
	provisioner.Replacement
	Renew()
}

// sharedReplacement is a replacement that remembers what was reserved, and that several moves can share: only the first reserves.
type sharedReplacement struct {
	renewable
	env      *provisioner.Env
	reserved bool
	// destinations are the claims that pods move to, and bought those of them that are new.
	destinations, bought []string
	released             atomic.Bool
}

func (r *sharedReplacement) Reserve(ctx context.Context, annotations map[string]string) (_ []string, err error) {
	if !r.reserved {
		r.reserved = true
		r.destinations, err = r.renewable.Reserve(ctx, annotations)
		r.bought = slices.DeleteFunc(slices.Clone(r.destinations), func(name string) bool {
			// A claim that the cache does not show yet is new too.
			claim := r.env.Cache.Claim(name)
			return claim != nil && claim.Annotations[cluster.AnnotationMove] != annotations[cluster.AnnotationMove]
		})
	}
	return r.destinations, err
}

func (r *sharedReplacement) Release(ctx context.Context) error {
	r.released.Store(true)
	return r.renewable.Release(ctx)
}
