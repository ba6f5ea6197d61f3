package provisioning

import (
	"context"
	"slices"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// Inherited is the room that an earlier leader reserved for the pods of claims with state.AnnotationOverLimit.
type Inherited struct {
	*Replacement
	destinations []string
}

// Inherit takes over the open slots of the claims' pods. Holds tells whether those are enough.
func (r *Replacer) Inherit(ctx context.Context, reason karpv1.DisruptionReason, claims []*karpv1.NodeClaim) (*Inherited, error) {
	if err := r.launcher.state.WaitForSync(ctx); err != nil {
		return nil, err
	}
	inherited := &Inherited{Replacement: r.PlanWith(reason, claims, nil)}
	request, _ := inherited.request(r.launcher.kube.Workloads.View())
	inherited.adoptSlots(request)
	inherited.beginMove(request)
	inherited.Renew()
	r.launcher.slots.Sync(ctx)
	return inherited, nil
}

func (r *Inherited) adoptSlots(request *state.Request) {
	wanted := map[nodeless.Key]int{}
	for _, group := range request.Groups {
		wanted[group.Key] = len(group.Names)
	}
	defer r.state.Lock().Unlock()
	for _, n := range request.Nodes {
		for _, held := range n.PodSlots() {
			pods := min(n.Open(held), wanted[held.Group])
			if pods == 0 || n.Phase.Leaving() {
				continue
			}
			wanted[held.Group] -= pods
			r.held = append(r.held, heldRoom{n.NodeState, held.Group, pods})
			if n.Claim != nil && !slices.Contains(r.destinations, n.Claim.Name) {
				r.destinations = append(r.destinations, n.Claim.Name)
			}
		}
	}
}

// Reserve buys nothing, and returns the claims that hold the slots.
func (r *Inherited) Reserve(context.Context, map[string]string) ([]string, error) {
	return r.destinations, nil
}

// Renew also keeps the nodes moving after the earlier leader's marks on them have been rolled back.
func (r *Inherited) Renew() {
	r.Replacement.Renew()
	r.eachSource(func(source *state.Move) { source.Resume() })
}

// Release gives up the slots, and lets the nodes take pods again.
func (r *Inherited) Release(ctx context.Context) error {
	r.eachSource(func(source *state.Move) { source.Disown() })
	return r.Replacement.Release(ctx)
}
