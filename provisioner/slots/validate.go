package slots

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// In a burst, pods that only await their turn in our queue have their slots held burstTimeoutFactor times as long.
const burstTimeoutFactor = 5

// NodeObserver is the cloud, which learns an instance type's true size from its nodes.
type NodeObserver interface {
	Observe(claim *karpv1.NodeClaim, node *corev1.Node)
}

// validator finds the slots that their pods cannot use or do not use, and frees those pods to be planned again.
type validator struct {
	kube     *kube.Cluster
	state    *state.Cluster
	observer NodeObserver
	queue    Queue
	history  history
	// failures counts each group's new nodes that turned out to have no room for it.
	failures map[nodeless.Key]state.FailedScaleUps
}

// check ends a node's slots that are refused or have expired. If the rest are in doubt, it marks them for Revalidate.
func (v *validator) check(ctx context.Context, n *state.Node, groups state.Groups, inBurst bool, now time.Time) {
	v.closeRefused(ctx, n, groups, now)
	h := v.history.of(n)
	if open := n.TotalOpen(); !v.couldTakePods(n, groups) || open != h.waitingFor || h.waitingSince.IsZero() {
		h.waitingSince, h.waitingFor = now, open
	}
	waited, timeout := now.Sub(h.waitingSince), v.state.SlotTimeout()
	// In a burst, pods that no scheduler is known to have tried may only be awaiting their turn.
	if waited >= burstTimeoutFactor*timeout || waited >= timeout && (!inBurst || rejectedSince(n, groups, h.waitingSince)) {
		v.expire(ctx, n, groups, now)
		return
	}

	var cause string
	switch {
	case n.ExtendedBeforeLaunch && n.Launched():
		n.ExtendedBeforeLaunch, cause = false, "extended"
	case n.Launched() && v.isOverfull(n, n.Terminating):
		cause = fmt.Sprint(n.Expected().Status.Allocatable.Memory(), n.Requested, n.TotalOpen(), len(n.Terminating))
	case n.Phase == state.Ready && v.isClosedToMoves(n):
		cause = fmt.Sprint(n.Node.Spec.Unschedulable, n.Node.Spec.Taints, n.TotalOpen())
	case waited >= state.RevalidateAfter && (rejectedSince(n, groups, h.waitingSince) || v.awaitsOtherScheduler(n, groups)):
		// If the pods only await their turn in our queue, a check would find nothing, and take the processor from the scheduler.
		cause = h.waitingSince.String()
	}
	if cause != "" && cause != h.lastCause {
		h.revalidate, h.lastCause = true, cause
	}
}

// couldTakePods reports whether pending pods have nothing left to wait for before they fill one of the node's slots.
func (v *validator) couldTakePods(n *state.Node, groups state.Groups) bool {
	// An agent may have yet to lift its taint, or terminating pods may still be in the room.
	if n.Phase != state.Ready || n.AwaitsAgent() || len(n.Terminating) > 0 && v.isOverfull(n, nil) {
		return false
	}
	return slices.ContainsFunc(n.PodSlots(), func(held *state.Slot) bool {
		g := groups[held.Group]
		// Pods that are spread may have to wait for their group's other nodes before they can come here.
		return n.Open(held) > 0 && g.InFlight == 0 && !g.Pending.AwaitsGang && (g.Pending.Count > 0 || v.state.PendingPods.Seeking(held.Group))
	})
}

// expire ends the slots whose pending pods did not come. If those had their chance, the node has refused them.
func (v *validator) expire(ctx context.Context, n *state.Node, groups state.Groups, now time.Time) {
	h, expired := v.history.of(n), false
	for _, held := range n.PodSlots() {
		g := groups[held.Group]
		if g.Pending.Count == 0 || g.Pending.AwaitsGang {
			continue
		}
		hadChance := g.Pending.Unfit.After(h.waitingSince) || !v.state.PendingPods.Serves(g.Pending.Pod.Spec.SchedulerName)
		if hadChance && mustHaveRefused(n, held, groups) {
			v.inferRefusal(n, held, now)
		}
		klog.FromContext(ctx).Info("Slots expired: their pods did not come", "node", n.ID, "group", held.Group, "pods", n.Open(held))
		n.ShrinkSlot(held, n.Open(held), state.Expired)
		g.Recount()
		expired = true
	}
	if expired {
		h.waitingSince = now
	}
}

// rejectedSince reports whether our scheduler has tried a pod of one of the node's slots in vain since that time.
func rejectedSince(n *state.Node, groups state.Groups, since time.Time) bool {
	return slices.ContainsFunc(n.PodSlots(), func(held *state.Slot) bool {
		pending := groups[held.Group].Pending
		return n.Open(held) > 0 && pending.Count > 0 && pending.Rejected.After(since)
	})
}

// awaitsOtherScheduler reports whether one of the node's slots is for pending pods whose attempts we cannot see.
func (v *validator) awaitsOtherScheduler(n *state.Node, groups state.Groups) bool {
	return slices.ContainsFunc(n.PodSlots(), func(held *state.Slot) bool {
		pending := groups[held.Group].Pending
		return n.Open(held) > 0 && pending.Count > 0 && !v.state.PendingPods.Serves(pending.Pod.Spec.SchedulerName)
	})
}

// isClosedToMoves reports whether the node was cordoned or tainted against pods that are to move there, or
// against a gang. They are not being scheduled yet, so nothing else would notice.
func (v *validator) isClosedToMoves(n *state.Node) bool {
	node := n.Expected()
	return slices.ContainsFunc(n.PodSlots(), func(held *state.Slot) bool {
		return (held.Purpose == slot.ForMove || held.Purpose == slot.ForGang) && held.Pod != nil && (node.Spec.Unschedulable ||
			len(node.Spec.Taints) > 0 && !cluster.Tolerates(v.state.ForFilters(held.Pod), node, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute))
	})
}

// isOverfull reports whether the node, without the given pods, is too small or too full for its slots.
func (v *validator) isOverfull(n *state.Node, without []*corev1.Pod) bool {
	awaited, freed := cluster.Resources{}, cluster.Resources{}
	for _, pod := range without {
		freed.Add(cluster.Requests(pod), 1)
	}
	for _, held := range n.PodSlots() {
		awaited.Add(held.Requests, n.Open(held))
	}
	daemons, allocatable := n.MissingDaemons(), n.Expected().Status.Allocatable
	for name, amount := range awaited {
		needed := amount + n.Requested[name] - freed[name]
		for _, daemon := range daemons {
			needed += daemon.Requests[name]
		}
		// The node has no amount of a resource that DRA serves. Its devices are judged if pods are rejected.
		if has := cluster.Amount(name, allocatable[name]); amount > 0 && needed > has && (has > 0 || v.kube.Cache.Devices.View().ClassFor(name) == nil) {
			return true
		}
	}
	return false
}
