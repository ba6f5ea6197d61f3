package planner

import (
	"context"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/assign"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/offer"
)

// proposal is an attempt and its offers, written out as nodes and pods for the filters to verify.
type proposal struct {
	// nodes has the problem's existing nodes and, from firstNew, the new ones. templates is indexed alike.
	nodes     []cluster.Node
	templates []*model.Template
	firstNew  int
	// claims describes each new node for the plan, all but its pods.
	claims []Node
	// assignments are in the order in which the pods were assigned, and groups has the group of each.
	assignments []Assignment
	groups      []*model.Group
	// budgets is what the offers leave of the problem's budgets.
	budgets []int64
}

func newProposal(problem *model.Problem, a attempt, offered *offer.Result) *proposal {
	p := &proposal{firstNew: len(problem.Nodes), budgets: offered.Budgets}
	for _, node := range problem.Nodes {
		p.nodes, p.templates = append(p.nodes, node.Node), append(p.templates, node.Template)
	}
	// packedOn has, for each item, the nodes that hold copies which no step has taken yet.
	type copiesOnNode struct{ node, copies int }
	packedOn := map[*assign.Item][]copiesOnNode{}
	for i, n := range a.packed.Nodes {
		for _, c := range n.Items {
			packedOn[c.Item] = append(packedOn[c.Item], copiesOnNode{len(p.nodes), c.Count})
		}
		p.nodes = append(p.nodes, smallestNode(fmt.Sprintf("%s-%d", plannedNodeName, i), offered.Offers[i], problem.Dimensions))
		p.templates = append(p.templates, n.Offering.Template)
		p.claims = append(p.claims, claimFor(offered.Offers[i], problem.LabelKeys))
	}
	for _, step := range a.assigned.Steps {
		if step.Node != nil {
			p.add(step.Group, step.Node.Index, step.Count)
			continue
		}
		for left := step.Count; left > 0 && len(packedOn[step.Item]) > 0; {
			next := &packedOn[step.Item][0]
			count := min(left, next.copies)
			p.add(step.Group, next.node, count)
			if step.Item.Colocated {
				break // Its one copy holds the pods of several steps.
			}
			left, next.copies = left-count, next.copies-count
			if next.copies == 0 {
				packedOn[step.Item] = packedOn[step.Item][1:]
			}
		}
	}
	return p
}

func (p *proposal) add(g *model.Group, node, count int) {
	p.assignments = append(p.assignments, Assignment{Pod: g.Source.Pod, Node: node, Count: count})
	p.groups = append(p.groups, g)
}

// smallestNode returns the planned node of an offer, with the least of each resource that Fleet could pick.
func smallestNode(name string, offered offer.Offer, dims model.Dimensions) cluster.Node {
	planned := offered.ByType[0]
	template := planned.Template
	node := cluster.Node{
		Node:         ExpectedNode(name, template.Labels, template.Node.Spec.Taints, planned.InstanceType.InstanceType, *planned.Offering),
		VolumeLimits: maps.Clone(planned.InstanceType.VolumeLimits),
	}
	for _, daemon := range template.Daemons {
		node.Pods = append(node.Pods, daemon.Pod)
	}
	allocatable := make(corev1.ResourceList, len(dims))
	for r, resource := range dims {
		room := planned.Room[r]
		for _, o := range offered.All {
			room = min(room, o.Room[r])
		}
		if driver, attachments := model.AttachmentDriver(resource); !attachments {
			allocatable[resource] = cluster.Quantity(resource, room+template.Overhead[r])
		} else if node.VolumeLimits != nil && room < model.UnlimitedAttachments {
			node.VolumeLimits[driver] = int32(room)
		}
	}
	node.Node.Status.Allocatable = allocatable
	return node
}

// verify returns the assignments to nodes that fall short of a strict minValues or, if there are none, those
// that the filters refuse.
func (p *proposal) verify(ctx context.Context, filters Filters, relaxMinValues bool) ([]Refusal, error) {
	var refusals []Refusal
	for n, assignment := range p.assignments {
		if i := assignment.Node - p.firstNew; i >= 0 && p.claims[i].MinValuesRelaxed && !relaxMinValues {
			refusals = append(refusals, Refusal{Assignment: n, Count: assignment.Count,
				Reason: "too few instance types are left within the limits to meet minValues"})
		}
	}
	if len(refusals) > 0 || len(p.assignments) == 0 {
		return refusals, nil
	}
	return filters.Verify(ctx, p.nodes, p.assignments)
}
