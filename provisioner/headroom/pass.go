package headroom

import (
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// One pass plans for maxSparePods of the buffers' pods, and for maxWaitingPods real ones.
const maxSparePods, maxWaitingPods = 1000, 1000

// pass is one snapshot of the cluster, and what is to be placed on it.
type pass struct {
	request   *state.Request
	placement headroom.Request
	// version is that of the state's headroom at the time of the snapshot.
	version int
	// untouched are the nodes whose headroom the pass leaves as it is.
	untouched sets.Set[*state.Node]
}

// beginPass returns nil if the pass has to wait.
func (c *Controller) beginPass(buffers []headroom.Buffer, now time.Time) *pass {
	locked := c.config.State.Lock()
	defer locked.Unlock()
	churning := c.vacater.churningNodes(now)
	p := &pass{request: &state.Request{}, version: locked.Headroom().Version, untouched: sets.New[*state.Node]()}
	if len(buffers) == 0 {
		// The slot controller drops whatever headroom is left.
		return p
	}
	if locked.ClassesPending(now) {
		return nil
	}
	nodes := locked.AllNodes(now)
	p.request = locked.NewRequestWithLeaving(nodes)
	p.request.Pools, p.request.Filters = locked.Pools(nodes, now), c.config.Filters
	if !c.addWaitingPods(p.request, locked.Groups(nodes, c.config.State.PendingPods.Demand()), now) {
		return nil
	}
	p.placement = headroom.Request{
		Input:   p.request.Input,
		Buffers: slices.Clone(buffers),
		Held:    headroom.Layout{},
		Idle:    sets.New[string](),
		Paused:  c.failures.pausedBuffers(nodes, now),
		MaxPods: maxSparePods,
		Solve: func(ctx context.Context, in planner.Input) (*planner.Plan, error) {
			return c.config.Provisioner.SolveBatch(ctx, in), ctx.Err()
		},
	}
	nodes = slices.DeleteFunc(nodes, func(n *state.Node) bool { return p.request.Nodes[n.Name()] != n })
	undecided := p.addNodes(c.config.Kube.Cache, nodes)
	// A new leader does not know when pods last left a node.
	if now.Sub(locked.SyncedAt()) >= quietTime {
		c.vacater.propose(&p.placement, nodes, churning, now)
	}
	for i := range p.placement.Buffers {
		b := &p.placement.Buffers[i]
		b.Pod, b.Replicas = c.config.State.ForFilters(b.Pod), max(b.Replicas-undecided[b.Name], 0)
	}
	return p
}

// addNodes says which nodes have headroom, and which have nothing else. It returns, by buffer, the spare
// pods on nodes that are marked to go and may yet stay. Room bought for those now could be bought twice.
func (p *pass) addNodes(cache *kube.Cache, nodes []*state.Node) (undecided map[string]int) {
	undecided = map[string]int{}
	for _, n := range nodes {
		switch {
		case n.Startup == state.Stalled:
			p.untouched.Insert(n)
		case n.Phase == state.Marked && n.Claim != nil && n.Node != nil:
			p.untouched.Insert(n)
			for buffer, pods := range n.Headroom() {
				undecided[buffer] += pods
			}
		case len(n.Headroom()) > 0:
			p.placement.Held[n.Name()] = n.Headroom()
		}
		if n.Claim == nil || len(n.PodSlots()) > 0 || n.HasMovablePods() {
			continue
		}
		p.placement.Idle.Insert(n.Name())
		if pool := cache.PoolOf(n.Claim); goesIfEmpty(n, pool) && len(pool.Spec.Limits) > 0 {
			p.placement.Spendable = append(p.placement.Spendable, headroom.Spendable{Node: n.Name(), Pool: pool.Name, Charge: n.Charge()})
		}
	}
	return undecided
}

// goesIfEmpty reports whether a node without pods would be removed once it has no headroom either.
func goesIfEmpty(n *state.Node, pool *karpv1.NodePool) bool {
	return pool != nil && pool.Spec.Replicas == nil && pool.Spec.Disruption.ConsolidateAfter != karpv1.Never &&
		n.Phase != state.Draining && n.Phase != state.Moving && n.Startup != state.Stalled &&
		(n.Node == nil || n.Node.Annotations[karpv1.AnnotationDoNotDisrupt] != "true")
}

// addWaitingPods adds the real pods that have neither a node nor a slot, or a sample of each group if
// they are many. It reports false if many are about to be planned for.
func (c *Controller) addWaitingPods(request *state.Request, groups state.Groups, now time.Time) bool {
	var waiting, unplanned int
	maps.DeleteFunc(groups, func(key nodeless.Key, g *state.Group) bool {
		unplaced, backingOff := c.config.Queue.Unschedulable(key, now)
		if backingOff {
			// No node is bought for the group, so no spare pod may count on one.
			return true
		}
		if waiting += g.Unserved(); !unplaced {
			unplanned += g.Unserved()
		}
		return g.Unserved() == 0
	})
	if unplanned > maxWaitingPods {
		return false
	}
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		g := groups[key]
		pods, count := slices.Concat(c.config.State.PendingPods.Wanting(key), g.Draining), g.Unserved()
		if waiting > maxWaitingPods {
			count = max(count*maxWaitingPods/waiting, 1)
		}
		request.AddGroup(key, pods[:min(count, len(pods))])
	}
	return true
}
