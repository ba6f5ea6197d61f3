package provision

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
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// expectation is a site's node as it will be once it takes pods. It is kept until its grounds change.
type expectation struct {
	grounds grounds
	node    *corev1.Node
	// guessed is set if nothing tells what the node will be, so that no pod can be planned onto it.
	guessed      bool
	volumeLimits map[string]int32
	daemons      []slot.Daemon
}

type grounds struct {
	claim                                    *karpv1.NodeClaim
	node                                     *corev1.Node
	daemons                                  *daemons
	ready, settling, awaitsAgent, preempting bool
}

func (p *Provisioner) expect(s *site) *expectation {
	now := grounds{claim: s.claim, node: s.node, daemons: p.currentDaemons(), ready: s.ready, settling: s.settling, awaitsAgent: p.awaitsAgent(s),
		preempting: s.reserved() && p.ledger.Preempting(s.node.Name)}
	if s.expected.grounds == now && !s.expected.guessed {
		return &s.expected
	}
	x := expectation{grounds: now}
	var instanceType *offering.InstanceType
	if s.settling {
		if instanceType = p.instanceTypeOf(s); instanceType != nil {
			x.volumeLimits = instanceType.VolumeLimits
		}
	}
	switch {
	case s.ready || s.node != nil && !s.settling:
		x.node = s.node
		// The taint of a preemption lasts as long as its victims do, so other schedulers' pods are planned elsewhere.
		if s.reserved() && !now.preempting || now.awaitsAgent {
			node := *s.node
			node.Spec.Taints = slices.DeleteFunc(lasting(node.Spec.Taints), func(t corev1.Taint) bool { return now.awaitsAgent && s.isUndeclared(t) })
			x.node = &node
		}
	case s.node != nil:
		x.node = onceInitialized(s.node, s.claim)
	default:
		x.node, x.guessed = onceRegistered(s, instanceType)
	}
	if s.settling && s.node != nil {
		x.node = planner.WithAliases(x.node)
		for _, daemon := range now.daemons.pods {
			if cluster.RunsOn(daemon.Pod, x.node) {
				x.daemons = append(x.daemons, daemon)
			}
		}
	}
	s.expected = x
	return &s.expected
}

// awaitsAgent reports whether a new node, which has yet to take its first pod, has a taint that its pool
// does not declare. Agents add such taints while they start, and the next node would get one too.
func (p *Provisioner) awaitsAgent(s *site) bool {
	return s.ready && s.settling && len(s.slots) > 0 && s.sinceReady < p.patience() &&
		slices.ContainsFunc(s.node.Spec.Taints, s.isUndeclared) && !slices.ContainsFunc(s.pods, workload.Movable)
}

// isUndeclared leaves out our own taints, and those by which Kubernetes reports a cordon or a fault.
func (s *site) isUndeclared(taint corev1.Taint) bool {
	return taint.Effect != corev1.TaintEffectPreferNoSchedule && !slot.IsReserved(taint) && !cluster.IsRemovalTaint(taint) &&
		!strings.HasPrefix(taint.Key, "node.kubernetes.io/") && !declares(s.claim.Spec.Taints, taint)
}

// instanceTypeOf returns the type that was launched or else planned, or nil if it is not on sale.
func (p *Provisioner) instanceTypeOf(s *site) *offering.InstanceType {
	name := s.claim.Labels[corev1.LabelInstanceTypeStable]
	if !s.launched() && s.purchase != nil {
		name = s.purchase.InstanceType
	}
	return p.instanceType(s.claim, name)
}

func (p *Provisioner) instanceType(claim *karpv1.NodeClaim, name string) *offering.InstanceType {
	// A class that is not ready has no types.
	all, _ := p.env.Offerings.TypesOfClaim(claim)
	return offering.Find(all, name)
}

func lasting(taints []corev1.Taint) []corev1.Taint {
	return slices.DeleteFunc(slices.Clone(taints), slot.IsReserved)
}

// onceRegistered goes by Fleet's answer, or until then by the plan.
func onceRegistered(s *site, planned *offering.InstanceType) (node *corev1.Node, guessed bool) {
	claim, taints := s.claim, lasting(s.claim.Spec.Taints)
	if !s.launched() && s.purchase != nil {
		if o, sold := planned.Sold(s.purchase.Zone, s.purchase.CapacityType); sold {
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
	return node, !s.launched()
}

// onceInitialized trusts what the node reports, and the claim for what it has yet to report.
func onceInitialized(registered *corev1.Node, claim *karpv1.NodeClaim) *corev1.Node {
	node := *registered
	node.Spec.Taints = lasting(claim.Spec.Taints)
	node.Labels = labels.Merge(claim.Labels, registered.Labels)
	node.Labels[karpv1.LabelRegistered], node.Labels[karpv1.LabelInitialized] = "true", "true"
	node.Status.Allocatable = corev1.ResourceList{}
	maps.Copy(node.Status.Allocatable, claim.Status.Allocatable)
	for name, quantity := range registered.Status.Allocatable {
		if !quantity.IsZero() {
			node.Status.Allocatable[name] = quantity
		}
	}
	return &node
}

// missingDaemons returns the DaemonSets that belong on a new node and have no pod there yet.
func (p *Provisioner) missingDaemons(s *site) []slot.Daemon {
	expected := p.expect(s).daemons
	if len(expected) == 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(expected), func(d slot.Daemon) bool { return s.present.Daemons.Has(d.Owner) })
}

// volumeLimits returns what the node's storage drivers report, and for a new node what they are
// expected to. It also says whether any such report is still to come.
func (p *Provisioner) volumeLimits(s *site) (limits map[string]int32, awaited bool) {
	expected := p.expect(s).volumeLimits
	if s.node == nil {
		return expected, len(expected) > 0
	}
	limits = map[string]int32{}
	for _, driver := range p.csiNodeOf(s).Spec.Drivers {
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

// csiNodeOf returns the storage drivers that have registered on a site's node.
func (p *Provisioner) csiNodeOf(s *site) *storagev1.CSINode {
	if csiNode, err := p.csiNodes.Get(s.node.Name); err == nil {
		return csiNode
	}
	return noDrivers
}

// addStorage fills in what the node's storage drivers allow, and which groups the node refuses.
func (p *Provisioner) addStorage(node *cluster.Node, s *site) {
	node.VolumeLimits, _ = p.volumeLimits(s)
	if s.node != nil && !s.settling {
		node.CSINode = p.csiNodeOf(s)
	}
	// The filters would pass a pod that tolerates the taint, but our scheduler does not bind it there.
	node.Closed = node.Closed || cluster.MarkedForRemoval(node.Node)
	if refusals := p.refusalsOf(s); len(refusals) > 0 {
		node.Refuses = make(map[string]string, len(refusals))
		for key, refusal := range refusals {
			node.Refuses[string(key)] = refusal.Reason
		}
	}
}
