package explain

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

// Machine is a node that exists, is on its way or would be launched. What is not known is left out.
type Machine struct {
	Node         string                `json:"node,omitempty"`
	NodeClaim    string                `json:"nodeClaim,omitempty"`
	NodePool     string                `json:"nodePool,omitempty"`
	InstanceType string                `json:"instanceType,omitempty"`
	Zone         string                `json:"zone,omitempty"`
	CapacityType offering.CapacityType `json:"capacityType,omitempty"`
	// Price is in dollars an hour, as are all amounts.
	Price float64 `json:"price,omitempty"`
	// Overlays names the NodeOverlays that bear on it. ListPrice is set if one has changed Price.
	Overlays  []string `json:"overlays,omitempty"`
	ListPrice float64  `json:"listPrice,omitempty"`
	// Awaiting says what a node on its way still lacks.
	Awaiting string `json:"awaiting,omitempty"`
}

// name is what the planner knows it by.
func (m Machine) name() string { return cmp.Or(m.Node, m.NodeClaim) }

// machine describes a claim, a node or both.
func (e *Explainer) machine(claim *karpv1.NodeClaim, node *corev1.Node) (m Machine) {
	var labels map[string]string
	if claim != nil {
		labels, m.NodeClaim, m.NodePool, m.Awaiting = claim.Labels, claim.Name, claim.Labels[karpv1.LabelNodePool], awaiting(claim)
	}
	if node != nil {
		labels, m.Node = node.Labels, node.Name
	}
	m.InstanceType, m.Zone = labels[corev1.LabelInstanceTypeStable], labels[corev1.LabelTopologyZone]
	m.CapacityType = offering.CapacityType(labels[karpv1.LabelCapacityType])
	return e.priced(m, claim)
}

// priced looks a machine up among the types that its claim, which may be nil, could launch.
func (e *Explainer) priced(m Machine, claim *karpv1.NodeClaim) Machine {
	if claim == nil || !claim.Spec.NodeClassRef.IsEC2NodeClass() {
		return m
	}
	types, _ := e.env.Offerings.TypesOfClaim(claim) // A class that is not ready has no prices.
	listed := offering.Find(types, m.InstanceType)
	if o, sold := listed.Sold(m.Zone, m.CapacityType); sold {
		m.Price, m.ListPrice, m.Overlays = o.Price, o.ListPrice, listed.Overlays(o)
	}
	return m
}

// find takes the name of a node or of a claim, and returns both as far as they exist.
func (e *Explainer) find(name string) (*karpv1.NodeClaim, *corev1.Node) {
	if node, err := e.env.Cache.Nodes.Get(name); err == nil {
		return e.env.Cache.ClaimOf(node), node
	}
	if claim, err := e.env.Cache.NodeClaims.Get(name); err == nil {
		return claim, e.env.Cache.NodeOf(claim)
	}
	return nil, nil
}

func toLaunch(node *planner.Node) Machine {
	return Machine{NodePool: node.Pool.Name, InstanceType: node.InstanceType.Name,
		Zone: node.Offering.Zone, CapacityType: node.Offering.CapacityType, Price: node.Offering.Price,
		ListPrice: node.Offering.ListPrice, Overlays: node.InstanceType.Overlays(node.Offering)}
}

// awaiting names the first step that a claim has not passed.
func awaiting(claim *karpv1.NodeClaim) string {
	if provisioner.Initialized(claim) {
		return ""
	}
	for _, step := range []string{karpv1.ConditionLaunched, karpv1.ConditionRegistered, karpv1.ConditionInitialized} {
		switch found := condition.Get(claim, step); {
		case found != nil && found.Status == metav1.ConditionTrue:
		case found != nil && found.Message != "":
			return fmt.Sprintf("not %s yet: %s", step, found.Message)
		default:
			return fmt.Sprintf("not %s yet", step)
		}
	}
	return ""
}

func byName[T metav1.Object](objects []T) []T {
	slices.SortFunc(objects, compare.Objects)
	return objects
}

func podName(pod *corev1.Pod) string { return pod.Namespace + "/" + pod.Name }
