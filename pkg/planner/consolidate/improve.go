package consolidate

import (
	"context"
	"slices"
)

// maxPassEffort is how many nodes the annealers of a pass may look at before the other windows are left to the next pass.
const maxPassEffort = 100_000_000

// improveTarget loads the last pass's target layout, and searches the next windows for a better one.
func (p *pass) improveTarget(ctx context.Context) error {
	scan := &p.search.scan
	disturbed := p.target.loadTarget(p.search.target)
	scan.resume(p.clusterState, p.fingerprint)
	for _, n := range disturbed {
		scan.searchAgain(n.name)
	}
	if p.awaitsOtherScheduler() || len(p.search.target.removed) > 0 && !slices.ContainsFunc(p.candidates, p.hasBudget) {
		// No move could start, and by the time one can there will be more to take into account.
		return nil
	}
	for effort := 0; effort < maxPassEffort; {
		window := scan.nextWindow(p.target)
		if window == nil {
			return nil
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		effort += p.searchWindow(window)
	}
	p.report.Unfinished = len(scan.searched) < len(p.candidates)
	return nil
}

func (p *pass) hasBudget(n *node) bool {
	budget, limited := p.Budgets[n.pool.name()]
	return !limited || budget.Left > 0
}

// searchWindow improves the target layout for some candidates, and records why those that it keeps stay.
func (p *pass) searchWindow(window []*layoutNode) (effort int) {
	sources := slices.DeleteFunc(slices.Clone(window), func(n *layoutNode) bool { return n.excluded })
	a := newAnnealer(p.target, sources, p.target.destinationsFor(window))
	if len(sources) > 0 {
		// Once moves toward a target have begun, a very different one would waste them.
		refine := p.search.history.movesUnderWay() && slices.ContainsFunc(window, func(n *layoutNode) bool { return n.removed })
		a.anneal(refine)
		a.mergeNeighbours()
	}
	p.target.prune()
	effort = tryRelaxations(p.target, sources, a.destinations)
	for _, n := range sources {
		if !n.removed && !n.receivesPods() && len(n.pods) > 0 {
			p.tryAlone(a, n)
		}
	}
	p.target.prune()
	return effort + a.effort
}

// tryAlone removes a node that the annealing has kept, if that is worth it by itself. Otherwise it records why the node stays.
func (p *pass) tryAlone(a *annealer, n *layoutNode) {
	a.commit()
	before := a.cost
	var result *outcome
	if !a.removeAndPlace(n) {
		result = p.noPlaceFor(a.firstUnplaced())
	} else if blocked := checkSaving([]*node{n.node}, (a.cost-before+n.price-n.minSaving)/replacementFactor); blocked != nil {
		hasAffinity := slices.ContainsFunc(n.ownPods, func(pod *movablePod) bool { return len(pod.group.affinityTopologies) > 0 })
		result = &outcome{blocked: blocked, askPlanner: hasAffinity}
	} else {
		delete(p.search.outcomes, n.name)
		return
	}
	a.rollback()
	result.askPlanner = result.askPlanner || n.hasPodPreferences() && p.mayShrinkInPlace(n.node)
	if blocked := blockedByDefaultSpread(a, n); blocked != nil {
		result.blocked = blocked
	}
	p.recordEstimate(n.node, result)
}

// noPlaceFor is the outcome for a node one of whose pods found no place in the model.
func (p *pass) noPlaceFor(pod *movablePod) *outcome {
	needsSpotToSpot := slices.ContainsFunc(pod.offeringSets, func(set *offeringSet) bool { return p.isForbiddenSpotToSpot(pod, set) })
	if needsSpotToSpot && len(pod.group.HostAffinities) == 0 {
		return &outcome{blocked: spotToSpotDisabled().withPod(pod.Pod)}
	}
	return &outcome{blocked: because(NoRoom, "no room was found for pod %s", pod).withPod(pod.Pod), askPlanner: true}
}
