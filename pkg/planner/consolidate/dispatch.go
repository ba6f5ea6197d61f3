package consolidate

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
)

// Planning and verifying a move takes time in proportion to the cluster's pods. So a pass plans as many moves as
// podsPlannedPerPass divided by those pods, but from minPlansPerPass to maxPlansPerPass.
const (
	podsPlannedPerPass               = 3_000_000
	minPlansPerPass, maxPlansPerPass = 8, 64
)

// dispatcher decides which steps of the target layout start in this pass, and has them planned as moves.
type dispatcher struct {
	*pass
	// current is the layout with only this pass's moves made. It is built when it is first needed.
	current *layout
	moves   *movePlanner
	// budgets are what this pass's moves have left of the disruption budgets.
	budgets   map[string]Budget
	plansLeft int
}

// dispatch adds to the report the moves that can start, and returns the steps that wait.
func (p *pass) dispatch(ctx context.Context) (waiting []step, err error) {
	if p.awaitsOtherScheduler() {
		return p.target.steps(), nil
	}
	d := &dispatcher{pass: p, moves: newMovePlanner(p.clusterState), budgets: maps.Clone(p.Budgets),
		plansLeft: min(max(podsPlannedPerPass/p.movableCount, minPlansPerPass), maxPlansPerPass)}
	for _, s := range p.target.steps() {
		allowed := d.allowedByBudgets(s.nodes()...)
		if allowed == 0 || d.plansLeft <= 0 || !d.isReady(s) {
			p.report.Unfinished = p.report.Unfinished || d.plansLeft <= 0
			waiting = append(waiting, s)
			continue
		}
		err := d.startStep(ctx, s, allowed)
		if blocked, rejected := errors.AsType[*Blocked](err); rejected {
			d.dropStep(s, blocked)
		} else if err != nil {
			return nil, err
		}
	}
	if err := d.restoreSpotShares(ctx); err != nil {
		return nil, err
	}
	return waiting, d.planSingleNodes(ctx)
}

// allowedByBudgets is how many of the nodes, from the first, the disruption budgets let go now. That is all or none,
// unless they are more than a budget ever allows at once. Then they go in several moves, each as large as it allows.
func (d *dispatcher) allowedByBudgets(nodes ...*node) int {
	asked := map[string]int{}
	allowed, tooLarge := len(nodes), false
	for i, n := range nodes {
		name := n.pool.name()
		if budget, limited := d.budgets[name]; limited {
			if asked[name]++; asked[name] > budget.Left {
				allowed = min(allowed, i)
			}
			tooLarge = tooLarge || asked[name] > budget.Limit && budget.Left == budget.Limit
		}
	}
	if allowed < len(nodes) && !tooLarge {
		return 0
	}
	return allowed
}

// isReady reports whether all of a step's nodes may go now, and all nodes that it sends pods to take them now.
func (d *dispatcher) isReady(s step) bool {
	return !slices.ContainsFunc(s.pods(), func(pod *movablePod) bool {
		to := d.target.at[pod.index]
		return pod.origin.blocked != nil || !to.isReplacement() && !to.openNow
	})
}

// startStep makes a move of a step, of whose nodes the first few go now. If it cannot, the error is a *Blocked.
func (d *dispatcher) startStep(ctx context.Context, s step, goingNow int) error {
	if d.current == nil {
		d.current = newLayout(d.clusterState)
	}
	d.current.commit()
	for _, n := range s.sources {
		d.current.remove(d.current.existing[n.index], nil)
	}
	move, err := d.planStep(ctx, s, goingNow)
	if err != nil {
		d.current.rollback()
		return err
	}
	d.start(move)
	return nil
}

// planStep tries the places that the target layout has for a step's pods, and then lets the planner choose others.
func (d *dispatcher) planStep(ctx context.Context, s step, goingNow int) (*Move, error) {
	placements, err := d.placementsFor(s)
	if err != nil {
		return nil, err
	}
	d.plansLeft--
	move, err := d.moves.planWithPlacements(ctx, s.nodes(), goingNow, placements)
	if isBlocked(err) {
		return d.planFreely(ctx, s.nodes(), goingNow)
	}
	return move, err
}

// dropStep takes a step that has been rejected out of the target layout, and has its nodes searched again.
func (d *dispatcher) dropStep(s step, blocked *Blocked) {
	d.recordRejection(s.nodes(), blocked, len(s.replacements) > 0)
	// Another scheduler might prefer a node that is due for replacement to the smaller one, too.
	mayStray := s.hasOtherSchedulersPods() && slices.ContainsFunc(d.nodes, func(n *node) bool { return n.dueForReplacement && !d.info(n).Closed })
	for _, n := range s.sources {
		d.target.restore(n)
		d.search.outcomes[n.name].askPlanner = !mayStray && d.mayShrinkInPlace(n.node)
		d.search.scan.searchAgain(n.name)
	}
	d.report.Unfinished = true
}

