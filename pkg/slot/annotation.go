package slot

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
)

// Annotation holds a node's slots: on its NodeClaim, or on the Node if it has no claim.
const Annotation = "karpenter-scheduler/slots"

const (
	version = 1
	// maxPerNode is more than any node has pods, and keeps the annotation under 100 KiB.
	maxPerNode = 1000
	// maxCount bounds the pods that plans have to simulate for a damaged annotation.
	maxCount = 1 << 16
)

// Slot is room on one node for the pods of one group.
type Slot struct {
	Group nodeless.Key `json:"group"`
	// Count is how many of the group's pods the node has once the slot is filled, those that were
	// there before included. What is still open thus follows from the node, and needs no writes.
	Count int       `json:"count"`
	Since time.Time `json:"since"`
	// Move is set if the pods still run on another node. Their successors do not wait for the slot.
	Move bool `json:"move,omitempty"`
}

// stored is the annotation's JSON.
type stored struct {
	Version int    `json:"version"`
	Slots   []Slot `json:"slots"`
}

// Encode returns the annotation's value, which is empty if there are no slots.
func Encode(slots []Slot) (string, error) {
	if len(slots) == 0 {
		return "", nil
	}
	slots = slices.Clone(slots[:min(len(slots), maxPerNode)])
	for i := range slots {
		slots[i].Since = slots[i].Since.UTC().Truncate(time.Second)
	}
	text, err := json.Marshal(stored{Version: version, Slots: slots})
	return string(text), err
}

// Decode is the reverse of Encode.
func Decode(text string) ([]Slot, error) {
	if text == "" {
		return nil, nil
	}
	var s stored
	if err := json.Unmarshal([]byte(text), &s); err != nil {
		return nil, fmt.Errorf("annotation %s: %w", Annotation, err)
	}
	if s.Version != version {
		return nil, fmt.Errorf("annotation %s: version %d is not %d", Annotation, s.Version, version)
	}
	if len(s.Slots) > maxPerNode {
		return nil, fmt.Errorf("annotation %s: more than %d slots", Annotation, maxPerNode)
	}
	seen := make(map[nodeless.Key]bool, len(s.Slots))
	for i, slot := range s.Slots {
		if slot.Group == "" || seen[slot.Group] {
			return nil, fmt.Errorf("annotation %s: slots[%d].group: must be set, and differ from the others", Annotation, i)
		}
		if slot.Count < 1 || slot.Count > maxCount {
			return nil, fmt.Errorf("annotation %s: slots[%d].count: must be from 1 to %d", Annotation, i, maxCount)
		}
		if year := slot.Since.UTC().Year(); year < 0 || year > 9999 {
			return nil, fmt.Errorf("annotation %s: slots[%d].since: the year %d could not be written again", Annotation, i, year)
		}
		seen[slot.Group] = true
	}
	return s.Slots, nil
}
