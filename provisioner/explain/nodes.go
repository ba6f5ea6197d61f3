package explain

import (
	"context"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
)

// Nodes lists every Node and NodeClaim. It may be called again and again, as the cluster changes.
func (e *Explainer) Nodes(ctx context.Context) (*report.Nodes, error) {
	if err := e.readBuffers(ctx); err != nil {
		return nil, err
	}
	in := report.NodesInput{PendingPods: len(e.pendingPods())}
	for _, claim := range byName(e.env.Cache.Claims()) {
		node := e.env.Cache.NodeOf(claim)
		listed := report.ListedNode{Summary: e.summaryOf(claim, node), Allocatable: claim.Status.Allocatable, Managed: true}
		if node != nil {
			listed.Allocatable, listed.Pods = node.Status.Allocatable, e.env.Cache.PodsOn(node.Name)
		}
		in.Nodes = append(in.Nodes, listed)
	}
	nodes, _ := e.env.Cache.Nodes.List(labels.Everything()) // Listers return no errors.
	for _, node := range nodes {
		if claim := e.env.Cache.ClaimOf(node); claim == nil || !claim.Spec.NodeClassRef.IsEC2NodeClass() {
			in.Nodes = append(in.Nodes, report.ListedNode{Summary: e.summaryOf(nil, node), Allocatable: node.Status.Allocatable, Pods: e.env.Cache.PodsOn(node.Name)})
		}
	}
	var err error
	if in.Savings, err = e.Savings(ctx); err != nil {
		return nil, err
	}
	if in.Forecast, err = e.Forecast(ctx); err != nil {
		return nil, err
	}
	return report.ListNodes(in), nil
}
