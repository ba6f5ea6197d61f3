package slot

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
)

// Slots is all that the provisioner tells the scheduler, at one moment. It never changes once published.
type Slots struct {
	// Nodes are keyed by the node's provider ID, which is known before the node registers, or by
	// its name if it has no NodeClaim.
	Nodes  map[string]*NodeSlots
	Groups map[nodeless.Key]*GroupSlots
	// DueForReplacement names the nodes that are leaving, or are soon to be replaced: see cluster.DueForReplacement.
	DueForReplacement map[string]bool
	// Reserves is set if TaintReserved is in use. The provisioner then removes it from any node that no longer needs it.
	Reserves bool
}

// NodeSlots is the room that is held on one node.
type NodeSlots struct {
	// Node is the node as it will be once it takes pods.
	Node *corev1.Node
	// Starting is set until the node is initialised.
	Starting bool
	// KeptForGang, if set, is the gang whose members alone may come to the node.
	KeptForGang cluster.GangID
	// AwaitsVolumeLimits is set while a storage driver has yet to say how many volumes fit.
	AwaitsVolumeLimits bool
	// AsPlannedSince is when a new node began to take pods. Any plan from before that time has left the
	// node's spare room unused on purpose, as for a spread, so that plan's pods keep off it. It is zero
	// once room has been freed on the node.
	AsPlannedSince time.Time
	Slots          []OpenSlot
	// Daemons are the DaemonSets whose pod is yet to come.
	Daemons []Daemon
}

// OpenSlot is a slot that is not filled yet.
type OpenSlot struct {
	Slot
	// Pod stands for the group's pods, and Requests are those of one.
	Pod      *corev1.Pod
	Requests cluster.Resources
	// Lapsed is set once a move has kept the room unused for long. Pods that no node can be bought for
	// may then take it, since a drain can be blocked for ever.
	Lapsed bool
}

// Daemon is the pod that a DaemonSet will make.
type Daemon struct {
	Owner    cluster.Owner
	Pod      *corev1.Pod
	Requests cluster.Resources
}

// GroupSlots sums up one group's slots on all nodes.
type GroupSlots struct {
	// Open is how many pending pods the slots have room for. Room for pods that still run elsewhere is left out.
	Open int
	// Ready is how many pods the slots on nodes that take pods now have room for, with nothing left out.
	Ready int
	// ReadyNodes names those nodes, in order.
	ReadyNodes []string
	// Since is when the newest slot worth waiting for was planned. It is zero if there is none.
	Since time.Time
	// Unschedulable, if set, is why nothing can be bought for the pods that have no slot.
	Unschedulable string
}

// OnNode returns what is held on a node, or nil.
func (s *Slots) OnNode(node *corev1.Node) *NodeSlots {
	if onNode := s.Nodes[node.Spec.ProviderID]; onNode != nil {
		return onNode
	}
	return s.Nodes[node.Name]
}

var noGroupSlots = &GroupSlots{}

// OfGroup returns the group's slots. It never returns nil.
func (s *Slots) OfGroup(key nodeless.Key) *GroupSlots {
	if groupSlots := s.Groups[key]; groupSlots != nil {
		return groupSlots
	}
	return noGroupSlots
}

// holdsLessThan reports whether a pod that the previous slots kept off some node might pass these.
func (s *Slots) holdsLessThan(previous *Slots) bool {
	for id, was := range previous.Nodes {
		if is := s.Nodes[id]; is == nil || is.holdsLessThan(was) {
			return true
		}
	}
	return false
}

func (n *NodeSlots) holdsLessThan(previous *NodeSlots) bool {
	return previous.Starting && !n.Starting ||
		!previous.KeptForGang.IsZero() && previous.KeptForGang != n.KeptForGang ||
		previous.AwaitsVolumeLimits && !n.AwaitsVolumeLimits ||
		!previous.AsPlannedSince.IsZero() && n.AsPlannedSince.IsZero() ||
		len(n.Daemons) < len(previous.Daemons) ||
		n.heldPods() < previous.heldPods()
}

// heldPods sums the counts of the slots that have not lapsed.
func (n *NodeSlots) heldPods() int {
	var pods int
	for i := range n.Slots {
		if !n.Slots[i].Lapsed {
			pods += n.Slots[i].Count
		}
	}
	return pods
}

// moreReadyThan reports whether the group has gained room on ready nodes, or another such node.
func (g *GroupSlots) moreReadyThan(previous *GroupSlots) bool {
	return g.Ready > previous.Ready || slices.ContainsFunc(g.ReadyNodes, func(name string) bool {
		_, known := slices.BinarySearch(previous.ReadyNodes, name)
		return !known
	})
}
