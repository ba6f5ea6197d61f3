package state

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// NodeID names the object that stores a node's slots, as kubectl would: nodeclaim/x, or node/y if the
// node has no claim.
type NodeID string

const claimPrefix, nodePrefix = "nodeclaim/", "node/"

// ClaimID returns the ID of a NodeClaim's node.
func ClaimID(claimName string) NodeID { return NodeID(claimPrefix + claimName) }

func unmanagedID(nodeName string) NodeID { return NodeID(nodePrefix + nodeName) }

// NodeState is what the leader remembers about one node. Only the leader writes slots, so it reads
// their annotations once. From then on the NodeState is the truth, and the annotations are its copy.
type NodeState struct {
	ID NodeID
	// changedNodes is the cluster's. It is told of each change that can make the node active.
	changedNodes *changedNodes
	// uid is empty until the informer has shown the object.
	uid types.UID
	// Purchase is nil unless this project planned the claim.
	Purchase *Purchase
	// assumed is a claim that we have planned, and that the informer does not show yet. It is counted on
	// while it is being created, and afterwards until assumedUntil.
	assumed      *karpv1.NodeClaim
	assumedUntil time.Time

	// slots has at most one slot for each group.
	slots []*Slot
	// ReleasedAt is when room was last given up because no pod needed it.
	ReleasedAt time.Time
	// dirty is set while the annotations lag behind the slots.
	dirty bool
	// storesFilledSlots is set while the annotations still have slots that were closed because their pods had come. Such
	// a slot holds no room, so its removal waits until the node's other slots are closed too, as do deferredAnnotations.
	storesFilledSlots   bool
	deferredAnnotations map[string]string
	writing             reconcile.Mutex

	// Move and Cancelled are the two causes of a Phase that the API server does not show. Change Move with EditMove.
	Move Move
	// Cancelled is set from when a starting node is found to be unneeded until its claim is deleted.
	Cancelled bool

	// DrainPlanned is set once the pods of a draining node have been planned for.
	DrainPlanned bool
	// PlannedPods are those of its displaced pods that have been planned for. A pod that was blocked joins them later.
	PlannedPods sets.Set[types.UID]
	// ExtendedBeforeLaunch is set if slots were added after the claim was planned and before it was
	// launched. The cloud may then pick one of the claim's instance types that is too small for them.
	ExtendedBeforeLaunch bool

	// These save work for as long as their inputs stay the same.
	expected  expectedNode
	podCounts podCounts
}

// State returns a node's state, or nil.
func (l Locked) State(id NodeID) *NodeState { return l.c.nodes[id] }

// stateOf returns the state of a claim or a node. The first time, it reads the object's annotations.
func (l Locked) stateOf(id NodeID, object kube.Object) *NodeState {
	s := l.c.nodes[id]
	if s != nil && (s.uid == "" || s.uid == object.GetUID()) {
		s.uid = object.GetUID()
		return s
	}
	annotations := object.GetAnnotations()
	s = &NodeState{ID: id, changedNodes: &l.c.changedNodes, uid: object.GetUID(), Purchase: purchaseOf(object)}
	s.Move.inherited = annotations[AnnotationOverLimit] != ""
	stored, err := slot.Decode(annotations)
	if err != nil {
		l.c.env.Events.Warning(object, "InvalidSlots", "Planning the node's pods afresh: %v", err)
		s.dirty = true
	}
	for _, one := range stored {
		s.slots = append(s.slots, &Slot{Slot: one})
	}
	l.add(s)
	return s
}

func (l Locked) add(s *NodeState) {
	l.c.nodes[s.ID] = s
	l.c.changedNodes.add(s.ID)
}

// Assumed reports whether the node's claim is one that the informer does not show yet.
func (s *NodeState) Assumed() bool { return s.assumed != nil }

// Dirty reports whether Persist has something to write now.
func (s *NodeState) Dirty() bool {
	return s.dirty || (s.storesFilledSlots || s.deferredAnnotations != nil) && !s.hasPodSlots()
}

func (s *NodeState) markDirty() {
	s.dirty = true
	s.changedNodes.add(s.ID)
}

// EditMove changes the node's Move, which may change its Phase.
func (s *NodeState) EditMove(edit func(*Move)) {
	edit(&s.Move)
	s.changedNodes.add(s.ID)
}
