package headroom

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// maxUnlaunched bounds the buffers' claims that the claims of real pods may have to queue behind.
const maxUnlaunched = 50

// commit enters a pass's result in the state. It returns nil if a move has made the result out of date.
func (c *Controller) commit(p *pass, result *headroom.Result) (*state.CommittedPlan, error) {
	defer c.config.State.LockPlanning()()
	purchases, current := c.applyLayout(p, result)
	if !current {
		return nil, nil
	}
	c.config.State.NotifyChanged()
	return c.config.Provisioner.Commit(p.request, &planner.Plan{Nodes: purchases}, nil)
}

// applyLayout sets the headroom of the existing nodes, and returns the new nodes that may be bought now.
func (c *Controller) applyLayout(p *pass, result *headroom.Result) (purchases []planner.Node, current bool) {
	locked := c.config.State.Lock()
	defer locked.Unlock()
	if p.version != locked.Headroom().Version {
		return nil, false
	}
	now, inUse, unlaunched := time.Now(), sets.New[string](), 0
	buying := buffersAmong(result.Purchases)
	c.failures.forgetAfterSuccess(p.request.Nodes, result.Layout)
	for name, n := range p.request.Nodes {
		if p.untouched.Has(n) {
			continue
		}
		spare := result.Layout[name]
		if len(spare) == 0 && p.placement.Idle.Has(name) && !slices.Contains(result.Yielded, name) {
			c.failures.addUselessNode(n, buying, now)
		}
		if n.SetHeadroom(spare); len(spare) > 0 {
			inUse.Insert(name)
			if !n.Launched() {
				unlaunched++
			}
		}
	}
	c.nodesInUse.Store(&inUse)
	if !result.Partial {
		locked.Headroom().MarkPlaced()
	}
	for buffer := range buying {
		if now.Before(c.failures[buffer].Until()) {
			// Its backoff has just begun. The next pass plans without it.
			return nil, true
		}
	}
	if len(result.Purchases) == 0 {
		return nil, true
	}
	purchases = headroom.Affordable(result.Purchases, locked.Pools(locked.AllNodes(now), now))
	return purchases[:min(len(purchases), max(maxUnlaunched-unlaunched, 0))], true
}

func buffersAmong(nodes []planner.Node) sets.Set[string] {
	buffers := sets.New[string]()
	for i := range nodes {
		for _, share := range nodes[i].Pods {
			buffer, _ := headroom.Of(share.Group.Pod)
			buffers.Insert(buffer)
		}
	}
	return buffers
}

// statuses counts each buffer's spare pods, after the plan's claims have been created.
func (c *Controller) statuses(committed *state.CommittedPlan, result *headroom.Result) map[string]headroom.Status {
	defer c.config.State.Lock().Unlock()
	statuses := map[string]headroom.Status{}
	for buffer, obstacle := range result.Obstacles {
		statuses[buffer] = headroom.Status{Obstacle: obstacle}
	}
	created := map[*state.Node]bool{}
	for _, n := range committed.NewNodes {
		created[n.Node] = n.Created
	}
	for _, n := range committed.Request.Nodes {
		wasCreated, wasPlanned := created[n]
		if n.Startup == state.Stalled || wasPlanned && !wasCreated {
			continue
		}
		for buffer, pods := range n.Headroom() {
			status := statuses[buffer]
			if n.Startup == state.Ready {
				status.Ready += pods
			} else {
				status.Starting += pods
			}
			if wasCreated {
				status.Launched = append(status.Launched, n.Claim.Name)
			}
			statuses[buffer] = status
		}
	}
	return statuses
}
