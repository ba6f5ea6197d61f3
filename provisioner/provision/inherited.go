package provision

import (
	"context"
	"slices"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

// AnnotationOverLimit, with the value "true", marks a claim whose share of its pool's limits has passed to a replacement.
// Its node goes as soon as it may, for as long as the pool is over its limits, whichever process marked it.
//
// A new leader takes such a node to be leaving from its first survey on, so the stored slots of the node's pods stay held.
// Were they given up for a moment, pending pods would take the room, and the pool could not get back within its limits.
const AnnotationOverLimit = provisioner.AnnotationPrefix + "over-limit.v1"

// Inherited is the room that an earlier leader reserved for the pods of claims with AnnotationOverLimit.
type Inherited struct {
	*Replacement
	destinations []string
}

// Inherit takes over the open slots of the claims' pods. Holds tells whether those are enough.
func (p *Provisioner) Inherit(ctx context.Context, reason karpv1.DisruptionReason, claims []*karpv1.NodeClaim) (*Inherited, error) {
	if err := p.awaitLoaded(ctx); err != nil {
		return nil, err
	}
	r := &Inherited{Replacement: p.PlanWith(reason, claims, nil)}
	q, _ := r.question(p.env.Workloads.View())
	wanted := map[nodeless.Key]int{}
	for _, group := range q.Groups {
		wanted[group.Key] = len(group.Names)
	}
	p.mu.Lock()
	for _, s := range q.sites {
		for _, pl := range s.slots {
			places := min(s.open(pl), wanted[pl.Group])
			if places == 0 || s.leaving {
				continue
			}
			wanted[pl.Group] -= places
			r.held = append(r.held, heldPlaces{entry: s.entry, group: pl.Group, places: places})
			if s.claim != nil && !slices.Contains(r.destinations, s.claim.Name) {
				r.destinations = append(r.destinations, s.claim.Name)
			}
		}
	}
	p.mu.Unlock()
	r.setMoving(q)
	r.Renew()
	p.keep(ctx)
	return r, nil
}

// Reserve buys nothing, and returns the claims that hold the slots.
func (r *Inherited) Reserve(context.Context, map[string]string) ([]string, error) {
	return r.destinations, nil
}

// Renew also keeps a node among those that move after the earlier leader's marks on it have been rolled back.
func (r *Inherited) Renew() {
	r.Replacement.Renew()
	r.eachSource(func(e *entry) { e.moving, e.wasChosen = e.moving || e.inherited, false })
}

// Release gives up the slots, and lets the nodes take pods again.
func (r *Inherited) Release(ctx context.Context) error {
	r.eachSource(func(e *entry) { e.inherited = false })
	return r.Replacement.Release(ctx)
}

func (r *Inherited) eachSource(change func(*entry)) {
	p := r.provisioner
	p.mu.Lock()
	defer p.mu.Unlock()
	for h := range r.sources {
		if e := p.book[h]; e != nil {
			change(e)
		}
	}
}
