package planner

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
)

// newPlan turns a verified proposal into a plan. Up to here pods were counts; it hands out their names.
func newPlan(problem *model.Problem, p *proposal, why *explainer) *Plan {
	type groupOnNode struct{ group, node int }
	counts := map[groupOnNode]int{}
	var order []groupOnNode
	for n, assignment := range p.assignments {
		key := groupOnNode{p.groups[n].Index, assignment.Node}
		if counts[key] == 0 {
			order = append(order, key)
		}
		counts[key] += assignment.Count
	}
	slices.SortStableFunc(order, func(a, b groupOnNode) int { return a.group - b.group })

	requests := make([]cluster.Resources, len(p.claims))
	for i := range requests {
		requests[i] = cluster.Resources{}
		for _, daemon := range p.templates[p.firstNew+i].Daemons {
			requests[i].Add(daemon.Requests, 1)
		}
	}
	shares, named := make([][]Share, len(p.nodes)), make([]int, len(problem.Groups))
	for _, key := range order {
		g, count := problem.Groups[key.group], counts[key]
		shares[key.node] = append(shares[key.node], Share{g.Source, slices.Clip(g.Names[named[key.group]:][:count])})
		named[key.group] += count
		if i := key.node - p.firstNew; i >= 0 {
			requests[i].Add(g.Requests, count)
		}
	}

	plan := &Plan{Nodes: p.claims}
	for i, node := range p.nodes[:p.firstNew] {
		if len(shares[i]) > 0 {
			plan.Existing = append(plan.Existing, Placement{node.Node.Name, shares[i]})
		}
	}
	for i := range plan.Nodes {
		maps.DeleteFunc(requests[i], func(name corev1.ResourceName, _ int64) bool {
			_, attachments := model.AttachmentDriver(name)
			return attachments
		})
		plan.Nodes[i].Pods, plan.Nodes[i].Requests = shares[p.firstNew+i], requests[i].List()
	}
	for _, g := range problem.Groups {
		if rest := g.Names[named[g.Index]:]; len(rest) > 0 && !problem.Stopped() {
			reason, pools := why.explain(g)
			plan.Unplaced = append(plan.Unplaced, Unplaced{Share{g.Source, rest}, reason, pools})
		}
	}
	return plan
}
