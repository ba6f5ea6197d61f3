package state

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// AllNodes lists the nodes with their pods, from one moment of the scheduler's cache, in order of ID.
func (l Locked) AllNodes(now time.Time) []*Node {
	cached := l.c.scheduler.Nodes()
	objects := make([]*corev1.Node, 0, len(cached))
	for _, node := range cached {
		objects = append(objects, node.Node)
	}
	nodes := l.pairWithClaims(l.c.env.Cache.Claims(), objects, maps.Keys(l.c.nodes), now)
	for _, n := range nodes {
		if n.Node != nil {
			n.loadPods(cached[n.Node.Name])
		}
		if n.isActive(now) {
			l.c.changedNodes.add(n.ID)
		}
	}
	if l.c.daemons.learnLateLabels(nodes) {
		l.c.inputsChanged()
	}
	findDisplaced(nodes, l.c.env.Workloads.View())
	l.findTerminating(nodes, now)
	slices.SortFunc(nodes, func(a, b *Node) int { return cmp.Compare(a.ID, b.ID) })
	return nodes
}

// pairWithClaims returns a Node for each claim, and for each Node object that has none. It adds a NodeState
// for those that are new. The known IDs are those that the caller has looked for: if one's object is not
// among these, its node is either assumed or gone.
func (l Locked) pairWithClaims(claims []*karpv1.NodeClaim, objects []*corev1.Node, known iter.Seq[NodeID], now time.Time) []*Node {
	nodes := make([]*Node, 0, max(len(claims), len(objects)))
	byProviderID := make(map[string]*Node, len(claims))
	listed := make(map[*NodeState]bool, cap(nodes))
	for _, claim := range claims {
		n := &Node{NodeState: l.stateOf(ClaimID(claim.Name), claim), cluster: l.c, Claim: claim}
		n.assumed = nil
		if claim.Status.ProviderID != "" {
			byProviderID[claim.Status.ProviderID] = n
		}
		nodes, listed[n.NodeState] = append(nodes, n), true
	}
	for _, object := range objects {
		if n := byProviderID[object.Spec.ProviderID]; n != nil && n.Node == nil {
			n.Node = object
			continue
		}
		n := &Node{NodeState: l.stateOf(unmanagedID(object.Name), object), cluster: l.c, Node: object}
		nodes, listed[n.NodeState] = append(nodes, n), true
	}
	for id := range known {
		switch s := l.c.nodes[id]; {
		case s == nil || listed[s]:
		case s.assumed != nil && (s.assumedUntil.IsZero() || now.Before(s.assumedUntil)):
			nodes = append(nodes, &Node{NodeState: s, cluster: l.c, Claim: s.assumed})
		case !s.HasSlots() || !isUnmanagedNode(l.c.env.Cache, id):
			// A node that only the scheduler's cache is late to show keeps its slots.
			delete(l.c.nodes, id)
		}
	}
	for _, n := range nodes {
		n.setPhase(now)
	}
	return nodes
}

// isUnmanagedNode reports whether the ID is that of a node which exists and has no claim.
func isUnmanagedNode(cache *kube.Cache, id NodeID) bool {
	name, isNode := strings.CutPrefix(string(id), nodePrefix)
	if !isNode {
		return false
	}
	node, err := cache.Nodes.Get(name)
	return err == nil && cache.ClaimOf(node) == nil
}

// podCounts are a node's pods by group, and the pods that were counted.
type podCounts struct {
	counts slot.PodCounts
	pods   []*corev1.Pod
}

func (n *Node) loadPods(cached cluster.Node) {
	n.Pods, n.PodIndex, n.Requested = cached.Pods, cached.PodIndex, cached.Requested
	if len(n.PodSlots()) == 0 && !n.IsNew {
		n.podCounts = podCounts{}
		return
	}
	if !slices.Equal(n.podCounts.pods, cached.Pods) {
		n.podCounts = podCounts{n.cluster.PendingPods.CountPods(slices.Values(cached.Pods)), cached.Pods}
	}
	n.Present = n.podCounts.counts
}
