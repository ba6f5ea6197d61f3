package planner

import (
	"context"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
)

// BuildModel reads an input without planning for it, for a search that tries more layouts than Solve has time
// for. It also returns the constraints of each group, with its preferences counted as requirements. What is
// found on the model has yet to be planned and verified.
func BuildModel(ctx context.Context, in Input) (*model.Problem, []model.Constraints, error) {
	in, _, err := withDevices(ctx, in)
	if err != nil {
		return nil, nil, err
	}
	problem, restrictions, err := read(ctx, in, maxModelSelections)
	if err != nil {
		return nil, nil, err
	}
	none := bitset.New(len(problem.Templates))
	problem.FindSpreadDomains(none)
	constraints := make([]model.Constraints, len(problem.Groups))
	for i, g := range problem.Groups {
		constraints[i] = model.NewConstraints(g, attainablePreferences(g), true, restrictions[i].Excluded)
		if restrictions[i].MaxPods == 0 {
			constraints[i].Templates = none
		}
	}
	return problem, constraints, nil
}

// attainablePreferences leaves out the preferences for templates that stronger ones, or the pod's requirements, rule out.
func attainablePreferences(g *model.Group) (attainable []model.Preference) {
	templates := g.Screening.Allowed
	for _, p := range slices.Backward(g.Preferences) {
		if p.Term == nil {
			narrowed := templates.And(p.Templates)
			if narrowed.Empty() {
				continue
			}
			templates = narrowed
		}
		attainable = append(attainable, p)
	}
	return attainable
}
