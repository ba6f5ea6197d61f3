package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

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

// resolve is find for a name that a user has typed, which may also be a Node's without its domain, or an instance's ID.
func (e *Explainer) resolve(name string) (*karpv1.NodeClaim, *corev1.Node, error) {
	if claim, node := e.find(name); claim != nil || node != nil {
		return claim, node, nil
	}
	if claim := e.env.Cache.ClaimWithInstanceID(name); claim != nil {
		return claim, e.env.Cache.NodeOf(claim), nil
	}
	nodes, _ := e.env.Cache.Nodes.List(labels.Everything()) // Listers return no errors.
	nodes = byName(slices.DeleteFunc(nodes, func(node *corev1.Node) bool { return !strings.HasPrefix(node.Name, name+".") }))
	switch len(nodes) {
	case 0:
		return nil, nil, fmt.Errorf("there is no Node or NodeClaim named %q", name)
	case 1:
		return e.env.Cache.ClaimOf(nodes[0]), nodes[0], nil
	}
	return nil, nil, fmt.Errorf("%q is short for %d nodes, such as %s and %s", name, len(nodes), nodes[0].Name, nodes[1].Name)
}

// summarize is a report.SummaryFunc.
func (e *Explainer) summarize(name string) report.NodeSummary { return e.summaryOf(e.find(name)) }

// summaryOf describes a claim, a node or both.
func (e *Explainer) summaryOf(claim *karpv1.NodeClaim, node *corev1.Node) (s report.NodeSummary) {
	var of labels.Set
	if claim != nil {
		of, s.NodeClaim, s.NodePool, s.Awaiting = claim.Labels, claim.Name, claim.Labels[karpv1.LabelNodePool], awaiting(claim)
	}
	if node != nil {
		of, s.Node = node.Labels, node.Name
	}
	s.InstanceType, s.Zone = of[corev1.LabelInstanceTypeStable], of[corev1.LabelTopologyZone]
	s.CapacityType = offering.CapacityType(of[karpv1.LabelCapacityType])
	return e.withPrice(s, claim)
}

// summarizeHeld describes a node that has slots. One that is not launched yet shows as what it was planned as.
func (e *Explainer) summarizeHeld(n *state.Node) report.NodeSummary {
	s := e.summaryOf(n.Claim, n.Node)
	if n.Launched() {
		return s
	}
	planned := cmp.Or(n.Purchase, &state.Purchase{})
	s.InstanceType, s.Zone, s.CapacityType, s.Price = planned.InstanceType, planned.Zone, planned.CapacityType, planned.Price
	return e.withPrice(s, n.Claim)
}

// withPrice looks the node's offering up among those that its claim, which may be nil, could launch.
func (e *Explainer) withPrice(s report.NodeSummary, claim *karpv1.NodeClaim) report.NodeSummary {
	if claim == nil || !claim.Spec.NodeClassRef.IsEC2NodeClass() {
		return s
	}
	types, _ := e.env.Offerings.TypesOfClaim(claim) // A class that is not ready has no prices.
	instanceType := offering.Find(types, s.InstanceType)
	if o, sold := instanceType.Sold(s.Zone, s.CapacityType); sold {
		s.Price, s.ListPrice, s.Overlays = o.Price, o.ListPrice, instanceType.Overlays(o)
	}
	return s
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
