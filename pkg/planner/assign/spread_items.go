package assign

import (
	"cmp"
	"math"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// splitter applies the default spread to the replicas that need new nodes. It splits their items into
// parts, and pins each part to a zone or gives it a rule that keeps it off the nodes of another.
type splitter struct {
	problem    *model.Problem
	strategies []Strategy
	// onExistingNodes counts the replicas on existing nodes. pinned also counts those in items whose zone is settled.
	onExistingNodes, pinned *model.ReplicaCounts
	// totals is how many replicas each pool has once all are placed.
	totals map[*model.Pool]int
	// loads is the sum of the replicas' sizes, and zoneRanks caches the results of rankZones.
	loads     map[poolTier]pack.Vector
	zoneRanks map[poolTier][]int
	// keptApart is, for each set, how many of its pods have been kept from the others without being pinned to a zone.
	keptApart []int
}

type poolTier struct {
	pool *model.Pool
	tier model.Tier
}

// part is some copies of an item, with fewer templates or with one more rule.
type part struct {
	templates bitset.Set
	rules     []pack.Rule
	copies    int
}

// spreadItems replaces the result's items of replicas with their parts. It narrows only what the pods' own
// constraints leave open.
func spreadItems(problem *model.Problem, result *Result) {
	s := &splitter{
		problem: problem, strategies: result.Strategies, onExistingNodes: result.Replicas, pinned: result.Replicas.Clone(),
		totals: map[*model.Pool]int{}, loads: map[poolTier]pack.Vector{}, zoneRanks: map[poolTier][]int{},
		keptApart: make([]int, len(problem.Replicas.Sets)),
	}
	toSplit, tiers := s.countItems(result.Items)
	if problem.Stopped() {
		return
	}
	parts := map[*Item][]part{}
	for n, item := range toSplit {
		parts[item] = s.split(item, tiers[n])
	}
	// Going backwards takes the smallest pods first.
	for n, item := range slices.Backward(toSplit) {
		if strategyFor(item.Group, s.strategies) == Quarters && len(tiers[n].Zones) >= model.BalancedZones {
			s.fillQuarters(item, tiers[n], parts[item])
		}
	}
	replacements := map[*Item][]*Item{}
	var items []*Item
	for _, item := range result.Items {
		if parts[item] == nil {
			items = append(items, item)
			continue
		}
		result.Spread = true
		replacements[item] = item.cut(parts[item])
		items = append(items, replacements[item]...)
	}
	result.Items, result.Steps = items, redirectSteps(result.Steps, replacements)
}

// countItems adds the items of replicas to the totals and loads. It returns those that are to be split, and
// the best tier of each.
func (s *splitter) countItems(items []*Item) (toSplit []*Item, tiers []model.BestTier) {
	for _, item := range items {
		if !item.Group.IsReplica {
			continue
		}
		best := s.problem.BestTierFor(item.Templates, item.Size)
		if len(best.Zones) == 0 {
			continue
		}
		key := poolTier{best.Pool, best.Tier}
		if s.loads[key] == nil {
			s.loads[key] = make(pack.Vector, len(s.problem.Dimensions))
		}
		s.loads[key].Add(item.Size, item.Copies)
		if _, known := s.totals[best.Pool]; !known {
			s.totals[best.Pool] = s.onExistingNodes.TotalOfPool(best.Pool)
		}
		s.totals[best.Pool] += item.Copies
		if len(best.Zones) == 1 {
			s.pinned.Add(item.Group.ReplicaSet, best.Pool, model.UnknownNode, best.Zones[0], item.Copies)
		}
		if !item.Colocated && strategyFor(item.Group, s.strategies).spreadsNewNodes() {
			toSplit, tiers = append(toSplit, item), append(tiers, best)
		}
	}
	return toSplit, tiers
}

// cut returns a new item for each part that has copies, and then the item itself if it keeps any.
func (it *Item) cut(parts []part) (items []*Item) {
	for _, p := range parts {
		if p.copies == 0 {
			continue
		}
		item := *it
		item.Templates, item.beforeSpread, item.Copies = p.templates, it.Templates, p.copies
		if p.rules != nil {
			item.Rules = slices.Clone(it.Rules).Add(p.rules, 1)
		}
		items, it.Copies = append(items, &item), it.Copies-p.copies
	}
	if it.Copies > 0 {
		items = append(items, it)
	}
	return items
}

// redirectSteps sends the pods of each step into the items that replace its own, filling those in order.
func redirectSteps(steps []Step, replacements map[*Item][]*Item) []Step {
	redirected, filled := make([]Step, 0, len(steps)), map[*Item]int{}
	for _, step := range steps {
		if replacements[step.Item] == nil {
			redirected = append(redirected, step)
			continue
		}
		for _, item := range replacements[step.Item] {
			if count := min(step.Count, item.Copies-filled[item]); count > 0 {
				redirected = append(redirected, Step{Group: step.Group, Item: item, Count: count})
				filled[item], step.Count = filled[item]+count, step.Count-count
			}
		}
	}
	return redirected
}

// split returns the item's parts under its strategy. It sorts best.Zones, the best first.
func (s *splitter) split(item *Item, best model.BestTier) []part {
	set, strategy := item.Group.ReplicaSet, strategyFor(item.Group, s.strategies)
	if len(best.Zones) == 1 || strategy.goalFor(set) == model.OneZone {
		return s.splitOverNodes(item, strategy)
	}
	ranks := s.rankZones(poolTier{best.Pool, best.Tier})
	slices.SortFunc(best.Zones, func(x, y int) int { return ranks[x] - ranks[y] })
	switch strategy {
	case ThreeZones:
		return s.splitEvenly(item, best, 3, func() bool { return true })
	case TwoZones:
		return s.splitEvenly(item, best, 2, func() bool { return true })
	case Quarters:
		return s.splitEvenly(item, best, 3, func() bool { return set != nil && s.pinned.Sets[set.Index].Extent < model.SeveralZones })
	}
	return s.splitOffTwo(item, best)
}

// splitEvenly pins copies one by one, for as long as more reports true. Each goes to the zone, among the
// first zoneCount, that has the fewest of its set. A further zone is used only to keep the set out of a
// single one, or the others under their ceiling. The result has a part for each of best.Zones.
func (s *splitter) splitEvenly(item *Item, best model.BestTier, zoneCount int, more func() bool) []part {
	set, ofPool, ceiling := item.Group.ReplicaSet, s.pinned.OfPool(best.Pool), math.MaxInt
	if best.Pool.BalancesZones() {
		ceiling = model.ZoneCeiling(s.totals[best.Pool])
	}
	ofSet := make([]int, len(ofPool))
	if set != nil {
		ofSet = s.pinned.OfSet(set)
	}
	hasAllOthers := func(zone int) bool { return set != nil && ofSet[zone] == set.Pods-1 }
	parts := make([]part, len(best.Zones))
	for pinned := 0; pinned < item.Copies && more(); pinned++ {
		chosen := 0
		for n, zone := range best.Zones {
			other := best.Zones[chosen]
			if cmp.Or(
				compare.Bools(hasAllOthers(zone), hasAllOthers(other)),
				compare.Bools(ofPool[zone] >= ceiling, ofPool[other] >= ceiling),
				compare.Bools(n >= zoneCount, chosen >= zoneCount),
				ofSet[zone]-ofSet[other],
				ofPool[zone]-ofPool[other],
			) < 0 {
				chosen = n
			}
		}
		s.pin(item, best.Pool, best.Zones[chosen], &parts[chosen])
	}
	return parts
}

// pin adds one copy of the item to its part for the zone.
func (s *splitter) pin(item *Item, pool *model.Pool, zone int, p *part) {
	s.pinned.Add(item.Group.ReplicaSet, pool, model.UnknownNode, zone, 1)
	if p.copies == 0 {
		p.templates = item.Templates.And(s.problem.Replicas.ZoneTemplates[zone])
	}
	p.copies++
}

// fillQuarters pins further copies to the three best zones, the most expensive first, until each has a quarter of
// the pool's replicas.
func (s *splitter) fillQuarters(item *Item, best model.BestTier, parts []part) {
	free, total := item.Copies, s.totals[best.Pool]
	for _, p := range parts {
		free -= p.copies
	}
	for n := model.BalancedZones - 1; n >= 0; n-- {
		for ; free > 0 && 2*s.pinned.OfPool(best.Pool)[best.Zones[n]] < total-model.ZoneCeiling(total); free-- {
			s.pin(item, best.Pool, best.Zones[n], &parts[n])
		}
	}
}

// splitOffTwo pins one pod of the set to the best zone, unless one has a zone already, and keeps one more
// out of that zone.
func (s *splitter) splitOffTwo(item *Item, best model.BestTier) (parts []part) {
	set := item.Group.ReplicaSet
	if set == nil || s.pinned.Sets[set.Index].Extent == model.SeveralZones || s.keptApart[set.Index] > 0 {
		return nil
	}
	if s.pinned.Sets[set.Index].Pods == 0 {
		parts = []part{{}}
		s.pin(item, best.Pool, best.Zones[0], &parts[0])
	}
	if len(parts) < item.Copies {
		s.keptApart[set.Index]++
		taken := s.pinned.Sets[set.Index].FirstZone
		parts = append(parts, part{copies: 1, templates: item.Templates.Where(func(id int) bool {
			zone := s.problem.Templates[id].Zone
			return zone != taken && slices.Contains(best.Zones, zone)
		})})
	}
	return parts
}

// splitOverNodes keeps a set that stays in one zone off a single node. It divides the pods between two
// parts with rules that never let them share a node. All sets use the same two rules, so that the packer
// can still treat equal pods of different sets as one.
func (s *splitter) splitOverNodes(item *Item, strategy Strategy) []part {
	set := item.Group.ReplicaSet
	// If the set has a pod on an existing node, any new node is apart from that.
	if set == nil || s.onExistingNodes.Sets[set.Index].Pods > 0 || s.pinned.Sets[set.Index].Extent == model.SeveralZones {
		return nil
	}
	unusedID := len(s.problem.Counters)
	parts := []part{
		{templates: item.Templates, rules: []pack.Rule{{ID: unusedID, Weight: 1, Limit: pack.NoLimit}}},
		{templates: item.Templates, rules: []pack.Rule{{ID: unusedID, Limit: 0}}},
	}
	for range item.Copies {
		if strategy >= Quarters && s.keptApart[set.Index] >= len(parts) {
			break // Only the even strategies divide all of the pods.
		}
		parts[(set.Index+s.keptApart[set.Index])%len(parts)].copies++
		s.keptApart[set.Index]++
	}
	return parts
}

// rankZones returns each zone's rank for a pool and tier, 0 being the best. Zones are ordered by what half
// of the load would cost there on the best instance type, and then by how few replicas they have.
func (s *splitter) rankZones(key poolTier) []int {
	if ranks := s.zoneRanks[key]; ranks != nil {
		return ranks
	}
	load, names := s.loads[key], s.problem.Replicas.Zones
	prices := slices.Repeat([]float64{math.Inf(1)}, len(names))
	for _, t := range key.pool.Templates {
		for i := range t.OfferingSets {
			if set := &t.OfferingSets[i]; set.TierFor(load, s.problem.Dimensions) == key.tier {
				for _, o := range s.problem.Frontier(set, nil, nil) {
					nodes := 1.0
					for r, amount := range load {
						nodes = max(nodes, float64(amount)/2/float64(max(o.Room[r], 1)))
					}
					prices[t.Zone] = min(prices[t.Zone], o.Price*nodes)
				}
			}
		}
	}
	order, replicas := make([]int, len(names)), s.pinned.OfPool(key.pool)
	for zone := range order {
		order[zone] = zone
	}
	slices.SortFunc(order, func(x, y int) int {
		return cmp.Or(cmp.Compare(prices[x], prices[y]), replicas[x]-replicas[y], cmp.Compare(names[x], names[y]))
	})
	ranks := make([]int, len(order))
	for rank, zone := range order {
		ranks[zone] = rank
	}
	s.zoneRanks[key] = ranks
	return ranks
}
