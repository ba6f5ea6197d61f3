package gang

import (
	"context"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/snapshot"
)

// Vacancy is room that a gang holds on a node for pods of a group, and that no pod of that group needs any more.
type Vacancy struct {
	NodeName string
	Group    nodeless.Key
	Pods     int
}

// Exchange gives pods that have come the room of their stand-ins, which is free in the input. It returns nil if some
// pod has no stand-in's room, or the filters refuse it there.
//
// The planner might put the pods on other nodes, or fail to find again how tightly it had packed them.
func Exchange(ctx context.Context, in planner.Input, need Need, vacancies []Vacancy) (*planner.Plan, error) {
	vacated := snapshot.New(in)
	vacancies = slices.Clone(vacancies)
	plan, placementOf := &planner.Plan{}, map[string]int{}
	var assignments []planner.Assignment
	for i := range in.Groups {
		group := &in.Groups[i]
		names := group.Names
		for j := range vacancies {
			v := &vacancies[j]
			pods := min(v.Pods, len(names))
			if pods == 0 || v.Group != need.standIns[group.Key] || !vacated.IsOpen(v.NodeName) || vacated.Node(v.NodeName).Refuses[string(group.Key)] != "" {
				continue
			}
			if _, known := placementOf[v.NodeName]; !known {
				placementOf[v.NodeName], plan.Existing = len(plan.Existing), append(plan.Existing, planner.Placement{NodeName: v.NodeName})
				vacated.HoldDaemons(vacated.Node(v.NodeName))
			}
			placement := &plan.Existing[placementOf[v.NodeName]]
			placement.Pods = append(placement.Pods, planner.Share{Group: group, Names: names[:pods]})
			assignments = append(assignments, planner.Assignment{Pod: group.Pod, Node: vacated.Index(v.NodeName), Count: pods})
			names, v.Pods = names[pods:], v.Pods-pods
		}
		if len(names) > 0 {
			return nil, nil
		}
	}
	if refusals, err := in.Filters.Verify(ctx, vacated.Cluster.Nodes, assignments); err != nil || len(refusals) > 0 {
		return nil, err
	}
	return plan, nil
}
