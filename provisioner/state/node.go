package state

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// RevalidateAfter is how long a ready node awaits pending pods before the planner checks its slots again.
const RevalidateAfter = 5 * time.Second

// Node is a claim, a node or both, as they were when the nodes were listed. Its own fields are a copy
// and may be read at any time. The NodeState, and so most methods, need the state lock.
type Node struct {
	*NodeState
	cluster *Cluster

	// Claim is nil for a node that no pool manages. Node is nil until it has registered.
	Claim *karpv1.NodeClaim
	Node  *corev1.Node

	Phase Phase
	// Startup is how far the node has come: Starting, Stalled or Ready. It equals Phase unless the node is leaving.
	Startup Phase
	// SinceReady is zero for a claim that is not initialised.
	SinceReady time.Duration
	// IsNew is set for a node that is starting or has only just become ready. Its DaemonSets' pods and
	// its storage drivers may be yet to come.
	IsNew bool
	// Outdated is set for a stalled node whose pool's template or node class has changed since.
	Outdated bool

	// These come from the scheduler's cache.
	Pods      []*corev1.Pod
	PodIndex  cluster.PodIndex
	Requested cluster.Resources
	// Present counts the pods by group and DaemonSet. It is empty unless the node has slots or is new.
	Present slot.PodCounts

	// On a leaving node, each movable pod either needs room elsewhere or stays for now.
	Displaced []DisplacedPod
	staying   []*corev1.Pod
	// Terminating are the pods that will be gone before a new node could start. It is empty on a leaving node.
	Terminating []*corev1.Pod
}

// Name is what the planner knows the node by.
func (n *Node) Name() string {
	if n.Node != nil {
		return n.Node.Name
	}
	return n.Claim.Name
}

// Launched reports whether the node has an instance.
func (n *Node) Launched() bool { return n.Claim == nil || n.Claim.Status.ProviderID != "" }

// IsReplacement reports whether the node's claim was created for a move that has yet to delete a node.
func (n *Node) IsReplacement() bool {
	_, annotated := n.Claim.Annotations[cluster.AnnotationMove]
	return annotated
}

// DueForReplacement reports whether the node is about to be replaced, so that pods had better go elsewhere.
func (n *Node) DueForReplacement(now time.Time) bool {
	return n.Claim != nil && cluster.DueForReplacement(n.Claim, n.cluster.env.Cache.PoolOf(n.Claim), now)
}

// HasReservedTaint reports whether the node is being kept from other schedulers.
func (n *Node) HasReservedTaint() bool {
	return n.Node != nil && slices.ContainsFunc(n.Node.Spec.Taints, slot.IsReserved)
}

// HasMovablePods reports whether the node runs any pod that would need another node if this one went.
func (n *Node) HasMovablePods() bool { return slices.ContainsFunc(n.Pods, workload.Movable) }

// Open is how many pods the slot still awaits.
func (n *Node) Open(held *Slot) int { return max(held.Count-n.Present.Groups[held.Group], 0) }

// TotalOpen is how many pods the node's slots still await.
func (n *Node) TotalOpen() int {
	var open int
	for _, held := range n.PodSlots() {
		open += n.Open(held)
	}
	return open
}

// BoughtFor reports whether the slot was planned before the node was ready.
func (n *Node) BoughtFor(held *Slot, now time.Time) bool {
	// The claim gives the time of its initialisation in whole seconds.
	return n.Purchase != nil && now.Sub(held.Since) > n.SinceReady-time.Second
}

// JustReady reports whether the node is starting, or has been ready for less than the slot timeout.
// Agents that the filters look for may still be starting on it.
func (n *Node) JustReady() bool { return n.SinceReady < n.cluster.SlotTimeout() }

// Refusals returns the groups that plans must keep off the node. A filter's refusal does not count while
// the node is just ready: it often lasts only until an agent has started, and so it would on the next node.
func (n *Node) Refusals() map[nodeless.Key]slot.Refusal {
	if n.Node == nil {
		return nil
	}
	refusals := n.cluster.PendingPods.Refusals.By(n.Node.Name)
	if n.JustReady() {
		maps.DeleteFunc(refusals, func(_ nodeless.Key, r slot.Refusal) bool { return r.Certainty == slot.Tentative })
	}
	return refusals
}

// SlotTimeout is how long a ready node holds room for pods that do not come.
func (c *Cluster) SlotTimeout() time.Duration { return max(c.PendingPods.Wait, 2*RevalidateAfter) }

// AwaitsOurPods reports whether any of the node's slots is for pods that this scheduler binds.
func (n *Node) AwaitsOurPods() bool {
	return slices.ContainsFunc(n.PodSlots(), func(held *Slot) bool {
		return held.Pod != nil && n.cluster.PendingPods.Serves(held.Pod.Spec.SchedulerName)
	})
}

// CloseFinishedSlots closes the slots whose pods are all bound, and returns their groups. On a leaving
// node it closes all of PodSlots, and returns none.
func (n *Node) CloseFinishedSlots() (filled []nodeless.Key) {
	pending := n.cluster.PendingPods
	for _, held := range n.PodSlots() {
		isBinding := func(pod *corev1.Pod) bool { return pending.Key(pod) == held.Group && pending.Binding(pod) }
		if n.Phase.Leaving() {
			n.ShrinkSlot(held, n.Open(held), Broken)
			n.closeSlot(held)
		} else if n.Open(held) == 0 && !slices.ContainsFunc(n.Pods, isBinding) {
			filled = append(filled, held.Group)
			n.closeFilledSlot(held)
		}
	}
	return filled
}
