package state

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// resyncPeriod is how often ActiveNodes looks at every node. That finds those which near their expiry,
// of which no event tells.
const resyncPeriod = 10 * time.Minute

// isActive reports whether the slot controller has anything to do or to publish for the node. Until the
// next resync, a node that is not active can become so only by an event or by a change of its NodeState.
func (n *Node) isActive(now time.Time) bool {
	return n.Phase != Ready || n.IsNew || n.HasSlots() || n.Dirty() || n.HasReservedTaint() || n.DueForReplacement(now.Add(resyncPeriod))
}

// ActiveNodes lists, in no order, the nodes that are new, not ready, leaving or soon due for replacement,
// and those that have slots, unwritten changes or the reserved taint. It looks only at the nodes that were
// active at the last call or have changed since.
//
// Events say which nodes to look at, and the objects come from the informers' stores. Events lag behind the
// stores, so a node may be listed late. That buys nothing twice: plans are made on AllNodes, which depends
// on no event, and a node that AllNodes has found active is listed here from then on.
func (l Locked) ActiveNodes(now time.Time) []*Node {
	l.c.active = l.c.active.Union(l.c.changedNodes.take())
	nodes := slices.DeleteFunc(l.possiblyActive(now), func(n *Node) bool { return !n.isActive(now) })
	l.c.active = make(sets.Set[NodeID], len(nodes))
	for _, n := range nodes {
		l.c.active.Insert(n.ID)
	}
	for _, n := range nodes {
		if n.Node != nil && (len(n.PodSlots()) > 0 || n.IsNew || n.Phase.Leaving()) {
			l.loadFromScheduler(n)
		}
	}
	findDisplaced(nodes, l.c.env.Workloads.View())
	l.findTerminating(nodes, now)
	return nodes
}

// possiblyActive returns the nodes of Cluster.active, or all nodes if a resync is due.
func (l Locked) possiblyActive(now time.Time) []*Node {
	cache := l.c.env.Cache
	if now.Before(l.c.nextResync) {
		claims, objects := lookUp(cache, l.c.active)
		return l.pairWithClaims(claims, objects, maps.Keys(l.c.active), now)
	}
	objects, _ := cache.Nodes.List(labels.Everything()) // Listers return no errors.
	nodes := l.pairWithClaims(cache.Claims(), objects, maps.Keys(l.c.nodes), now)
	l.c.nextResync = now.Add(resyncPeriod)
	return nodes
}

// lookUp returns the claims and the Node objects with these IDs, and the Node or the claim that goes with each.
func lookUp(cache *kube.Cache, ids sets.Set[NodeID]) ([]*karpv1.NodeClaim, []*corev1.Node) {
	claimNames, objects := sets.New[string](), map[string]*corev1.Node{}
	for id := range ids {
		if name, isClaim := strings.CutPrefix(string(id), claimPrefix); isClaim {
			claimNames.Insert(name)
		} else if node, err := cache.Nodes.Get(strings.TrimPrefix(string(id), nodePrefix)); err == nil {
			objects[node.Name] = node
			if claim := cache.ClaimOf(node); claim != nil {
				claimNames.Insert(claim.Name)
			}
		}
	}
	var claims []*karpv1.NodeClaim
	for name := range claimNames {
		if claim := cache.Claim(name); claim != nil {
			claims = append(claims, claim)
			for _, node := range cache.NodesWithProviderID(claim.Status.ProviderID) {
				objects[node.Name] = node
			}
		}
	}
	return claims, slices.Collect(maps.Values(objects))
}

// loadFromScheduler loads the node's pods. A node that the scheduler does not yet know as initialised
// counts as starting, since pods that were woken for it now would fail in vain.
func (l Locked) loadFromScheduler(n *Node) {
	cached, known := l.c.scheduler.Node(n.Node.Name)
	if cached.Node != n.Node {
		// The scheduler is behind the informer.
		l.c.NotifyChanged()
		if n.Startup == Ready && n.Claim != nil && (!known || cached.Node.Labels[karpv1.LabelInitialized] != n.Node.Labels[karpv1.LabelInitialized]) {
			if n.Startup = Starting; n.Phase == Ready {
				n.Phase = Starting
			}
			signal(l.c.nodeInitialized)
		}
	}
	n.loadPods(cached)
}

// changedNodes collects the nodes that the next call of ActiveNodes has to look at. It has a lock of its
// own, so that event handlers do not wait for the state lock.
type changedNodes struct {
	mu sync.Mutex
	// ids is nil until the first take, so that nothing piles up on a standby. The first call of
	// ActiveNodes is a resync, and misses nothing.
	ids sets.Set[NodeID]
}

func (c *changedNodes) add(id NodeID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ids != nil {
		c.ids.Insert(id)
	}
}

// addNode adds a Node object and its claim, if any. It ignores nil.
func (c *changedNodes) addNode(cache *kube.Cache, node *corev1.Node) {
	if node == nil {
		return
	}
	c.add(unmanagedID(node.Name))
	if claim := cache.ClaimOf(node); claim != nil {
		c.add(ClaimID(claim.Name))
	}
}

// addClaim adds a claim and its Node object, if any. It ignores nil.
func (c *changedNodes) addClaim(cache *kube.Cache, claim *karpv1.NodeClaim) {
	if claim == nil {
		return
	}
	c.add(ClaimID(claim.Name))
	for _, node := range cache.NodesWithProviderID(claim.Status.ProviderID) {
		c.add(unmanagedID(node.Name))
	}
}

func (c *changedNodes) take() sets.Set[NodeID] {
	c.mu.Lock()
	defer c.mu.Unlock()
	ids := c.ids
	c.ids = sets.New[NodeID]()
	return ids
}
