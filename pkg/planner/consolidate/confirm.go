package consolidate

import (
	"context"
	"slices"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/snapshot"
)

// Confirm checks that the move still holds, and returns it as a plan for the input. In the input, the move's nodes are
// drained and their pods are the groups. It places nothing anew: if the move no longer holds, the error is a *Blocked.
func (m *Move) Confirm(ctx context.Context, in planner.Input) (*planner.Plan, error) {
	return m.confirm(ctx, snapshot.New(in))
}

// confirm is Confirm on a snapshot, which it leaves as it is.
func (m *Move) confirm(ctx context.Context, s *snapshot.Snapshot) (*planner.Plan, error) {
	groups, unmatched := map[nodeless.Key]*nodeless.Group{}, map[nodeless.Key]int{}
	for i := range s.Groups {
		g := &s.Groups[i]
		groups[g.Key], unmatched[g.Key] = g, len(g.Names)
	}
	for _, at := range m.placements {
		unmatched[at.pod.group.key]--
	}
	for _, count := range unmatched {
		if count != 0 {
			return nil, because(Busy, "pods have come or gone since the move was planned")
		}
	}
	if blocked := m.checkReplacements(slices.Clone(s.Pools)); blocked != nil {
		return nil, blocked
	}
	if err := m.runFilters(ctx, s.Fork(), groups); err != nil {
		return nil, err
	}
	return m.planFor(groups), nil
}

// checkReplacements checks that each new node is still on sale, at its price and within its pool's limits. It charges them to the pools.
func (m *Move) checkReplacements(pools []planner.Pool) *Blocked {
	for _, planned := range m.replacements {
		name := planned.Pool.Name
		pool := planner.PoolNamed(pools, name)
		if pool == nil || pool.NodePool.UID != planned.Pool.UID || pool.NodePool.Generation != planned.Pool.Generation || pool.Unusable != "" {
			return because(Busy, "NodePool %s has changed since the move was planned", name)
		}
		t := slices.IndexFunc(pool.InstanceTypes, func(t offering.InstanceType) bool { return t.Name == planned.InstanceType.Name })
		if t < 0 || !slices.ContainsFunc(pool.InstanceTypes[t].Offerings, func(o offering.Offering) bool {
			return o.Zone == planned.Offering.Zone && o.CapacityType == planned.Offering.CapacityType && o.Price <= planned.Offering.Price &&
				o.Unavailable == "" && (o.Stock == nil || o.Stock.Left > 0)
		}) {
			return because(NoCheaperReplacement, "%s is no longer on sale at $%.4f an hour", planned.InstanceType.Name, planned.Offering.Price)
		}
		planner.Charge(pools, name, planned.Charge, 1)
		planner.Draw(pools, planned.Offering.Stock)
		for resource, limit := range planned.Pool.Spec.Limits {
			_, charged := planned.Charge[resource]
			if (charged || resource == karpv1.ResourceNodes) && cluster.Amount(resource, pool.Used[resource]) > cluster.Amount(resource, limit) {
				return because(NoRoom, "its replacement would exceed the limits of NodePool %s", name)
			}
		}
	}
	return nil
}

// runFilters has the scheduler's filters judge every placement, on a snapshot that it may change. A pod that is refused
// is tried again after the others, as it would be in the scheduler's queue, for as long as fewer are refused each time.
func (m *Move) runFilters(ctx context.Context, s *snapshot.Snapshot, groups map[nodeless.Key]*nodeless.Group) error {
	for _, at := range m.placements {
		if at.onReplacement() {
			continue
		}
		if !s.IsOpen(at.node) {
			return because(Busy, "node %s no longer takes pods", at.node)
		}
		s.HoldDaemons(s.Node(at.node))
	}
	replacements := s.Apply(&planner.Plan{Nodes: m.replacements}, "Replacement")
	for _, name := range replacements {
		s.HoldDaemons(s.Node(name))
	}
	for lastRefused := len(m.placements) + 1; ; {
		assignments := make([]planner.Assignment, len(m.placements))
		for i, at := range m.placements {
			name := at.node
			if at.onReplacement() {
				name = replacements[at.replacement]
			}
			assignments[i] = planner.Assignment{Pod: groups[at.pod.group.key].Pod, Node: s.Index(name), Count: 1}
		}
		refusals, err := s.Filters.Verify(ctx, s.Cluster.Nodes, assignments)
		if err != nil || len(refusals) == 0 {
			return err
		}
		if len(refusals) >= lastRefused {
			pod := m.placements[refusals[0].Assignment].pod
			return because(NoRoom, "pod %s is refused by the node planned for it: %s", pod, refusals[0].Reason).withPod(pod.Pod)
		}
		lastRefused = len(refusals)
		var requeued []placement
		for _, refusal := range slices.Backward(refusals) {
			requeued = append(requeued, m.placements[refusal.Assignment])
			m.placements = slices.Delete(m.placements, refusal.Assignment, refusal.Assignment+1)
		}
		slices.Reverse(requeued)
		m.placements = append(m.placements, requeued...)
	}
}

// planFor writes the placements as a plan for the groups. The pods of a group are alike, so any name will do for any placement.
func (m *Move) planFor(groups map[nodeless.Key]*nodeless.Group) *planner.Plan {
	plan := &planner.Plan{Nodes: slices.Clone(m.replacements)}
	named := map[nodeless.Key]int{}
	for _, at := range m.placements {
		var shares *[]planner.Share
		if at.onReplacement() {
			shares = &plan.Nodes[at.replacement].Pods
		} else {
			i := slices.IndexFunc(plan.Existing, func(p planner.Placement) bool { return p.NodeName == at.node })
			if i < 0 {
				i = len(plan.Existing)
				plan.Existing = append(plan.Existing, planner.Placement{NodeName: at.node})
			}
			shares = &plan.Existing[i].Pods
		}
		g := groups[at.pod.group.key]
		i := slices.IndexFunc(*shares, func(s planner.Share) bool { return s.Group == g })
		if i < 0 {
			i = len(*shares)
			*shares = append(*shares, planner.Share{Group: g})
		}
		(*shares)[i].Names = append((*shares)[i].Names, g.Names[named[g.Key]])
		named[g.Key]++
	}
	return plan
}
