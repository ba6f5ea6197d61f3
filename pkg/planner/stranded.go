package planner

import (
	"context"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
)

// solveWithoutStranding is solve, with a second try if the plan strands pods by its own doing. A node that is bought
// for other pods may open a domain that the pods of a topology spread cannot enter, as when their volumes are in
// other zones, and so hold its minimum at zero. The second try buys nothing there, and is kept if more pods then fit.
func (s *solver) solveWithoutStranding(ctx context.Context, in Input) (*Plan, error) {
	initial := slices.Clone(s.restrictions)
	for i := range initial {
		initial[i].Excluded = slices.Clone(initial[i].Excluded)
	}
	plan, err := s.solve(ctx, in)
	if err != nil || len(plan.Unplaced) == 0 {
		return plan, err
	}
	stranding := strandingTemplates(s.problem, plan)
	if len(stranding) == 0 {
		return plan, nil
	}
	s.restrictions = initial
	for i := range s.restrictions {
		s.restrictions[i].Exclude(s.problem, stranding...)
	}
	second, err := s.solve(ctx, in)
	if err != nil {
		return nil, err
	}
	if !placesMore(second, plan) {
		return plan, nil
	}
	// The second try's reasons would blame the exclusion.
	reasons := map[*nodeless.Group]Unplaced{}
	for _, u := range plan.Unplaced {
		reasons[u.Group] = u
	}
	for i, u := range second.Unplaced {
		second.Unplaced[i].Reason, second.Unplaced[i].Pools = reasons[u.Group].Reason, reasons[u.Group].Pools
	}
	return second, nil
}

func unplacedByGroup(plan *Plan) map[*nodeless.Group]int {
	counts := map[*nodeless.Group]int{}
	for _, u := range plan.Unplaced {
		counts[u.Group] += len(u.Names)
	}
	return counts
}

// placesMore reports whether one plan leaves out fewer pods than another, and of no group more.
func placesMore(plan, other *Plan) (more bool) {
	left, otherLeft := unplacedByGroup(plan), unplacedByGroup(other)
	for group, count := range left {
		if count > otherLeft[group] {
			return false
		}
	}
	for group, count := range otherLeft {
		more = more || left[group] < count
	}
	return more
}

// strandingTemplates returns the templates in those domains of the unplaced pods' spreads that count only because
// a node was planned there, and that no pod of the spread can enter. It sets the spreads' domains back to what
// they are before any node is planned.
func strandingTemplates(problem *model.Problem, plan *Plan) (stranding []*model.Template) {
	unplaced, planned := unplacedByGroup(plan), map[*model.Term][]int{}
	for _, g := range problem.Groups {
		for _, t := range g.Terms {
			if unplaced[g.Source] > 0 && len(t.Domains) > 0 && !t.Counter.Preferred {
				planned[t] = t.Domains
			}
		}
	}
	if len(planned) == 0 {
		return nil
	}
	problem.FindSpreadDomains(bitset.New(len(problem.Templates)))
	added := map[*model.Counter][]int{}
	for t, domains := range planned {
		for _, domain := range domains {
			if !slices.Contains(t.Domains, domain) && !slices.Contains(added[t.Counter], domain) {
				added[t.Counter] = append(added[t.Counter], domain)
			}
		}
	}
	for _, g := range problem.Groups {
		for _, c := range g.CountedBy {
			if len(added[c]) > 0 {
				reachable := c.Topology.DomainsOf(g.Screening.Allowed)
				added[c] = slices.DeleteFunc(added[c], func(domain int) bool { return slices.Contains(reachable, domain) })
			}
		}
	}
	for c, domains := range added {
		for _, t := range problem.Templates {
			if t.Pool != nil && slices.Contains(domains, c.Topology.DomainOf[t.ID]) {
				stranding = append(stranding, t)
			}
		}
	}
	return stranding
}
