package state

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

// Slot is room held on a node for the pods of one group.
type Slot struct {
	slot.Slot
	// Pod stands in for the group's pods. After a restart it is nil until one of them is seen. It is
	// always nil for a buffer, whose pods may change shape while the slot lasts.
	Pod      *corev1.Pod
	Requests cluster.Resources
	// RenewedAt is when a move that drains its nodes one after another last confirmed the slot. It is not stored.
	RenewedAt time.Time
	// owedSince is since when the slot has been open for a pod that its controller is yet to create.
	owedSince time.Time
	// replicas names the pods of a StatefulSet that have needed the group's room. The slots of a group share it. It is not stored.
	replicas sets.Set[string]
}

func (s *Slot) isForBuffer() bool { return s.Purpose == slot.ForBuffer }

func (s *Slot) setStandIn(pod *corev1.Pod) {
	if s.Pod == nil || s.Pod.UID != pod.UID {
		s.Pod = cluster.Recreated(pod)
		s.Requests = cluster.Requests(s.Pod)
	}
}

// HasSlots reports whether the node has a slot for any purpose.
func (s *NodeState) HasSlots() bool { return len(s.slots) > 0 }

// PodSlots returns the slots that await real pods, and so keep other pods out: all but the buffers'.
// The slice is a copy, so slots can be closed while ranging over it.
func (s *NodeState) PodSlots() []*Slot {
	return slices.DeleteFunc(slices.Clone(s.slots), (*Slot).isForBuffer)
}

func (s *NodeState) hasPodSlots() bool {
	return slices.ContainsFunc(s.slots, func(held *Slot) bool { return !held.isForBuffer() })
}

// Headroom returns the counts of the buffers' slots, or nil.
func (s *NodeState) Headroom() (counts headroom.Counts) {
	for _, held := range s.slots {
		if buffer, spare := headroom.BufferOf(held.Group); spare {
			if counts == nil {
				counts = headroom.Counts{}
			}
			counts[buffer] = held.Count
		}
	}
	return counts
}

// SetHeadroom replaces the buffers' slots.
func (s *NodeState) SetHeadroom(counts headroom.Counts) {
	if maps.Equal(s.Headroom(), counts) {
		return
	}
	s.slots = s.PodSlots()
	s.markDirty()
	s.AddHeadroom(counts)
}

// AddHeadroom holds room for more of the buffers' pods.
func (s *NodeState) AddHeadroom(counts headroom.Counts) {
	for _, buffer := range slices.Sorted(maps.Keys(counts)) {
		s.extendSlot(slot.Slot{Group: headroom.Key(buffer), Purpose: slot.ForBuffer, Count: counts[buffer]}, 0)
	}
}

// SlotOf returns the group's slot on the node, or nil.
func (s *NodeState) SlotOf(key nodeless.Key) *Slot {
	if i := slices.IndexFunc(s.slots, func(held *Slot) bool { return held.Group == key }); i >= 0 {
		return s.slots[i]
	}
	return nil
}

// extendSlot adds room to a group's slot, or opens one. Some of the group's pods may be present on the node already.
func (s *NodeState) extendSlot(more slot.Slot, present int) *Slot {
	held := s.SlotOf(more.Group)
	if held == nil {
		held = &Slot{Slot: slot.Slot{Group: more.Group, Purpose: more.Purpose}}
		s.slots = append(s.slots, held)
	}
	// A slot is a move's only for as long as none of its room is for pending pods.
	if more.Purpose == slot.ForGang || more.Purpose == slot.ForPending && held.Purpose != slot.ForGang {
		held.Purpose, held.Gang = more.Purpose, more.Gang
	}
	held.Count, held.Since = max(held.Count, present)+more.Count, more.Since
	s.markDirty()
	return held
}

// ShrinkSlot gives up the room of so many pods, and closes the slot if that leaves none.
func (s *NodeState) ShrinkSlot(held *Slot, pods int, reason LossReason) {
	if pods <= 0 {
		return
	}
	held.Count -= pods
	s.markDirty()
	if held.Count <= 0 {
		s.closeSlot(held)
	}
	if held.isForBuffer() || reason == Exchanged {
		// No pod was counting on the room.
		return
	}
	if reason == Released {
		s.ReleasedAt = time.Now()
	}
	slotsLost.WithLabelValues(string(reason)).Add(float64(pods))
}

func (s *NodeState) closeSlot(held *Slot) {
	s.slots = slices.DeleteFunc(s.slots, func(other *Slot) bool { return other == held })
	s.markDirty()
}

// closeFilledSlot closes a slot whose pods have come. A gang's is written at once, since a new leader goes by it to
// tell whether the gang has started.
func (s *NodeState) closeFilledSlot(held *Slot) {
	wasDirty := s.dirty
	s.closeSlot(held)
	s.dirty, s.storesFilledSlots = wasDirty || held.Purpose == slot.ForGang, true
}
