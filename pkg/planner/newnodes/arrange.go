package newnodes

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/assign"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

const (
	// Nodes trade in sets of tradingSetSize. Each pair in a set trades tradingRounds times, and no set is
	// begun after maxTrades.
	tradingSetSize, tradingRounds, maxTrades = 12, 2, 800
	// Trading also ends after so many looks at an item.
	baseTradeSteps, tradeStepsPerPod = 400_000, 30
	// balanceRounds is how often balanceZones goes through the nodes. One trade may make the room for another.
	balanceRounds = 4
)

// Arrange settles which pods share a node, and which zone each node is in. It changes no price.
func (r *Result) Arrange() {
	r.concentrateSmallPods()
	r.separateReplicas()
	r.ChooseZones()
	if slices.Contains(r.assigned.Strategies, assign.TwoReplicas) {
		r.balanceZones()
	}
}

// concentrateSmallPods trades the large pods of nodes that have many pods for the small pods of nodes that
// have few. Nodes then differ more in their number of pods, so that when load falls, consolidation can empty
// some of them with few evictions.
func (r *Result) concentrateSmallPods() {
	nodes, t := r.likeliestToStayFirst(), newTrader(r)
	maxSteps := baseTradeSteps + tradeStepsPerPod*r.problem.PodCount
	// A set is every nth node, so that each has both crowded and sparse ones.
	sets := (len(nodes) + tradingSetSize - 1) / tradingSetSize
	for set, trades := 0, 0; set < sets && trades < maxTrades; set++ {
		for range tradingRounds {
			for i := set; i < len(nodes); i += sets {
				for j := i + (len(nodes)-1-i)/sets*sets; j > i; j -= sets {
					if trades++; nodes[i].Tier == nodes[j].Tier && t.steps < maxSteps {
						t.trade(nodes[i], nodes[j])
					}
				}
			}
		}
	}
}

// likeliestToStayFirst sorts the nodes by their pods per dollar. When load falls, consolidation keeps the
// nodes whose ratio of CPU to memory matches that of the whole load, so the others are marked down.
func (r *Result) likeliestToStayFirst() []*Node {
	dims := r.problem.Dimensions
	total := make(pack.Vector, len(dims))
	for _, n := range r.Nodes {
		total.Add(n.Load(), 1)
	}
	cpu, memory := slices.Index(dims, corev1.ResourceCPU), slices.Index(dims, corev1.ResourceMemory)
	scores := make(map[*Node]float64, len(r.Nodes))
	for _, n := range r.Nodes {
		match := 1.0
		if cpu >= 0 && memory >= 0 {
			x, y := float64(n.capacity[cpu])*float64(total[memory]), float64(n.capacity[memory])*float64(total[cpu])
			match = max(min(x, y), 1) / max(x, y, 1)
		}
		scores[n] = float64(n.capacity[0]-n.room[0]) / n.Offering.Price * match * match * match
	}
	return slices.SortedStableFunc(slices.Values(r.Nodes), func(a, b *Node) int { return cmp.Compare(scores[b], scores[a]) })
}

// ChooseZones picks each node's zone among those in which its instance type has the same price: the one
// that spreads its replicas best, and then the one with the fewest new nodes. Nodes that have no choice
// are counted first.
func (r *Result) ChooseZones() {
	choices := make([][]*model.Offering, len(r.Nodes))
	r.ZoneOrder = make([]int, len(r.Nodes))
	for i, n := range r.Nodes {
		choices[i], r.ZoneOrder[i] = r.equivalentOfferings(n), i
	}
	slices.SortStableFunc(r.ZoneOrder, func(a, b int) int { return compare.Bools(len(choices[a]) > 1, len(choices[b]) > 1) })
	var counts *model.ReplicaCounts
	if r.assigned.Replicas != nil {
		counts = r.assigned.Replicas.Clone()
	}
	nodesIn := map[string]int{}
	for _, i := range r.ZoneOrder {
		n := r.Nodes[i]
		n.Offering = slices.MinFunc(choices[i], func(x, y *model.Offering) int {
			cx, cy := n.crowdingIn(x.Template.Zone, counts), n.crowdingIn(y.Template.Zone, counts)
			return cmp.Or(compare.Bools(x.Template.AffectsTopology, y.Template.AffectsTopology),
				cx.unspread-cy.unspread, cx.replicas-cy.replicas, nodesIn[x.Zone]-nodesIn[y.Zone])
		})
		if nodesIn[n.Offering.Zone]++; counts != nil {
			r.countReplicas(counts, i)
		}
	}
}

// equivalentOfferings returns the node's offering, and those of the same type and price in other zones
// that its pods may use.
func (r *Result) equivalentOfferings(n *Node) []*model.Offering {
	planned := n.Offering
	equivalent := []*model.Offering{planned}
	if r.problem.Scarce(planned) {
		return equivalent
	}
	templates := n.templates()
	for _, o := range planned.Template.OfferingsOfType(planned.InstanceType) {
		if o != planned && o.Price == planned.Price && o.CapacityType == planned.CapacityType && templates.Has(o.Template.ID) &&
			o.Unavailable == "" && (n.Tier.LastResort || !o.Discouraged()) && o.Room.Holds(n.capacity) && !r.problem.Scarce(o) {
			equivalent = append(equivalent, o)
		}
	}
	slices.SortFunc(equivalent[1:], model.CompareOfferings)
	return equivalent
}

// crowding is what the default spread has against launching a node in a zone. Lower is better.
type crowding struct {
	// unspread counts the node's items whose replica set has, so far, all of its pods in that zone.
	unspread int
	// replicas is how many the pool has there.
	replicas int
}

// crowdingIn is zero if counts is nil, or if the node has no replicas to spread.
func (n *Node) crowdingIn(zone int, counts *model.ReplicaCounts) (c crowding) {
	pool := n.Offering.Template.Pool
	if counts == nil || !pool.SpreadsByDefault {
		return c
	}
	for g := range n.Replicas {
		c.replicas = counts.OfPool(pool)[zone]
		if g.ReplicaSet != nil {
			if count := counts.Sets[g.ReplicaSet.Index]; count.Pods > 0 && count.Extent < model.SeveralZones && count.FirstZone == zone {
				c.unspread++
			}
		}
	}
	return c
}

// balanceZones takes replicas out of any zone that has over half of a pool's, by trading several small
// ones for a large one of another zone. It serves the strategy TwoReplicas, which pins too few pods to
// ensure that balance by itself.
func (r *Result) balanceZones() {
	counts, t, trades := r.ReplicaCounts(), newTrader(r), 0
	t.replicasOnly = true
	for _, giver := range slices.Repeat(r.Nodes, balanceRounds) {
		from, pool := giver.Offering.Template.Zone, giver.Offering.Template.Pool
		if r.assigned.Strategies[pool.Component] != assign.TwoReplicas || !pool.BalancesZones() {
			continue
		}
		inZone, ceiling := counts.OfPool(pool), counts.ZoneCeiling(pool)
		for _, taker := range slices.Backward(r.Nodes) {
			if inZone[from] <= ceiling || trades == maxTrades {
				break
			}
			to := taker.Offering.Template.Zone
			if taker.Offering.Template.Pool != pool || taker.Tier != giver.Tier || inZone[to] >= ceiling {
				continue
			}
			before := taker.room[0]
			t.wantedGain, t.maxGain = inZone[from]-ceiling, ceiling-inZone[to]
			t.trade(taker, giver)
			gained := int(before - taker.room[0])
			inZone[from], inZone[to] = inZone[from]-gained, inZone[to]+gained
			trades++
		}
	}
}
