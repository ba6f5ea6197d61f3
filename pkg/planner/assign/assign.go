package assign

import (
	"cmp"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// assigner is the state of one call of Assign.
type assigner struct {
	problem *model.Problem
	options Options
	// restrictions and constraints are indexed by group. The constraints are those that the group's next
	// pod is tried with.
	restrictions []Restriction
	constraints  []*constraints
	// rooms and nodeCounts are the Room and Counts of each existing node, with the pods assigned so far.
	rooms      []pack.Vector
	nodeCounts []pack.Counts
	// podsInZone counts the assigned pods, to break ties between zones.
	podsInZone map[string]int
	// colocated has the items that a pod with an affinity by hostname could join.
	colocated map[*model.Counter]*itemRing
	// replicasAdded counts the replicas assigned to existing nodes.
	replicasAdded map[model.SetOnNode]int

	result Result
}

// Assign places as many pods as it can, each on an existing node if one has room and otherwise in an item.
// It takes a restriction for each of the problem's groups.
func Assign(problem *model.Problem, restrictions []Restriction, options Options) *Result {
	a := newAssigner(problem, restrictions, options)
	a.placeAll()
	result := a.result
	for i, c := range a.constraints {
		if c != nil {
			result.PreferencesKept[i] = len(c.Preferences)
		}
	}
	result.ZonesUsed = len(a.podsInZone)
	if slices.ContainsFunc(options.Strategies, Strategy.spreadsNewNodes) {
		spreadItems(problem, &result)
	}
	return &result
}

func newAssigner(problem *model.Problem, restrictions []Restriction, options Options) *assigner {
	groups := len(problem.Groups)
	a := &assigner{
		problem: problem, options: options, restrictions: restrictions, constraints: make([]*constraints, groups),
		podsInZone: map[string]int{}, colocated: map[*model.Counter]*itemRing{},
		result: Result{
			Placed: make([]int, groups), PreferencesKept: make([]int, groups),
			DomainCounts: model.NewDomainCounts(problem.Counters), Strategies: options.Strategies,
		},
	}
	if problem.Replicas != nil {
		a.result.Replicas, a.replicasAdded = problem.Replicas.Running.Clone(), map[model.SetOnNode]int{}
	}
	for _, node := range problem.Nodes {
		a.rooms, a.nodeCounts = append(a.rooms, slices.Clone(node.Room)), append(a.nodeCounts, slices.Clone(node.Counts))
	}
	return a
}

// placeAll goes through the groups again and again. A pod that is stuck may be freed by the placing of
// another, so preferences are relaxed only after a pass that placed nothing.
func (a *assigner) placeAll() {
	for _, g := range a.problem.Groups {
		if a.problem.Stopped() {
			return
		}
		a.constraints[g.Index] = a.newConstraints(g, g.Preferences, true)
	}
	waiting := slices.Clone(a.problem.Groups)
	slices.SortStableFunc(waiting, a.compareGroups)
	for len(waiting) > 0 {
		before := len(a.result.Steps)
		waiting = slices.DeleteFunc(waiting, a.place)
		if len(a.result.Steps) > before {
			continue
		}
		relaxed := false
		for _, g := range waiting {
			if a.relax(g) {
				relaxed = true
				a.place(g)
			}
		}
		if !relaxed {
			return
		}
	}
}

// compareGroups orders groups by priority, and then puts first those that others must fit around: groups
// with no spread or affinity of their own, groups with few places to go, and large pods.
func (a *assigner) compareGroups(x, y *model.Group) int {
	cx, cy := a.constraints[x.Index], a.constraints[y.Index]
	if order := cmp.Or(
		cmp.Compare(y.Priority, x.Priority),
		compare.Bools(len(cx.DomainTerms)+len(cx.HostAffinities) > 0, len(cy.DomainTerms)+len(cy.HostAffinities) > 0),
		len(cx.domains)-len(cy.domains),
		cx.nodesWithRoom-cy.nodesWithRoom,
	); order != 0 {
		return order
	}
	return slices.Compare(y.Size[1:], x.Size[1:])
}

// place places what it can of a group, and reports whether that is all that its restriction allows.
func (a *assigner) place(g *model.Group) bool {
	r := &a.restrictions[g.Index]
	for a.result.Placed[g.Index] < r.MaxPods && !a.problem.Stopped() {
		placed, c, upTo := a.result.Placed[g.Index], a.constraints[g.Index], r.MaxPods
		switch {
		case placed < r.WithPreferences:
			upTo = min(upTo, r.WithPreferences)
		case placed < r.OnDemand && c.KeepsOnDemandShare():
			// Being on demand is the strongest preference, and so the last in the list.
			if upTo = min(upTo, r.OnDemand); len(c.Preferences) > 1 || c.RespectsOthers {
				c = a.newConstraints(g, c.Preferences[len(c.Preferences)-1:], false)
			}
		case len(c.Preferences) > 0 || c.RespectsOthers:
			c = a.newConstraints(g, nil, false)
		}
		a.constraints[g.Index] = c
		to, ok := a.choose(c)
		if !ok {
			return false
		}
		a.commit(c, to, upTo-placed)
	}
	return true
}

// relax gives up one of the group's preferences: the weakest whose loss lets a pod be placed, or failing
// that the weakest of all. When none is left, it stops respecting the preferences of other pods. It
// reports whether there was anything to give up.
func (a *assigner) relax(g *model.Group) bool {
	c := a.constraints[g.Index]
	switch {
	case a.result.Placed[g.Index] >= a.restrictions[g.Index].MaxPods || a.problem.Stopped():
		return false
	case len(c.Preferences) == 0 && c.RespectsOthers && g.CountedByPreference():
		a.constraints[g.Index] = a.newConstraints(g, nil, false)
		return true
	case len(c.Preferences) == 0:
		return false
	}
	for n := range c.Preferences {
		without := a.newConstraints(g, slices.Delete(slices.Clone(c.Preferences), n, n+1), true)
		if _, ok := a.choose(without); ok {
			a.constraints[g.Index] = without
			return true
		}
	}
	a.constraints[g.Index] = a.newConstraints(g, c.Preferences[1:], true)
	return true
}

// target is where the next pod goes: on an existing node, into a colocated item, or, if neither is set, on
// a new node in the domain.
type target struct {
	domain    *domain
	node      *model.Node
	colocated *Item
	// maxPods, if set, is how many pods may go there before the next target is chosen.
	maxPods int
}

// choose finds a target for one pod, or reports that there is none.
func (a *assigner) choose(c *constraints) (target, bool) {
	counts := &a.result.DomainCounts
	var buffer [8]*domain
	allowed := buffer[:0]
	for _, d := range c.domains {
		if counts.Obstacle(&c.Constraints, d.example) == nil {
			allowed = append(allowed, d)
		}
	}
	slices.SortStableFunc(allowed, func(x, y *domain) int { return a.compareDomains(c, x, y) })
	for _, d := range allowed {
		if node := a.firstNodeIn(c, d); node != nil {
			return a.spreadOverNodes(c, d, node), true
		}
	}
	for _, d := range allowed {
		if d.canLaunch && counts.MeetsHostAffinities(&c.Constraints, a.problem.Templates[d.example].Counts) {
			return target{domain: d}, true
		}
	}
	for _, d := range allowed {
		if item := a.colocatedItemIn(c, d); item != nil {
			return target{domain: d, colocated: item}, true
		}
	}
	return target{}, false
}

// firstNodeIn returns the fullest existing node of the domain that takes the pod, or nil.
func (a *assigner) firstNodeIn(c *constraints, d *domain) *model.Node {
	for n := d.fullNodes; n < len(d.nodes); n++ {
		node := d.nodes[n]
		if a.hasRoom(c, node) {
			if a.result.DomainCounts.MeetsHostAffinities(&c.Constraints, a.nodeCounts[node.Index]) {
				return node
			}
		} else if n == d.fullNodes {
			d.fullNodes++
		}
	}
	return nil
}

// hasRoom reports whether the node's resources and rules allow one more pod. Once false, it stays false.
func (a *assigner) hasRoom(c *constraints, node *model.Node) bool {
	return a.rooms[node.Index].Copies(c.Group.Size) > 0 && a.nodeCounts[node.Index].Copies(c.Rules) > 0
}

// commit sends up to maxPods pods to the target, and records the step.
func (a *assigner) commit(c *constraints, to target, maxPods int) {
	g := c.Group
	step := Step{Group: g, Node: to.node, Count: maxPods}
	if c.DependsOnOrder() {
		step.Count = 1
	} else if to.maxPods > 0 {
		step.Count = min(maxPods, to.maxPods)
	}
	switch {
	case to.node != nil:
		i := to.node.Index
		step.Count = min(step.Count, a.rooms[i].Copies(g.Size), a.nodeCounts[i].Copies(c.Rules))
		a.rooms[i].Add(g.Size, -step.Count)
		a.nodeCounts[i] = a.nodeCounts[i].Add(c.Rules, step.Count)
		a.countReplicas(g, to.node, step.Count)
	case to.colocated != nil:
		step.Item = to.colocated
		a.joinColocated(step.Item, c, to.domain)
	case len(c.HostAffinityCounters) > 0:
		step.Item = a.newItem(c, to.domain)
		a.startColocated(step.Item, c)
	default:
		if to.domain.item == nil {
			to.domain.item = a.newItem(c, to.domain)
		}
		step.Item = to.domain.item
		step.Item.Copies += step.Count
	}
	a.result.DomainCounts.Add(&c.Constraints, to.domain.example, step.Count)
	if to.domain.zone != "" {
		a.podsInZone[to.domain.zone] += step.Count
	}
	a.result.Placed[g.Index] += step.Count
	a.result.Steps = append(a.result.Steps, step)
}

// newItem adds an item that has no copies yet.
func (a *assigner) newItem(c *constraints, d *domain) *Item {
	item := &Item{Group: c.Group, Size: c.Group.Size, Rules: c.Rules, Templates: d.templates, Rank: c.rank(), Ordered: c.DependsOnOrder()}
	a.result.Items = append(a.result.Items, item)
	return item
}
