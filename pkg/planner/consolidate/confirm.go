package consolidate

import (
	"context"
	"fmt"
	"slices"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// seat is a pod's place on a node or, without one, on one of the move's purchases.
type seat struct {
	*resident
	node     string
	purchase int
}

// Confirm returns the move as a plan for a question in which its nodes are emptied and their pods
// are the groups. It places nothing anew: if the move no longer holds, the error is a *Stay.
func (m *Move) Confirm(ctx context.Context, in planner.Input) (*planner.Plan, error) {
	groups, left := map[nodeless.Key]*nodeless.Group{}, map[nodeless.Key]int{}
	for i := range in.Groups {
		groups[in.Groups[i].Key], left[in.Groups[i].Key] = &in.Groups[i], len(in.Groups[i].Names)
	}
	for _, at := range m.seats {
		left[at.group.key]--
	}
	for _, count := range left {
		if count != 0 {
			return nil, because(Busy, "pods have come or gone since the move was planned")
		}
	}
	if stay := m.affordable(slices.Clone(in.Pools)); stay != nil {
		return nil, stay
	}
	if err := m.verify(ctx, in, groups); err != nil {
		return nil, err
	}

	plan := &planner.Plan{Nodes: slices.Clone(m.purchases)}
	named := map[nodeless.Key]int{}
	for _, at := range m.seats {
		var shares *[]planner.Share
		if at.node == "" {
			shares = &plan.Nodes[at.purchase].Pods
		} else {
			i := slices.IndexFunc(plan.Existing, func(p planner.Placement) bool { return p.NodeName == at.node })
			if i < 0 {
				i, plan.Existing = len(plan.Existing), append(plan.Existing, planner.Placement{NodeName: at.node})
			}
			shares = &plan.Existing[i].Pods
		}
		group := groups[at.group.key]
		i := slices.IndexFunc(*shares, func(s planner.Share) bool { return s.Group == group })
		if i < 0 {
			i, *shares = len(*shares), append(*shares, planner.Share{Group: group})
		}
		(*shares)[i].Names = append((*shares)[i].Names, group.Names[named[group.Key]])
		named[group.Key]++
	}
	return plan, nil
}

// affordable checks that each new node is still on sale, at its price and within its pool's limits.
func (m *Move) affordable(pools []planner.Pool) *Blocked {
	for _, purchase := range m.purchases {
		name := purchase.Pool.Name
		i := slices.IndexFunc(pools, func(p planner.Pool) bool { return p.NodePool.Name == name })
		if i < 0 || pools[i].NodePool.UID != purchase.Pool.UID || pools[i].NodePool.Generation != purchase.Pool.Generation || pools[i].Unusable != "" {
			return because(Busy, "NodePool %s has changed since the move was planned", name)
		}
		t := slices.IndexFunc(pools[i].InstanceTypes, func(t offering.InstanceType) bool { return t.Name == purchase.InstanceType.Name })
		if t < 0 || !slices.ContainsFunc(pools[i].InstanceTypes[t].Offerings, func(o offering.Offering) bool {
			return o.Zone == purchase.Offering.Zone && o.CapacityType == purchase.Offering.CapacityType && o.Unavailable == "" && o.Price <= purchase.Offering.Price
		}) {
			return because(NoCheaperReplacement, "%s is no longer on sale at $%.4f an hour", purchase.InstanceType.Name, purchase.Offering.Price)
		}
		planner.Charge(pools, purchase.Pool.Name, purchase.Charge, 1)
		for resource, limit := range purchase.Pool.Spec.Limits {
			_, charged := purchase.Charge[resource]
			if (charged || resource == karpv1.ResourceNodes) && cluster.Amount(resource, pools[i].Used[resource]) > cluster.Amount(resource, limit) {
				return because(NoRoom, "its replacement would exceed the limits of NodePool %s", name)
			}
		}
	}
	return nil
}

// verify has the filters judge every seat. A pod that is refused waits for the others, as it would in the scheduler's queue.
func (m *Move) verify(ctx context.Context, in planner.Input, groups map[nodeless.Key]*nodeless.Group) error {
	nodes := slices.Clone(in.Cluster.Nodes)
	index := map[string]int{}
	for _, at := range m.seats {
		if _, known := index[at.node]; known || at.node == "" {
			continue
		}
		i := slices.IndexFunc(nodes, func(n cluster.Node) bool { return n.Node.Name == at.node })
		if i < 0 || nodes[i].Closed {
			return because(Busy, "node %s no longer takes pods", at.node)
		}
		if index[at.node] = i; nodes[i].AwaitsDaemons {
			nodes[i] = withDaemons(nodes[i], in.Cluster)
		}
	}
	for i := range m.purchases {
		nodes = append(nodes, expected(&m.purchases[i], fmt.Sprintf("replacement-%d", i), in.Cluster))
	}
	for refused := len(m.seats) + 1; ; {
		moves := make([]planner.Assignment, len(m.seats))
		for i, at := range m.seats {
			moves[i] = planner.Assignment{Pod: groups[at.group.key].Pod, Node: len(in.Cluster.Nodes) + at.purchase, Count: 1}
			if at.node != "" {
				moves[i].Node = index[at.node]
			}
		}
		refusals, err := in.Filters.Verify(ctx, nodes, moves)
		if err != nil || len(refusals) == 0 {
			return err
		}
		if first := m.seats[refusals[0].Assignment]; len(refusals) >= refused {
			return because(NoRoom, "pod %s is refused by the node planned for it: %s", first.resident, refusals[0].Reason).about(first.resident)
		}
		refused = len(refusals)
		var again []seat
		for _, refusal := range slices.Backward(refusals) {
			again = append(again, m.seats[refusal.Assignment])
			m.seats = slices.Delete(m.seats, refusal.Assignment, refusal.Assignment+1)
		}
		slices.Reverse(again)
		m.seats = append(m.seats, again...)
	}
}

// expected returns a new node with its DaemonSets.
func expected(purchase *planner.Node, name string, snapshot cluster.Snapshot) cluster.Node {
	node := purchase.Expected(name)
	return withDaemons(cluster.Node{Node: node, VolumeLimits: purchase.InstanceType.VolumeLimits}, snapshot)
}

func withDaemons(node cluster.Node, snapshot cluster.Snapshot) cluster.Node {
	daemons := snapshot.DaemonPods()
	node.Pods, node.Requested, node.AwaitsDaemons = slices.Concat(node.Pods, node.MissingDaemons(daemons)), nil, false
	return node
}
