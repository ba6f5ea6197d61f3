package planner

import (
	"encoding/binary"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/assign"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
)

// mergedSolver is a solver for whose problem groups have been joined that differ only in what nothing in the
// cluster reads: a label that no term selects by, the name of a volume claim, the controller of a single pod.
type mergedSolver struct {
	*solver
	// members has, for each merged group, the groups of the original problem. It is nil if none were joined.
	members [][]*model.Group
}

// mergeGroups joins the groups that the stages cannot tell apart under the present restrictions.
func (s *solver) mergeGroups() mergedSolver {
	var members [][]*model.Group
	var key []byte
	index := make(map[string]int, len(s.problem.Groups))
	for _, g := range s.problem.Groups {
		key = appendMergeKey(key[:0], g, &s.restrictions[g.Index])
		if i, known := index[string(key)]; known {
			members[i] = append(members[i], g)
		} else {
			index[string(key)], members = len(members), append(members, []*model.Group{g})
		}
	}
	if len(members) == len(s.problem.Groups) {
		return mergedSolver{solver: s}
	}

	problem, merged := *s.problem, *s
	problem.Groups, merged.problem, merged.restrictions = nil, &problem, nil
	for i, groups := range members {
		g, r := *groups[0], s.restrictions[groups[0].Index]
		g.Index, g.Names = i, slices.Clip(g.Names)
		for _, other := range groups[1:] {
			own := &s.restrictions[other.Index]
			g.Names = append(g.Names, other.Names...)
			r.MaxPods, r.WithPreferences, r.OnDemand = r.MaxPods+own.MaxPods, r.WithPreferences+own.WithPreferences, r.OnDemand+own.OnDemand
		}
		problem.Groups, merged.restrictions = append(problem.Groups, &g), append(merged.restrictions, r)
	}
	return mergedSolver{&merged, members}
}

// appendMergeKey appends all that the stages read of a group.
func appendMergeKey(key []byte, g *model.Group, r *assign.Restriction) []byte {
	add := func(numbers ...int) {
		for _, n := range numbers {
			key = binary.AppendVarint(key, int64(n))
		}
	}
	flag := func(set bool) int {
		if set {
			return 1
		}
		return 0
	}
	// A restriction that covers only some of the pods counts them from the group's first, so it cannot be shared.
	if pods := len(g.Names); r.MaxPods != pods || r.WithPreferences != pods || r.OnDemand != 0 && r.OnDemand != pods {
		add(-1, g.Index)
		return key
	}
	add(g.Workload, g.Screening.ID, int(g.Priority), flag(g.IsReplica), flag(g.HasZonalVolume), flag(r.OnDemand > 0), len(r.Excluded))
	key = r.Excluded.AppendKey(key)
	for _, amount := range g.Size {
		key = binary.AppendVarint(key, amount)
	}
	if add(flag(g.ReplicaSet != nil)); g.ReplicaSet != nil {
		add(g.ReplicaSet.Index)
	}
	add(len(g.Terms), len(g.CountedBy), len(g.Preferences))
	for _, t := range g.Terms {
		add(t.Counter.ID, t.Self, t.MaxSkew, t.MinDomains, int(t.Counter.ValueOf(g.Pod)))
	}
	for _, c := range g.CountedBy {
		add(c.ID, int(c.ValueOf(g.Pod)))
	}
	for _, p := range g.Preferences {
		add(slices.Index(g.Terms, p.Term), flag(p.OnDemandShare), len(p.Templates))
		key = p.Templates.AppendKey(key)
	}
	return key
}

// unmerge rewrites a proposal in terms of the original groups, so that the filters see each pod as it is.
// The members of a merged group take its places in order.
func (m mergedSolver) unmerge(p *proposal) {
	if m.members == nil {
		return
	}
	members := m.membersInOrder(p)
	type position struct{ member, pods int }
	next := make([]position, len(m.members))
	assignments, groups := p.assignments, p.groups
	p.assignments, p.groups = make([]Assignment, 0, len(assignments)), make([]*model.Group, 0, len(groups))
	for n, assignment := range assignments {
		at := &next[groups[n].Index]
		for left := assignment.Count; left > 0; {
			g := members[groups[n].Index][at.member]
			count := min(left, len(g.Names)-at.pods)
			if count > 0 {
				p.add(g, assignment.Node, count)
			}
			if left, at.pods = left-count, at.pods+count; at.pods == len(g.Names) {
				*at = position{member: at.member + 1}
			}
		}
	}
}

// membersInOrder returns each merged group's members in the order in which they take its places in the proposal.
func (m mergedSolver) membersInOrder(p *proposal) [][]*model.Group {
	zones := make([][]int, len(m.members))
	for n, assignment := range p.assignments {
		if i := p.groups[n].Index; len(m.members[i]) > 1 {
			zones[i] = append(zones[i], slices.Repeat([]int{p.templates[assignment.Node].Zone}, assignment.Count)...)
		}
	}
	members := slices.Clone(m.members)
	for i := range members {
		if len(zones[i]) > 0 {
			members[i] = orderByOrdinal(members[i], zones[i])
		}
	}
	return members
}
