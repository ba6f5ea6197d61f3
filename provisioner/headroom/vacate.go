package headroom

import (
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

const (
	// quietTime is how long room must have been free before a node is given up for it. Room that
	// pods keep taking and leaving would have a node bought and removed each time.
	quietTime = 10 * time.Minute
	// Each attempt costs a solve, so a pass makes maxVacateAttempts, and a node gets one in vacatePeriod.
	maxVacateAttempts = 4
	vacatePeriod      = time.Minute
)

// vacater moves headroom off the nodes that have nothing else, so that they can go as empty. It is for
// pools with the policy WhenEmpty: in the others, consolidation moves headroom.
type vacater struct {
	cache *kube.Cache
	// lastDeparture maps a node's name to when a pod last left it.
	lastDeparture sync.Map
	lastAttempt   map[*state.NodeState]time.Time
}

// churningNodes names the nodes that a pod has left within quietTime, and forgets the others.
func (v *vacater) churningNodes(now time.Time) sets.Set[string] {
	nodes := sets.New[string]()
	v.lastDeparture.Range(func(node, at any) bool {
		if now.Sub(at.(time.Time)) < quietTime {
			nodes.Insert(node.(string))
		} else {
			v.lastDeparture.CompareAndDelete(node, at)
		}
		return true
	})
	return nodes
}

// propose names, in the placement, the nodes that only headroom keeps, and those that could take it.
func (v *vacater) propose(placement *headroom.Request, nodes []*state.Node, churning sets.Set[string], now time.Time) {
	var due []*state.Node
	hosts, lastAttempt := sets.New[string](), map[*state.NodeState]time.Time{}
	for _, n := range nodes {
		if at, attempted := v.lastAttempt[n.NodeState]; attempted {
			lastAttempt[n.NodeState] = at
		}
		switch name := n.Name(); {
		case n.Phase != state.Ready || n.IsNew:
		case !placement.Idle.Has(name):
			if !churning.Has(name) && !n.DueForReplacement(now) && n.SinceReady >= quietTime {
				hosts.Insert(name)
			}
		case len(n.Headroom()) > 0 && now.Sub(lastAttempt[n.NodeState]) >= vacatePeriod:
			if pool := v.cache.PoolOf(n.Claim); goesIfEmpty(n, pool) && pool.Spec.Disruption.ConsolidationPolicy == karpv1.ConsolidationPolicyWhenEmpty {
				due = append(due, n)
			}
		}
	}
	// The nodes that are gone are not in the new map.
	v.lastAttempt = lastAttempt
	if len(hosts) == 0 {
		return
	}
	slices.SortStableFunc(due, func(a, b *state.Node) int { return lastAttempt[a.NodeState].Compare(lastAttempt[b.NodeState]) })
	placement.Hosts = hosts
	for _, n := range due[:min(len(due), maxVacateAttempts)] {
		lastAttempt[n.NodeState], placement.Vacate = now, append(placement.Vacate, n.Name())
	}
}
