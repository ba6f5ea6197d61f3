package safety

import (
	"bytes"
	"context"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
)

// Product is what the watcher needs to know of the product's processes, since a node is not overdue while none is in charge.
type Product interface {
	// Processes returns a number for each one that runs. A restart changes it.
	Processes() []int
	// Provisions reports whether one of them is in charge of the nodes.
	Provisions(ctx context.Context) bool
}

// ActiveSeries is the line in the metrics of a process that is in charge of the nodes.
const ActiveSeries = `karpenter_scheduler_provisioner_state{gate="",state="active"} 1`

// replicas are a sandbox's own.
type replicas struct{ sandbox *sandbox.Sandbox }

func (r replicas) Processes() (ids []int) {
	for _, replica := range r.sandbox.Replicas() {
		if !replica.Retired() {
			ids = append(ids, replica.PID())
		}
	}
	return ids
}

func (r replicas) Provisions(ctx context.Context) bool {
	return slices.ContainsFunc(r.sandbox.Replicas(), func(replica *sandbox.Replica) bool {
		page, err := replica.Metrics(ctx)
		return err == nil && bytes.Contains(page, []byte(ActiveSeries))
	})
}