// placementsFor puts a step's pods in their places in the current layout. It returns those on existing nodes, in an
// order in which they can be bound. The other pods are left for the planner to place.
func (d *dispatcher) placementsFor(s step) ([]placement, error) {
	if s.hasOtherSchedulersPods() {
		predicted, err := (&schedulerSimulation{layout: d.current, target: d.target, afterMoves: d.moves.afterMoves}).run(s)
		if err != nil {
			return nil, err
		}
		if len(s.replacements) == 0 {
			for _, at := range predicted {
				d.current.put(at.pod, d.current.existing[d.byName[at.node].index])
			}
			return predicted, nil
		}
	}
	launched := map[*layoutNode]*layoutNode{}
	for _, n := range s.replacements {
		launched[n] = asLaunched(n)
	}
	var placements []placement
	place := func(pod *movablePod) bool {
		inTarget := d.target.at[pod.index]
		to := launched[inTarget]
		if to == nil {
			to = d.current.existing[inTarget.index]
		}
		if !d.current.allowsTemplate(pod, to.template) {
			return false
		}
		d.current.put(pod, to)
		if !inTarget.isReplacement() {
			placements = append(placements, placement{pod: pod, node: to.name})
		}
		return true
	}
	// A spread constraint may let a pod into its domain only after others are in theirs, so this takes several rounds.
	for pods := s.pods(); len(pods) > 0; {
		before := len(pods)
		pods = slices.DeleteFunc(pods, place)
		if len(pods) == before && !slices.ContainsFunc(pods, d.swapPlace) {
			break
		}
	}
	return placements, nil
}

// swapPlace helps a pod whose spread constraints do not let it go to its place yet. It exchanges that place, in the
// target layout, for that of a pod of the same group in a later step, and reports whether it found one that will do.
func (d *dispatcher) swapPlace(pod *movablePod) bool {
	mine := d.target.at[pod.index]
	if mine.isReplacement() {
		return false
	}
	for _, other := range pod.group.pods {
		theirs := d.target.at[other.index]
		movesLater := theirs.node != other.origin && d.current.at[other.index] == d.current.originOf(other)
		if !movesLater || theirs.isReplacement() || !theirs.openNow || !d.current.allowsTemplate(pod, theirs.template) {
			continue
		}
		d.target.put(pod, theirs)
		d.target.put(other, mine)
		return true
	}
	return false
}

// asLaunched returns a replacement of the target layout as an empty existing node without a name, whose size is fixed.
func asLaunched(replacement *layoutNode) *layoutNode {
	room := replacement.offering.Room
	return newLayoutNode(&node{allocatable: room,
		base: &model.Node{Template: replacement.template, Room: room, Counts: replacement.template.Counts}})
}

// planFreely leaves it to the planner where the pods of some nodes go.
func (d *dispatcher) planFreely(ctx context.Context, nodes []*node, goingNow int) (*Move, error) {
	d.plansLeft--
	return d.moves.planFreely(ctx, moveRequest{sources: nodes, goingNow: goingNow, unplaced: podsOf(nodes), mustSave: true}, d.takesPods)
}

// takesPods reports whether a node is open now, and stays in the target layout.
func (d *dispatcher) takesPods(n *node) bool { return n.openNow && !d.target.existing[n.index].removed }

// start adds a move to the report, and takes it into account for those that follow.
func (d *dispatcher) start(move *Move) {
	d.moves.apply(move)
	for _, name := range move.Nodes {
		pool := d.byName[name].pool.name()
		if budget, limited := d.budgets[pool]; limited {
			d.budgets[pool] = Budget{Limit: budget.Limit, Left: budget.Left - 1}
		}
	}
	d.report.Moves = append(d.report.Moves, move)
}

// planSingleNodes asks the planner, node by node, about the candidates whose pods the model describes only in part.
// Those that it was asked about longest ago come first.
func (d *dispatcher) planSingleNodes(ctx context.Context) error {
	outcomes := d.search.outcomes
	nodes := slices.DeleteFunc(slices.Clone(d.candidates), func(n *node) bool {
		last := outcomes[n.name]
		return last == nil || !last.askPlanner || n.blocked != nil || !d.target.existing[n.index].isUntouched() || len(n.ownPods) == 0
	})
	slices.SortStableFunc(nodes, func(a, b *node) int { return outcomes[a.name].plannedAt.Compare(outcomes[b.name].plannedAt) })
	for _, n := range nodes {
		allowed := d.allowedByBudgets(n) > 0
		if d.moves.involves(n) || !allowed && outcomes[n.name].blocked.Cause == AwaitsTurn {
			continue
		}
		if d.plansLeft <= 0 {
			d.report.Unfinished = true
			break
		}
		move, err := d.planAlone(ctx, n)
		switch blocked, rejected := errors.AsType[*Blocked](err); {
		case rejected && outcomes[n.name].rejection != nil:
			// The refusal of its step says more about why it stays.
			outcomes[n.name].askPlanner = false
		case rejected:
			d.recordRejection([]*node{n}, blocked, true)
		case err != nil:
			return err
		case !allowed:
			outcomes[n.name] = &outcome{blocked: awaitsTurn(move.Price, move.ReplacementPrice), askPlanner: true, plannedAt: d.Now, rejection: outcomes[n.name].rejection}
		default:
			d.start(move)
		}
	}
	return nil
}

// planAlone makes a move of one node. If it cannot, the error says why the planner's own choice of places does not pay.
func (d *dispatcher) planAlone(ctx context.Context, n *node) (*Move, error) {
	if d.search.outcomes[n.name].rejection != nil {
		// The planner's own choice of places might be the step that was refused.
		d.plansLeft--
		return d.moves.planInPlace(ctx, n)
	}
	move, err := d.planFreely(ctx, []*node{n}, 1)
	if isBlocked(err) && d.mayShrinkInPlace(n) {
		if move, inPlaceErr := d.moves.planInPlace(ctx, n); !isBlocked(inPlaceErr) {
			return move, inPlaceErr
		}
	}
	return move, err
}
