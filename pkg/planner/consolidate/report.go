package consolidate

import (
	"slices"
)

// maxTainted bounds the nodes that one report asks to have tainted.
const maxTainted = 200

// completeReport adds what the waiting steps will save, the nodes to taint, and why each remaining candidate stays.
func (p *pass) completeReport(waiting []step) {
	for _, s := range waiting {
		p.report.Later += s.saving()
		for _, n := range s.sources {
			if n.blocked == nil {
				p.report.Blocked[n.name] = *awaitsTurn(totalPrice(s.nodes()), s.replacementPrice())
			}
		}
	}
	p.report.ToTaint = p.nodesToTaint(waiting)
	for _, n := range p.candidates {
		if _, explained := p.report.Blocked[n.name]; explained {
			continue
		}
		switch last := p.search.outcomes[n.name]; {
		case p.target.existing[n.index].receivesPods():
			p.report.Blocked[n.name] = *because(Destination, "it is to take the pods of nodes that go")
		case last != nil:
			p.report.Blocked[n.name] = *last.blocked
		default:
			p.report.Blocked[n.name] = *because(NotSearched, "the search has not come to it yet")
			p.search.scan.searchAgain(n.name)
		}
	}
	for _, move := range p.report.Moves {
		for _, name := range move.Nodes {
			delete(p.report.Blocked, name)
		}
	}
}

// nodesToTaint returns the nodes that another scheduler should not send moved pods to.
func (p *pass) nodesToTaint(waiting []step) (names []string) {
	awaitsOther := p.awaitsOtherScheduler()
	// The nodes of the waiting steps go next. But until moves begin, pods that come and go are best left to choose freely.
	moving := len(p.report.Moves) > 0 || p.search.history.movesUnderWay() || awaitsOther
	if moving && slices.ContainsFunc(waiting, step.hasOtherSchedulersPods) {
		for _, s := range waiting {
			if len(names) >= maxTainted {
				break
			}
			for _, n := range s.sources {
				names = append(names, n.name)
			}
		}
	}
	// Another scheduler likes an empty node best, and would keep it in place of the one that goes.
	if awaitsOther || slices.ContainsFunc(p.report.Moves, func(m *Move) bool { return hasOtherSchedulersPods(m.placements) }) {
		for _, n := range p.nodes {
			if n.goesAsEmpty && len(names) < maxTainted {
				names = append(names, n.name)
			}
		}
	}
	return names
}
