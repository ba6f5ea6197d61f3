package headroom

import (
	"context"
	"maps"
	"slices"
)

// vacate moves the seats of the nodes in Vacate to the Hosts, each node's all or none. Seats only
// ever go from idle nodes to busy ones, so no later pass has a reason to undo it.
func (q *Request) vacate(ctx context.Context, bare *stage, layout Layout) (Layout, error) {
	for _, name := range q.Vacate {
		if len(layout[name]) == 0 {
			continue
		}
		moved, err := q.without(ctx, bare, layout, name)
		if err != nil {
			return nil, err
		}
		if moved != nil {
			layout = moved
		}
	}
	return layout, nil
}

// without returns the layout with a node's seats on the hosts, or nil if they do not all fit there.
func (q *Request) without(ctx context.Context, bare *stage, layout Layout, name string) (Layout, error) {
	moved, s := maps.Clone(layout), newStage(bare.Input)
	delete(moved, name)
	q.furnish(s, moved)
	s.Pools = nil
	for i := range s.Cluster.Nodes {
		node := &s.Cluster.Nodes[i]
		node.Closed = node.Closed || !q.Hosts.Has(node.Node.Name)
	}
	byName := ByName(q.Buffers)
	for _, buffer := range slices.Sorted(maps.Keys(layout[name])) {
		s.Groups = append(s.Groups, byName[buffer].group(layout[name][buffer]))
	}
	plan, err := q.Solve(ctx, s.Input)
	if err != nil || len(plan.Unplaced) > 0 {
		return nil, err
	}
	for _, placement := range plan.Existing {
		for _, share := range placement.Pods {
			buffer, _ := Of(share.Group.Pod)
			moved[placement.NodeName] = moved[placement.NodeName].With(buffer, len(share.Names))
		}
	}

	// The seats that stay may have counted on those that left, for a spread or an affinity. If the
	// next pass dropped one, it would buy the node back.
	next := *q
	next.Held = moved
	kept, err := next.keep(ctx, bare)
	if err != nil || !maps.EqualFunc(kept, moved, maps.Equal) {
		return nil, err
	}
	return moved, nil
}
