package slot

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
)

// A node's slots are stored in three annotations: on its NodeClaim, or on the Node if it has no claim.
const (
	// Annotation has the slots for pending pods and for moves.
	Annotation = "karpenter-scheduler/slots"
	// HeadroomAnnotation has the slots for buffers. Packing those afresh might need more nodes than were bought.
	HeadroomAnnotation = "karpenter-scheduler/headroom"
	// GangAnnotation has the slots for gangs.
	GangAnnotation = "karpenter-scheduler/gang-slots"
)

const (
	version = 1
	// These keep each annotation under 100 KiB. No node has maxPerNode pods, and the buffers beyond
	// maxBuffersPerNode are placed afresh after a restart.
	maxPerNode, maxBuffersPerNode = 1000, 250
	// maxGangSlotsPerNode is lower, because each slot has the name of its gang.
	maxGangSlotsPerNode = 200
	// maxCount bounds the pods that plans have to simulate for a damaged annotation.
	maxCount = 1 << 16
)

// stored is the JSON of each annotation. HeadroomAnnotation has Buffers, and the others have Slots.
type stored struct {
	Version int             `json:"version"`
	Slots   []storedSlot    `json:"slots,omitempty"`
	Buffers headroom.Counts `json:"buffers,omitempty"`
}

type storedSlot struct {
	Group nodeless.Key   `json:"group"`
	Count int            `json:"count"`
	Since time.Time      `json:"since"`
	Move  bool           `json:"move,omitempty"`
	Gang  cluster.GangID `json:"gang,omitzero"`
}

// Encode returns the values of the annotations. One that has no slots is empty.
func Encode(slots []Slot) (map[string]string, error) {
	var forPods, forGangs []storedSlot
	forBuffers := headroom.Counts{}
	for _, s := range slots {
		switch {
		case s.Purpose == ForGang && len(forGangs) < maxGangSlotsPerNode:
			forGangs = append(forGangs, storedSlot{Group: s.Group, Count: s.Count, Since: s.Since.UTC().Truncate(time.Second), Gang: s.Gang})
		case (s.Purpose == ForPending || s.Purpose == ForMove) && len(forPods) < maxPerNode:
			forPods = append(forPods, storedSlot{Group: s.Group, Count: s.Count, Since: s.Since.UTC().Truncate(time.Second), Move: s.Purpose == ForMove})
		case s.Purpose == ForBuffer && len(forBuffers) < maxBuffersPerNode:
			buffer, _ := headroom.BufferOf(s.Group)
			forBuffers[buffer] = s.Count
		}
	}
	pods, podsErr := stored{Slots: forPods}.encode()
	buffers, buffersErr := stored{Buffers: forBuffers}.encode()
	gangs, gangsErr := stored{Slots: forGangs}.encode()
	return map[string]string{Annotation: pods, HeadroomAnnotation: buffers, GangAnnotation: gangs}, errors.Join(podsErr, buffersErr, gangsErr)
}

func (s stored) encode() (string, error) {
	if len(s.Slots)+len(s.Buffers) == 0 {
		return "", nil
	}
	s.Version = version
	text, err := json.Marshal(s)
	return string(text), err
}

// Decode reads the slots from an object's annotations. If one annotation is damaged, it returns the
// slots of the others along with the error.
func Decode(annotations map[string]string) ([]Slot, error) {
	forPods, podsErr := decode(annotations[Annotation], stored.podSlots)
	if podsErr != nil {
		podsErr = fmt.Errorf("annotation %s: %w", Annotation, podsErr)
	}
	forBuffers, buffersErr := decode(annotations[HeadroomAnnotation], stored.bufferSlots)
	if buffersErr != nil {
		buffersErr = fmt.Errorf("annotation %s: %w", HeadroomAnnotation, buffersErr)
	}
	forGangs, gangsErr := decode(annotations[GangAnnotation], func(s stored) ([]Slot, error) { return s.gangSlots(forPods) })
	if gangsErr != nil {
		gangsErr = fmt.Errorf("annotation %s: %w", GangAnnotation, gangsErr)
	}
	return slices.Concat(forPods, forBuffers, forGangs), errors.Join(podsErr, buffersErr, gangsErr)
}

func decode(text string, slotsOf func(stored) ([]Slot, error)) ([]Slot, error) {
	if text == "" {
		return nil, nil
	}
	var s stored
	if err := json.Unmarshal([]byte(text), &s); err != nil {
		return nil, err
	}
	if s.Version != version {
		return nil, fmt.Errorf("version %d is not %d", s.Version, version)
	}
	return slotsOf(s)
}

func (s stored) podSlots() (slots []Slot, err error) {
	if len(s.Slots) > maxPerNode {
		return nil, fmt.Errorf("more than %d slots", maxPerNode)
	}
	seen := make(map[nodeless.Key]bool, len(s.Slots))
	for i, one := range s.Slots {
		if _, isBuffer := headroom.BufferOf(one.Group); one.Group == "" || isBuffer || seen[one.Group] {
			return nil, fmt.Errorf("slots[%d].group: must be a group of pods, and differ from the others", i)
		}
		if one.Count < 1 || one.Count > maxCount {
			return nil, fmt.Errorf("slots[%d].count: must be from 1 to %d", i, maxCount)
		}
		if year := one.Since.UTC().Year(); year < 0 || year > 9999 {
			return nil, fmt.Errorf("slots[%d].since: the year %d could not be written again", i, year)
		}
		seen[one.Group] = true
		purpose := ForPending
		if one.Move {
			purpose = ForMove
		}
		slots = append(slots, Slot{Group: one.Group, Purpose: purpose, Count: one.Count, Since: one.Since})
	}
	return slots, nil
}

// gangSlots is given the node's other slots, since a group has only one.
func (s stored) gangSlots(others []Slot) ([]Slot, error) {
	if len(s.Slots) > maxGangSlotsPerNode {
		return nil, fmt.Errorf("more than %d slots", maxGangSlotsPerNode)
	}
	slots, err := s.podSlots()
	for i := range slots {
		if s.Slots[i].Gang.IsZero() || slices.ContainsFunc(others, func(other Slot) bool { return other.Group == slots[i].Group }) {
			return nil, fmt.Errorf("slots[%d]: must name a gang, and a group that has no other slot", i)
		}
		slots[i].Purpose, slots[i].Gang = ForGang, s.Slots[i].Gang
	}
	return slots, err
}

func (s stored) bufferSlots() (slots []Slot, err error) {
	for _, buffer := range slices.Sorted(maps.Keys(s.Buffers)) {
		count := s.Buffers[buffer]
		if count < 1 || count > headroom.MaxReplicas {
			return nil, fmt.Errorf("buffers[%.64s]: must be from 1 to %d", buffer, headroom.MaxReplicas)
		}
		slots = append(slots, Slot{Group: headroom.Key(buffer), Purpose: ForBuffer, Count: count})
	}
	return slots, nil
}
