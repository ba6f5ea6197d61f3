package state

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

// expectedNode is a node as it will be once it takes pods. It is kept until its inputs change.
type expectedNode struct {
	inputs expectedInputs
	node   *corev1.Node
	// guessed is set if nothing tells what the node will be, so that no pod can be planned onto it.
	guessed      bool
	volumeLimits map[string]int32
	daemons      []slot.Daemon
}

type expectedInputs struct {
	claim                                                    *karpv1.NodeClaim
	node                                                     *corev1.Node
	daemons                                                  *daemonSets
	ready, isNew, awaitsAgent, awaitsResource, staysReserved bool
}

// Expected returns the Node object as it will be once the node takes pods.
func (n *Node) Expected() *corev1.Node { return n.expect().node }

func (n *Node) expect() *expectedNode {
	in := expectedInputs{
		claim: n.Claim, node: n.Node, daemons: n.cluster.daemons.current(),
		ready: n.Startup == Ready, isNew: n.IsNew, awaitsAgent: n.AwaitsAgent(), awaitsResource: n.awaitsResource(),
		staysReserved: n.HasReservedTaint() && (n.HoldsGang() && !n.IsNew || n.cluster.PendingPods.Nominations.Preempting(n.Node.Name)),
	}
	if n.expected.inputs == in && !n.expected.guessed {
		return &n.expected
	}
	expected := expectedNode{inputs: in}
	var instanceType *offering.InstanceType
	if in.isNew {
		if instanceType = n.findInstanceType(instanceTypeName(n)); instanceType != nil {
			expected.volumeLimits = instanceType.VolumeLimits
		}
	}
	switch {
	case n.Node == nil:
		expected.node, expected.guessed = onceRegistered(n, instanceType)
	case in.isNew && !in.ready:
		expected.node = onceInitialized(n.Node, n.Claim)
	default:
		expected.node = onceUntainted(n, in)
	}
	if in.awaitsResource {
		// It may be the informer's object.
		node := *expected.node
		node.Status.Allocatable = onceReported(n.Node, n.Claim)
		expected.node = &node
	}
	if in.isNew && n.Node != nil {
		expected.node = cluster.AsStarting(planner.WithAliases(expected.node))
		for i, daemon := range in.daemons.pods {
			if cluster.RunsOn(in.daemons.expected[i], expected.node) {
				expected.daemons = append(expected.daemons, daemon)
			}
		}
	}
	n.expected = expected
	return &n.expected
}

// AwaitsAgent reports whether a new node, which has yet to take its first pod, has a taint that its pool
// does not declare. Agents add such taints while they start, and the next node would get one too.
func (n *Node) AwaitsAgent() bool {
	return n.Startup == Ready && n.IsNew && len(n.PodSlots()) > 0 && n.JustReady() &&
		slices.ContainsFunc(n.Node.Spec.Taints, func(t corev1.Taint) bool { return isAgentTaint(n.Claim, t) }) && !n.HasMovablePods()
}

// awaitsResource reports whether a node that has just initialised has yet to advertise a resource that its type has and one
// of its slots needs. Initialisation awaits only those of the pods that the node was bought for, and not of pods planned later.
func (n *Node) awaitsResource() bool {
	return n.Startup == Ready && n.IsNew && n.JustReady() && slices.ContainsFunc(n.PodSlots(), func(held *Slot) bool {
		for name, amount := range held.Requests {
			if reported, promised := n.Node.Status.Allocatable[name], n.Claim.Status.Allocatable[name]; amount > 0 && reported.IsZero() && !promised.IsZero() {
				return true
			}
		}
		return false
	})
}

// isAgentTaint reports whether a taint is neither the claim's, nor ours, nor one by which Kubernetes reports a cordon or a fault.
func isAgentTaint(claim *karpv1.NodeClaim, taint corev1.Taint) bool {
	return taint.Effect != corev1.TaintEffectPreferNoSchedule && !slot.IsReserved(taint) && !cluster.IsRemovalTaint(taint) &&
		!strings.HasPrefix(taint.Key, "node.kubernetes.io/") && !DeclaresTaint(claim, taint)
}

// DeclaresTaint reports whether the claim asks for its node to have the taint for good.
func DeclaresTaint(claim *karpv1.NodeClaim, taint corev1.Taint) bool {
	return slices.ContainsFunc(WithoutReservedTaint(claim.Spec.Taints), func(t corev1.Taint) bool { return t.MatchTaint(&taint) })
}

// WithoutReservedTaint returns a copy of the taints without the one that keeps other schedulers off for a while.
func WithoutReservedTaint(taints []corev1.Taint) []corev1.Taint {
	return slices.DeleteFunc(slices.Clone(taints), slot.IsReserved)
}

// instanceTypeName names the type that was launched, or else the one that was planned.
func instanceTypeName(n *Node) string {
	if !n.Launched() && n.Purchase != nil {
		return n.Purchase.InstanceType
	}
	return n.Claim.Labels[corev1.LabelInstanceTypeStable]
}

