package headroom

import (
	"context"
	"maps"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/snapshot"
)

// vacate moves the slots of the nodes in Vacate to the Hosts, each node's all or none. Slots only
// ever go from idle nodes to busy ones, so no later call has a reason to undo it. The snapshot has no spare pods.
func (r *Request) vacate(ctx context.Context, s *snapshot.Snapshot, layout Layout) (Layout, error) {
	for _, name := range r.Vacate {
		if len(layout[name]) == 0 {
			continue
		}
		moved, err := r.moveSlotsOff(ctx, s, layout, name)
		if err != nil {
			return nil, err
		}
		if moved != nil {
			layout = moved
		}
	}
	return layout, nil
}

// moveSlotsOff returns the layout with a node's slots on the Hosts, or nil if they do not all fit there.
func (r *Request) moveSlotsOff(ctx context.Context, s *snapshot.Snapshot, layout Layout, name string) (Layout, error) {
	moved := Layout{}
	for node, counts := range layout {
		if node != name {
			moved[node] = maps.Clone(counts)
		}
	}
	fork := r.withSlots(s, moved)
	fork.Pools, fork.Groups = nil, nil
	fork.CloseIf(func(node string) bool { return !r.Hosts.Has(node) })
	byName := ByName(r.Buffers)
	for _, buffer := range slices.Sorted(maps.Keys(layout[name])) {
		fork.Groups = append(fork.Groups, byName[buffer].group(layout[name][buffer]))
	}
	plan, err := r.Solve(ctx, fork.Input)
	if err != nil || len(plan.Unplaced) > 0 {
		return nil, err
	}
	for _, placement := range plan.Existing {
		for _, share := range placement.Pods {
			buffer, _ := Of(share.Group.Pod)
			moved.add(placement.NodeName, buffer, len(share.Names))
		}
	}

	// The slots that stay may have counted on those that left, for a spread or an affinity. If the
	// next call dropped one, it would buy the node back.
	next := *r
	next.Held = moved
	kept, err := next.keep(ctx, s)
	if err != nil || !maps.EqualFunc(kept, moved, maps.Equal) {
		return nil, err
	}
	return moved, nil
}
