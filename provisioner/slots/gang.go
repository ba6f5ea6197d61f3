package slots

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// taintNeed is what a node's room for gangs asks of the reserved taint.
type taintNeed int

const (
	// needNothing is that of a node which holds no such room.
	needNothing taintNeed = iota
	// needTaint is for room that a gang waits for, and needNoChange for room that our scheduler is filling.
	needTaint
	needNoChange
	// needNoTaint is for a node that another scheduler has to bind a pod to just now.
	needNoTaint
)

// gangsNeed decides about a node's taint. A gang's room has no timeout: it is kept from other schedulers until the
// last node has started and the pods have come.
//
// The taint gives way to a DaemonSet that does not tolerate it, for as long as that takes to bind its pod. It may be
// the device plugin, without which the node never initialises.
func (r *reservations) gangsNeed(n *state.Node, groups state.Groups) taintNeed {
	if r.timeout == 0 || n.Node == nil || !n.HoldsGang() || r.pending.Serves(corev1.DefaultSchedulerName) {
		return needNothing
	}
	if slices.ContainsFunc(n.MissingDaemons(), func(d slot.Daemon) bool {
		// A DaemonSet that still waits for a label on the node has no pod to bind yet.
		return !r.pending.Serves(d.Pod.Spec.SchedulerName) && !cluster.ToleratesTaint(d.Pod, &slot.TaintReserved) && cluster.RunsOn(d.Pod, n.Expected())
	}) {
		return needNoTaint
	}
	need := needNoChange
	for _, held := range n.PodSlots() {
		switch pending := groups[held.Group].Pending; {
		case n.Open(held) == 0:
		case pending.Count > 0 && !pending.AwaitsGang:
			if !r.pending.Serves(pending.Pod.Spec.SchedulerName) {
				return needNoTaint
			}
		case held.Purpose == slot.ForGang:
			need = needTaint
		}
	}
	return need
}
