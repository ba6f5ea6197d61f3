package slot

import (
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
)

// Purpose is what a slot is held for.
type Purpose int

const (
	// ForPending is room for pods that need a node now.
	ForPending Purpose = iota
	// ForMove is room for pods that still run on another node. Their successors do not wait for it.
	ForMove
	// ForBuffer is headroom: room for a CapacityBuffer's spare pods, which never come. It keeps the node
	// from being removed, and keeps no pod out: neither the scheduler nor a plan for real pods sees it.
	ForBuffer
	// ForGang is room for members of a gang, which may not exist yet. Only the gang's loop releases it.
	ForGang
)

// Slot is room on one node for the pods of one group.
type Slot struct {
	Group   nodeless.Key
	Purpose Purpose
	// Gang is set if the purpose is ForGang.
	Gang cluster.GangID
	// Count is how many of the group's pods the node has once the slot is filled, those that were
	// there before included. What is still open thus follows from the node, and needs no writes.
	Count int
	// Since is when the slot was last planned. It is not stored for a buffer.
	Since time.Time
}
