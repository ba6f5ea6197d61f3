package slots

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// closeRefused ends the slots of the groups that the node is known to refuse.
func (v *validator) closeRefused(ctx context.Context, n *state.Node, groups state.Groups, now time.Time) {
	for key, refusal := range n.Refusals() {
		held := n.SlotOf(key)
		if held == nil || n.Open(held) == 0 {
			continue
		}
		klog.FromContext(ctx).Info("A node refuses the pods planned for it", "node", n.ID, "group", key, "pods", n.Open(held), "reason", refusal.Reason)
		v.countAgainstPool(n, held, refusal.Reason, now)
		n.ShrinkSlot(held, n.Open(held), state.Broken)
		groups[key].Recount()
	}
}

// countAgainstPool backs off from the node's pool, if the node was bought for the pods and has taken none of them.
func (v *validator) countAgainstPool(n *state.Node, held *state.Slot, reason string, now time.Time) {
	if n.BoughtFor(held, now) && n.Present.Groups[held.Group] == 0 {
		v.state.PoolBackoff.AddRefusal(held.Group, n.Claim, reason, now)
	}
}

// mustHaveRefused reports whether nothing but a refusal explains why a slot has gone unused for long.
func mustHaveRefused(n *state.Node, held *state.Slot, groups state.Groups) bool {
	g := groups[held.Group]
	if n.Open(held) == 0 || g.Pending.Count == 0 || g.InFlight > 0 || held.Purpose == slot.ForMove && g.Promised > 0 {
		return false
	}
	// The pods that this one must follow, or keep step with, may be waiting for their own nodes.
	if spec := &g.Pending.Pod.Spec; len(spec.TopologySpreadConstraints) > 0 || spec.Affinity != nil && spec.Affinity.PodAffinity != nil {
		for _, other := range groups {
			if other.InFlight > 0 && other.Pending.Count > 0 && other.Pending.Pod.Namespace == g.Pending.Pod.Namespace {
				return false
			}
		}
	}
	return true
}

// inferRefusal records that a group's pods stayed pending beside a ready slot. Their scheduler was free
// to use any other ready node as well, so those count as refusing too. Otherwise each would be tried in
// turn, and cost the pods another wait.
func (v *validator) inferRefusal(n *state.Node, held *state.Slot, now time.Time) {
	const reason = "the pod stayed pending although the node had room for it"
	refusal, known := v.state.PendingPods.Refusals.By(n.Name())[held.Group]
	if !known {
		refusal.Reason = reason
		nodes, _ := v.kube.Cache.Nodes.List(labels.Everything()) // Listers return no errors.
		for _, node := range nodes {
			if provisioner.NodeReady(node) {
				v.state.PendingPods.Refusals.Add(held.Group, node.Name, slot.Refusal{Reason: reason})
			}
		}
	}
	v.state.PendingPods.Refusals.Add(held.Group, n.Name(), slot.Refusal{Reason: refusal.Reason, Certainty: slot.Confirmed})
	v.countAgainstPool(n, held, refusal.Reason, now)
}
