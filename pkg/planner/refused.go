package planner

import (
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
)

// maxDeferrals is in how many attempts refusals may be put down to earlier ones. Those attempts use up no retry.
const maxDeferrals = 8

// withoutConsequences drops each refusal that an earlier one may have caused: the pod has a topology spread or an affinity
// that counts on pods of another group, which were refused for another reason. The next attempt shows whether it stands.
func withoutConsequences(p *proposal, refusals []Refusal) (causes []Refusal) {
	type cause struct {
		group  *model.Group
		reason string
	}
	first := map[*model.Counter]cause{}
	for _, refusal := range refusals {
		g := p.groups[refusal.Assignment]
		if slices.ContainsFunc(g.Terms, func(t *model.Term) bool {
			earlier, found := first[t.Counter]
			return found && earlier.group != g && earlier.reason != refusal.Reason
		}) {
			continue
		}
		causes = append(causes, refusal)
		for _, counter := range g.CountedBy {
			if _, found := first[counter]; !found {
				first[counter] = cause{g, refusal.Reason}
			}
		}
	}
	return causes
}

// restrictRefused tightens the restriction of each group that had pods refused, so that the next attempt
// differs. If retry is set, a group is kept off a template that took none of its pods. Otherwise it is held
// to the number of its pods that were accepted.
func (s *solver) restrictRefused(p *proposal, refusals []Refusal, retry bool) {
	type groupOnTemplate struct {
		group    *model.Group
		template *model.Template
	}
	pairOf := func(assignment int) groupOnTemplate {
		return groupOnTemplate{p.groups[assignment], p.templates[p.assignments[assignment].Node]}
	}
	accepted, acceptedOn := make([]int, len(s.problem.Groups)), map[groupOnTemplate]int{}
	count := func(assignment, pods int) {
		accepted[p.groups[assignment].Index] += pods
		acceptedOn[pairOf(assignment)] += pods
	}
	for n, assignment := range p.assignments {
		count(n, assignment.Count)
	}
	for _, refusal := range refusals {
		count(refusal.Assignment, -refusal.Count)
	}
	for _, refusal := range refusals {
		pair := pairOf(refusal.Assignment)
		r := &s.restrictions[pair.group.Index]
		r.Reason = refusal.Reason
		switch {
		case !retry && pair.template.Pool == nil && accepted[pair.group.Index] == 0:
			// However many existing nodes refuse the pods, a new one is still to be tried.
			for _, node := range s.problem.Nodes {
				r.Exclude(s.problem, node.Template)
			}
		case !retry || acceptedOn[pair] > 0:
			r.MaxPods = accepted[pair.group.Index]
		case pair.template.Pool != nil && accepted[pair.group.Index] == 0:
			// None was accepted anywhere, so the pool's other templates are unlikely to do better.
			r.Exclude(s.problem, pair.template.Pool.Templates...)
		default:
			r.Exclude(s.problem, pair.template)
		}
	}
}
