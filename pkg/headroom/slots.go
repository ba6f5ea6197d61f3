package headroom

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
)

// Annotation holds a node's slots for spare pods: on its NodeClaim, or on the Node if it has no claim. Packing
// afresh might need more nodes than were bought, so a new leader starts from these.
const Annotation = "karpenter-scheduler/headroom"

const (
	version = 1
	// maxBuffersPerNode keeps the annotation under 100 KiB. The others are placed afresh after a restart.
	maxBuffersPerNode = 250
)

// Slots counts the spare pods on one node, by buffer.
type Slots map[string]int

// Layout has each node's slots, by the node's name.
type Layout map[string]Slots

// Total is the number of spare pods.
func (s Slots) Total() (total int) {
	for _, count := range s {
		total += count
	}
	return total
}

// With returns a copy that has more of a buffer's pods, or fewer.
func (s Slots) With(buffer string, more int) Slots {
	changed := overlaid(s, Slots{buffer: s[buffer] + more})
	if changed[buffer] <= 0 {
		delete(changed, buffer)
	}
	return changed
}

func (l Layout) add(node, buffer string, count int) {
	if l[node] == nil {
		l[node] = Slots{}
	}
	l[node][buffer] += count
}

type stored struct {
	Version int   `json:"version"`
	Buffers Slots `json:"buffers"`
}

// Encode returns the annotation's value, which is empty if there are no slots.
func (s Slots) Encode() string {
	if len(s) == 0 {
		return ""
	}
	kept := Slots{}
	for _, buffer := range slices.Sorted(maps.Keys(s))[:min(len(s), maxBuffersPerNode)] {
		kept[buffer] = s[buffer]
	}
	text, _ := json.Marshal(stored{Version: version, Buffers: kept}) // Strings and numbers cannot fail.
	return string(text)
}

// Decode is the reverse of Encode.
func Decode(text string) (Slots, error) {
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
	for buffer, count := range s.Buffers {
		if count < 1 || count > MaxReplicas {
			return nil, fmt.Errorf("annotation %s: buffers[%.64s]: must be from 1 to %d", Annotation, buffer, MaxReplicas)
		}
	}
	return s.Buffers, nil
}

// Status is how much of a buffer's room is there.
type Status struct {
	// Ready counts the slots on nodes that take pods now, and Starting those on nodes on their way.
	Ready, Starting int
	// Obstacle, if set, is why the other pods have no slot.
	Obstacle string
	// Launched names the claims that have just been created for the buffer.
	Launched []string
}