// findInstanceType returns nil if the node's class does not offer the type.
func (n *Node) findInstanceType(name string) *offering.InstanceType {
	all, _ := n.cluster.env.Offerings.TypesOfClaim(n.Claim) // A class that is not ready has no types.
	return offering.Find(all, name)
}

// onceRegistered goes by the instance that was launched, or until then by the plan.
func onceRegistered(n *Node, planned *offering.InstanceType) (node *corev1.Node, guessed bool) {
	claim, taints := n.Claim, WithoutReservedTaint(n.Claim.Spec.Taints)
	if !n.Launched() && n.Purchase != nil {
		if o, sold := planned.Sold(n.Purchase.Zone, n.Purchase.CapacityType); sold {
			return planner.ExpectedNode(claim.Name, claim.Labels, taints, planned, o), false
		}
	}
	launched := &offering.InstanceType{Name: claim.Labels[corev1.LabelInstanceTypeStable], Labels: claim.Labels,
		Capacity: claim.Status.Capacity, Allocatable: claim.Status.Allocatable}
	where := offering.Offering{Zone: claim.Labels[corev1.LabelTopologyZone], CapacityType: offering.CapacityType(claim.Labels[karpv1.LabelCapacityType])}
	node = planner.ExpectedNode(claim.Name, claim.Labels, taints, launched, where)
	if where.Zone == "" {
		// An unknown zone must not become a domain to spread over.
		maps.DeleteFunc(node.Labels, func(key, _ string) bool { return karpv1.CanonicalLabel(key) == corev1.LabelTopologyZone })
	}
	return node, !n.Launched()
}

// onceInitialized trusts what the node reports, and the claim for what the node has yet to report.
func onceInitialized(registered *corev1.Node, claim *karpv1.NodeClaim) *corev1.Node {
	node := *registered
	node.Spec.Taints = WithoutReservedTaint(claim.Spec.Taints)
	node.Labels = labels.Merge(claim.Labels, registered.Labels)
	node.Labels[karpv1.LabelRegistered], node.Labels[karpv1.LabelInitialized] = "true", "true"
	node.Status.Allocatable = onceReported(registered, claim)
	return &node
}

// onceReported returns the node's allocatable resources, with the claim's for those that the node has yet to report.
func onceReported(node *corev1.Node, claim *karpv1.NodeClaim) corev1.ResourceList {
	allocatable := corev1.ResourceList{}
	maps.Copy(allocatable, claim.Status.Allocatable)
	for name, quantity := range node.Status.Allocatable {
		if !quantity.IsZero() {
			allocatable[name] = quantity
		}
	}
	return allocatable
}

// onceUntainted drops the taints that will soon be lifted. The reserved taint of a preemption or a gang is not
// among them: it lasts as long as the victims do or the gang waits, so other schedulers' pods are planned elsewhere.
// A new node's DaemonSets must still count, and for them a gang's taint is lifted.
func onceUntainted(n *Node, in expectedInputs) *corev1.Node {
	if !in.awaitsAgent && (!n.HasReservedTaint() || in.staysReserved) {
		return n.Node
	}
	node := *n.Node
	node.Spec.Taints = slices.DeleteFunc(WithoutReservedTaint(node.Spec.Taints), func(t corev1.Taint) bool { return in.awaitsAgent && isAgentTaint(n.Claim, t) })
	return &node
}

// MissingDaemons returns the DaemonSets that belong on a new node, or will once it has its late labels, and have no pod there yet.
func (n *Node) MissingDaemons() []slot.Daemon {
	expected := n.expect().daemons
	if len(expected) == 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(expected), func(d slot.Daemon) bool { return n.Present.Daemons.Has(d.Owner) })
}

// VolumeLimits returns what the node's storage drivers report, and for a new node what they are
// expected to. It also says whether any such report is still to come.
func (n *Node) VolumeLimits() (limits map[string]int32, awaited bool) {
	expected := n.expect().volumeLimits
	if n.Node == nil {
		return expected, len(expected) > 0
	}
	limits = map[string]int32{}
	for _, driver := range n.CSINode().Spec.Drivers {
		if driver.Allocatable != nil && driver.Allocatable.Count != nil {
			limits[driver.Name] = *driver.Allocatable.Count
		}
	}
	for driver, limit := range expected {
		if _, reported := limits[driver]; !reported {
			limits[driver], awaited = limit, true
		}
	}
	return limits, awaited
}

var noDrivers = &storagev1.CSINode{}

// CSINode returns the storage drivers of a node that has registered. It is never nil.
func (n *Node) CSINode() *storagev1.CSINode {
	if csiNode, exists, _ := n.cluster.csiNodes.GetByKey(n.Node.Name); exists { // Stores return no errors.
		return csiNode.(*storagev1.CSINode)
	}
	return noDrivers
}
