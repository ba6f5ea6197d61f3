package state

import (
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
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
// their annotation once. From then on the NodeState is the truth, and the annotation is its copy.
type NodeState struct {
	ID NodeID
	// uid is empty until the informer has shown the object.
	uid types.UID
	// Purchase is nil unless this project planned the claim.
	Purchase *Purchase
	// assumed is a claim that we have planned, and that the informer does not show yet. It is counted on
	// while it is being created, and afterwards until assumedUntil.
	assumed      *karpv1.NodeClaim
	assumedUntil time.Time

	// Slots is replaced when a slot is closed, so slots can be closed while ranging over it.
	Slots []*Slot
	// Headroom counts the buffers' spare pods that have their room here. Change it with SetHeadroom.
	Headroom headroom.Slots
	// ReleasedAt is when room was last given up because no pod needed it.
	ReleasedAt time.Time
	// dirty is set while the annotations lag behind Slots and Headroom.
	dirty   bool
	writing sync.Mutex

	// Move and Cancelled are the two causes of a Phase that the API server does not show.
	Move Move
	// Cancelled is set from when a starting node is found to be unneeded until its claim is deleted.
	Cancelled bool

	// DrainPlanned is set once the pods of a draining node have been planned for.
	DrainPlanned bool
	// ExtendedBeforeLaunch is set if slots were added after the claim was planned and before it was
	// launched. The cloud may then pick one of the claim's instance types that is too small for them.
	ExtendedBeforeLaunch bool

	// These save work for as long as their inputs stay the same.
	expected  expectedNode
	podCounts podCounts
}

// Slot is room held on a node for the pods of one group.
type Slot struct {
	slot.Slot
	// Pod stands in for the group's pods. After a restart it is nil until one of them is seen.
	Pod      *corev1.Pod
	Requests cluster.Resources
	// owedSince is since when the slot has been open for a pod that its controller is yet to create.
	owedSince time.Time
}

func (s *Slot) setStandIn(pod *corev1.Pod) {
	if s.Pod == nil || s.Pod.UID != pod.UID {
		s.Pod = cluster.Recreated(pod)
		s.Requests = cluster.Requests(s.Pod)
	}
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
	s = &NodeState{ID: id, uid: object.GetUID(), Purchase: purchaseOf(object), Move: Move{inherited: annotations[AnnotationOverLimit] != ""}}
	stored, err := slot.Decode(annotations[slot.Annotation])
	if err != nil {
		l.c.env.Events.Warning(object, "InvalidSlots", "Planning the node's pods afresh: %v", err)
		s.dirty = true
	}
	for _, one := range stored {
		s.Slots = append(s.Slots, &Slot{Slot: one})
	}
	if s.Headroom, err = headroom.Decode(annotations[headroom.Annotation]); err != nil {
		l.c.env.Events.Warning(object, "InvalidSlots", "Placing the node's spare room afresh: %v", err)
		s.dirty = true
	}
	l.c.nodes[id] = s
	return s
}

// Assumed reports whether the node's claim is one that the informer does not show yet.
func (s *NodeState) Assumed() bool { return s.assumed != nil }

// Dirty reports whether Persist has something to write.
func (s *NodeState) Dirty() bool { return s.dirty }

// SlotOf returns the group's slot on the node, or nil.
func (s *NodeState) SlotOf(key nodeless.Key) *Slot {
	if i := slices.IndexFunc(s.Slots, func(held *Slot) bool { return held.Group == key }); i >= 0 {
		return s.Slots[i]
	}
	return nil
}

// extendSlot holds room for more pods of a group, of which some are present on the node already.
func (s *NodeState) extendSlot(key nodeless.Key, pod *corev1.Pod, present, more int, forMove bool, now time.Time) {
	held := s.SlotOf(key)
	if held == nil {
		held = &Slot{Slot: slot.Slot{Group: key, Move: true}}
		s.Slots = append(s.Slots, held)
	}
	held.Count, held.Since, held.Move = max(held.Count, present)+more, now, held.Move && forMove
	held.setStandIn(pod)
	s.dirty = true
}

// ShrinkSlot gives up the room of so many pods, and closes the slot if that leaves none.
func (s *NodeState) ShrinkSlot(held *Slot, pods int, reason LossReason) {
	if pods <= 0 {
		return
	}
	held.Count -= pods
	s.dirty = true
	if reason == Released {
		s.ReleasedAt = time.Now()
	}
	slotsLost.WithLabelValues(string(reason)).Add(float64(pods))
	if held.Count <= 0 {
		s.CloseSlot(held)
	}
}

// CloseSlot removes a slot.
func (s *NodeState) CloseSlot(held *Slot) {
	s.Slots = slices.DeleteFunc(slices.Clone(s.Slots), func(other *Slot) bool { return other == held })
	s.dirty = true
}

// SetHeadroom replaces the node's headroom. The map must not be changed afterwards.
func (s *NodeState) SetHeadroom(spare headroom.Slots) {
	if !maps.Equal(s.Headroom, spare) {
		s.Headroom, s.dirty = spare, true
	}
}
