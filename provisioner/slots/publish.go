package slots

import (
	"slices"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

func (c *Controller) publishNode(published *slot.Slots, n *state.Node, podsWait bool, now time.Time) {
	if held := c.nodeSlots(n, podsWait, now); held != nil && n.Claim != nil {
		published.Nodes[n.Claim.Status.ProviderID] = held
	} else if held != nil {
		published.Nodes[n.Node.Name] = held
	}
	if n.Node != nil && (n.DueForReplacement(now) || n.Phase.Leaving()) {
		published.DueForReplacement[n.Node.Name] = true
	}
}

// nodeSlots returns what the scheduler is to keep from other pods on a node, or nil if that is nothing.
func (c *Controller) nodeSlots(n *state.Node, podsWait bool, now time.Time) *slot.NodeSlots {
	if !n.Launched() || n.Phase.Leaving() || n.Phase == state.Stalled || len(n.PodSlots()) == 0 && !n.IsNew {
		return nil
	}
	ready, maxWait := n.Phase == state.Ready, c.state.PendingPods.Wait
	published := &slot.NodeSlots{
		Node: n.Expected(),
		// The time limit lets a pod onto a node that cannot initialise without it, such as a network's operator.
		Starting:    !ready && (n.Node == nil || now.Sub(n.Node.CreationTimestamp.Time) < maxWait),
		KeptForGang: n.KeptForGang(),
		Daemons:     n.MissingDaemons(),
	}
	if n.IsNew {
		_, published.AwaitsVolumeLimits = n.VolumeLimits()
		if podsWait && n.Purchase != nil && ready && !c.history.of(n).lostPods {
			// The claim gives the time of its initialisation in whole seconds.
			published.AsPlannedSince = now.Add(time.Second - n.SinceReady)
		}
	}
	for _, held := range n.PodSlots() {
		if held.Pod != nil {
			lapsed := held.Purpose == slot.ForMove && ready && min(now.Sub(held.Since), now.Sub(held.RenewedAt), n.SinceReady) >= maxWait
			published.Slots = append(published.Slots, slot.OpenSlot{Slot: held.Slot, Pod: held.Pod, Requests: held.Requests, Lapsed: lapsed})
		}
	}
	if !published.Starting && published.KeptForGang.IsZero() && !published.AwaitsVolumeLimits && published.AsPlannedSince.IsZero() && len(published.Slots) == 0 && len(published.Daemons) == 0 {
		return nil
	}
	return published
}

func (c *Controller) publishGroups(published *slot.Slots, groups state.Groups, now time.Time) {
	for key, g := range groups {
		if g.StalledTwice > 0 && g.Pending.Pod != nil && g.Available() == 0 && g.Unserved() == 0 {
			for _, pod := range c.state.PendingPods.Wanting(key) {
				c.kube.Events.Warning(pod, "FailedScheduling", kube.NoNodeCanBeBought+"two were, and neither initialised. "+
					"Mend the cause that their NodeClaims give. They are given up after an hour unless they run pods; to try again sooner, delete them or edit the pool's template or its node class")
			}
		}
		if len(g.Slots) > 0 || g.Unserved() > 0 {
			published.Groups[key] = groupSlots(g, c.queue.UnschedulableReason(key, now))
		}
	}
}

func groupSlots(g *state.Group, unschedulable string) *slot.GroupSlots {
	published := &slot.GroupSlots{Open: g.Available(), Unschedulable: unschedulable}
	for _, p := range g.Slots {
		open := p.Open()
		if open == 0 || p.Node.Phase == state.Stalled {
			continue
		}
		if p.Node.Phase == state.Ready {
			published.Ready += open
			published.ReadyNodes = append(published.ReadyNodes, p.Node.Name())
		}
		if p.Slot.Purpose == slot.ForPending && p.Slot.Since.After(published.Since) {
			published.Since = p.Slot.Since
		}
	}
	slices.Sort(published.ReadyNodes)
	return published
}
