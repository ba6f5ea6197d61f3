// Package report works out and words the answers of plan, explain and the dry run. It does no I/O:
// pkg/manifest makes its input from files, and provisioner/explain from a live cluster.
//
// Programs read the reports as JSON. Add fields, but never change or remove one.
package report

import (
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/overlay"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/static"
)

// Features are those that the provisioner has only if a feature gate or a flag turns them on.
type Features struct {
	NodeOverlay, CapacityBuffer, StaticCapacity, Surge bool
}

// Snapshot is a cluster, and all that asks for nodes in it. It leaves out the objects of a feature that is off.
type Snapshot struct {
	// Input has the pending pods. The instance types of its pools have the NodeOverlays applied.
	planner.Input
	StaticPools []StaticPool
	Buffers     []headroom.Buffer
	// Gangs are those that are asked for. Their pending members are among the pods of Input.
	Gangs []Gang
}

// StaticPool is a NodePool with spec.replicas, and how many NodeClaims it has.
type StaticPool struct {
	planner.Pool
	Counts static.Counts
}

// DescribeOverlay says in a sentence whether a NodeOverlay is applied, and why not.
func DescribeOverlay(status overlay.Status) string {
	if status.State == overlay.Applied {
		return "NodeOverlay " + status.Name + " is applied"
	}
	return withReason("NodeOverlay "+status.Name+" is not applied", status.Message)
}
