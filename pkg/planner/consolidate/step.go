package consolidate

import (
	"cmp"
	"slices"
)

// These rank the steps. A node's turn under the disruption budget counts as much as evicting budgetTurnCost ordinary
// pods, and a step that has to wait for a replacement to boot takes replacementTurns turns.
const budgetTurnCost, replacementTurns = 10.0, 4

// step is a smallest part of a layout that can be carried out by itself: one node that is deleted, or some nodes and
// the replacements that their pods share. It becomes a move when its turn comes.
type step struct {
	sources, replacements []*layoutNode
}

func (s step) nodes() []*node {
	nodes := make([]*node, len(s.sources))
	for i, n := range s.sources {
		nodes[i] = n.node
	}
	return nodes
}

func (s step) pods() []*movablePod { return podsOf(s.nodes()) }

func (s step) hasOtherSchedulersPods() bool {
	return slices.ContainsFunc(s.pods(), (*movablePod).hasOtherScheduler)
}

func (s step) replacementPrice() (price float64) {
	for _, n := range s.replacements {
		price += n.offering.Price
	}
	return price
}

func (s step) saving() float64 { return totalPrice(s.nodes()) - s.replacementPrice() }

// score is the saving for each unit of disruption.
func (s step) score() float64 {
	cost := budgetTurnCost * float64(len(s.sources))
	if len(s.replacements) > 0 {
		cost *= replacementTurns
	}
	for _, pod := range s.pods() {
		cost += pod.disruptionCost
	}
	return s.saving() / cost
}

// steps cuts the layout into steps, the highest score first. Empty nodes are in none: the disruption executor removes those.
func (l *layout) steps() []step {
	type scored struct {
		step  step
		score float64
	}
	var all []scored
	seen := map[*layoutNode]bool{}
	for _, candidate := range l.candidates {
		if n := l.existing[candidate.index]; n.removed && !seen[n] && len(n.ownPods) > 0 {
			s := l.stepOf(n, seen)
			all = append(all, scored{s, s.score()})
		}
	}
	slices.SortStableFunc(all, func(a, b scored) int { return cmp.Compare(b.score, a.score) })
	steps := make([]step, len(all))
	for i := range all {
		steps[i] = all[i].step
	}
	return steps
}

// stepOf follows a removed node's pods to their replacements, and the other pods of those back to their nodes.
func (l *layout) stepOf(first *layoutNode, seen map[*layoutNode]bool) step {
	s := step{sources: []*layoutNode{first}}
	seen[first] = true
	for i := 0; i < len(s.sources); i++ {
		for _, pod := range s.sources[i].ownPods {
			to := l.at[pod.index]
			if !to.isReplacement() || seen[to] {
				continue
			}
			seen[to] = true
			s.replacements = append(s.replacements, to)
			for _, other := range to.pods {
				if origin := l.originOf(other); !seen[origin] {
					seen[origin] = true
					s.sources = append(s.sources, origin)
				}
			}
		}
	}
	return s
}

// prune restores nodes until every step saves enough by itself and every spread holds. It returns those nodes.
func (l *layout) prune() (restored []*layoutNode) {
	restore := func(n *layoutNode) {
		l.restore(n)
		restored = append(restored, n)
	}
	for before := -1; before < len(restored); {
		before = len(restored)
		for _, s := range l.steps() {
			if checkSaving(s.nodes(), s.replacementPrice()) == nil {
				continue
			}
			for _, n := range s.sources {
				restore(n)
			}
		}
		for _, g := range l.groups {
			for pod := l.podOverMaxSkew(g); pod != nil; pod = l.podOverMaxSkew(g) {
				restore(l.originOf(pod))
			}
		}
		for pod := l.podOverZoneLimit(); pod != nil; pod = l.podOverZoneLimit() {
			restore(l.originOf(pod))
		}
	}
	return restored
}
