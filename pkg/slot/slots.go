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
	// its name if it has no claim.
	Nodes  map[string]*NodeSlots
	Groups map[nodeless.Key]*GroupSlots
	// DueForReplacement names the nodes that have drifted or are about to expire.
	DueForReplacement map[string]bool
	// Reserves is set if TaintReserved is in use, so that the provisioner lifts it from any node.
	Reserves bool
}

// NodeSlots is what is kept from pods on one node.
type NodeSlots struct {
	// Node is the node as it will be once it takes pods.
	Node *corev1.Node
	// Starting is set until the node is initialised.
	Starting bool
	// AwaitsVolumeLimits is set while a storage driver has yet to say how many volumes fit.
	AwaitsVolumeLimits bool
	// AsPlannedSince is when a new node began to take pods. It is zero once room has been freed on it: until
	// then, what room it has was left unused by the plans made before that time, as for a spread.
	AsPlannedSince time.Time
	Slots          []OpenSlot
	// Daemons are the DaemonSets whose pod is yet to come.
	Daemons []Daemon
}

// OpenSlot is an open slot.
type OpenSlot struct {
	Slot
	// Pod stands for the group's pods.
	Pod      *corev1.Pod
	Requests cluster.Resources
	// Lapsed is set once a move has kept the room unused for long. It then yields to pods that no
	// node can be bought for, since a drain can be blocked for ever.
	Lapsed bool
}

// Daemon is the pod that a DaemonSet will make.
type Daemon struct {
	Owner    cluster.Owner
	Pod      *corev1.Pod
	Requests cluster.Resources
}

// GroupSlots is what a group's pending pods can expect.
type GroupSlots struct {
	// Open counts the places in the group's slots that are not for pods which still run elsewhere.
	// Ready counts all places on nodes that take pods now.
	Open, Ready int
	// ReadyNodes names those nodes, in order.
	ReadyNodes []string
	// Since is when the newest slot worth waiting for was planned. It is zero if there is none.
	Since time.Time
	// Unschedulable, if set, is why nothing can be bought for the pods that have no slot.
	Unschedulable string
}

// OnNode returns what is held on a node, or nil.
func (b *Slots) OnNode(node *corev1.Node) *NodeSlots {
	if hold := b.Nodes[node.Spec.ProviderID]; hold != nil {
		return hold
	}
	return b.Nodes[node.Name]
}

var noGroupSlots = &GroupSlots{}

// OfGroup returns what the group can expect, which may be nothing but is never nil.
func (b *Slots) OfGroup(key nodeless.Key) *GroupSlots {
	if groupSlots := b.Groups[key]; groupSlots != nil {
		return groupSlots
	}
	return noGroupSlots
}

// looserThan reports whether a pod that the earlier board kept off a node might be let on now.
func (b *Slots) looserThan(earlier *Slots) bool {
	for id, was := range earlier.Nodes {
		is := b.Nodes[id]
		if is == nil || was.Starting && !is.Starting || was.AwaitsVolumeLimits && !is.AwaitsVolumeLimits ||
			!was.AsPlannedSince.IsZero() && is.AsPlannedSince.IsZero() || len(is.Daemons) < len(was.Daemons) || is.places() < was.places() {
			return true
		}
	}
	return false
}

// places counts those that are held against all pods of their priority.
func (h *NodeSlots) places() int {
	var places int
	for i := range h.Slots {
		if !h.Slots[i].Lapsed {
			places += h.Slots[i].Count
		}
	}
	return places
}

func (p *GroupSlots) betterThan(earlier *GroupSlots) bool {
	return p.Ready > earlier.Ready || slices.ContainsFunc(p.ReadyNodes, func(name string) bool {
		_, known := slices.BinarySearch(earlier.ReadyNodes, name)
		return !known
	})
}
