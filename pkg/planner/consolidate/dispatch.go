package consolidate

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

const (
	// Asking the planner or the filters takes time in proportion to the cluster's pods. A pass asks
	// about podsAsked pods in all, within these bounds on the number of questions.
	podsAsked                      = 3_000_000
	fewestQuestions, mostQuestions = 8, 64
	// unsteeredSettle is how long it takes to see where another scheduler has put a move's pods.
	unsteeredSettle = 15 * time.Second
)

// dispatcher turns the goal's steps into moves.
type dispatcher struct {
	*pass
	// present is the layout, and world the snapshot, with only this pass's moves made.
	present   *layout
	world     *world
	budgets   map[string]Budget
	questions int
}

// settled is false while the room held for unsteered pods says little about where they are. A drain that
// evicts in turns takes longer than unsteeredSettle, and is waited for up to patience.
func (p *pass) settled() bool {
	return p.Now.Sub(p.lastUnsteered) >= unsteeredSettle && !slices.ContainsFunc(p.history.records, func(rec *record) bool {
		return rec.unsteered && p.Now.Sub(rec.started) < patience && slices.ContainsFunc(rec.Nodes, p.drains)
	})
}

func (p *pass) drains(name string) bool {
	n := p.byName[name]
	return n != nil && n.Claim != nil && !condition.IsTrue(n.Claim, karpv1.ConditionInstanceTerminating)
}

// dispatch adds to the report the moves that can start, and returns the steps that wait.
func (p *pass) dispatch(ctx context.Context) (waiting []step, err error) {
	if !p.settled() {
		return p.steps(), nil
	}
	d := &dispatcher{pass: p, world: newWorld(p.reading), budgets: maps.Clone(p.Budgets),
		questions: min(max(podsAsked/p.movable, fewestQuestions), mostQuestions)}
	for _, s := range p.steps() {
		now := d.allowed(s.nodes())
		if now == 0 || d.questions <= 0 || !d.ready(s) {
			p.report.Unfinished = p.report.Unfinished || d.questions <= 0
			waiting = append(waiting, s)
			continue
		}
		var stay *Blocked
		if err := d.take(ctx, s, now); errors.As(err, &stay) {
			p.refuse(s.nodes(), stay, len(s.bins) > 0)
			p.drop(s)
			for _, h := range s.sources {
				p.sweep.searched.Delete(h.name)
			}
			p.report.Unfinished = true
		} else if err != nil {
			return nil, err
		}
	}
	if err := d.restoreShares(ctx); err != nil {
		return nil, err
	}
	return waiting, d.settleDoubts(ctx)
}

// allowed is how many of the nodes, from the first, the budgets let go now. A step that the budgets
// could never take whole goes in instalments, each as large as they allow.
func (d *dispatcher) allowed(nodes []*node) int {
	asked := map[string]int{}
	now, tooLarge := len(nodes), false
	for i, n := range nodes {
		name := n.pool.NodePool.Name
		if budget, limited := d.budgets[name]; limited {
			if asked[name]++; asked[name] > budget.Left {
				now = min(now, i)
			}
			tooLarge = tooLarge || asked[name] > budget.Limit && budget.Left == budget.Limit
		}
	}
	if now < len(nodes) && !tooLarge {
		return 0
	}
	return now
}

func (d *dispatcher) ready(s step) bool {
	return !slices.ContainsFunc(s.residents(), func(r *resident) bool {
		to := d.at[r.index]
		return r.home.stay != nil || !to.isBin() && !to.open
	})
}

// take makes a move of a step. A *Stay says why it cannot.
func (d *dispatcher) take(ctx context.Context, s step, now int) error {
	if d.present == nil {
		d.present = newLayout(d.reading)
	}
	d.present.journal = d.present.journal[:0]
	for _, h := range s.sources {
		d.present.remove(d.present.hosts[h.index], nil)
	}
	seats, err := d.seat(s)
	if err != nil {
		d.present.undo(0)
		return err
	}
	d.questions--
	move, err := d.world.build(ctx, s.nodes(), now, seats)
	if isStay(err) {
		move, err = d.plan(ctx, s.nodes(), now)
	}
	if err != nil {
		d.present.undo(0)
		return err
	}
	d.start(move)
	return nil
}

func isStay(err error) bool {
	var stay *Blocked
	return errors.As(err, &stay)
}

// seat finds the places of a step's pods on nodes that exist, in an order in which they can be taken.
func (d *dispatcher) seat(s step) ([]seat, error) {
	residents := s.residents()
	if slices.ContainsFunc(residents, func(r *resident) bool { return r.group.unsteered }) {
		seats, err := d.rehearse(s)
		if err != nil || len(s.bins) == 0 {
			for _, at := range seats {
				d.present.put(at.resident, d.present.hosts[d.byName[at.node].index])
			}
			return seats, err
		}
	}
	bins := map[*host]*host{}
	for _, bin := range s.bins {
		bins[bin] = d.present.standIn(bin)
	}
	var seats []seat
	sit := func(r *resident) bool {
		to := bins[d.at[r.index]]
		if to == nil {
			to = d.present.hosts[d.at[r.index].index]
		}
		if !d.present.suits(r, to.site) {
			return false
		}
		if d.present.put(r, to); to.name != "" {
			seats = append(seats, seat{resident: r, node: to.name})
		}
		return true
	}
	for len(residents) > 0 {
		before := len(residents)
		if residents = slices.DeleteFunc(residents, sit); len(residents) == before && !slices.ContainsFunc(residents, d.swap) {
			break
		}
	}
	// Those that are left are for the planner to place.
	return seats, nil
}

// swap gives a pod the place of a classmate from a later step, if its spread lets it go there now.
func (d *dispatcher) swap(r *resident) bool {
	mine := d.at[r.index]
	if mine.isBin() {
		return false
	}
	for _, other := range r.group.residents {
		theirs := d.at[other.index]
		if theirs.isBin() || theirs.node == other.home || !theirs.open || d.present.at[other.index] != d.present.home(other) || !d.present.suits(r, theirs.site) {
			continue
		}
		d.put(r, theirs)
		d.put(other, mine)
		return true
	}
	return false
}

// standIn returns a nameless node of the size that a bin of the goal has.
func (l *layout) standIn(bin *host) *host {
	n := &node{size: bin.ware.Room}
	n.ground.Room, n.ground.Counts = bin.ware.Room, l.terrain.OfferingSets[bin.stall].Counts
	return &host{node: n, site: bin.site, room: slices.Clone(bin.ware.Room), tally: slices.Clone(n.ground.Counts)}
}

// plan leaves it to the planner where the pods of some nodes go.
func (d *dispatcher) plan(ctx context.Context, nodes []*node, now int) (*Move, error) {
	d.questions--
	return d.world.plan(ctx, nodes, now, residentsOf(nodes), d.staysOpen, d.saves(nodes))
}

func (d *dispatcher) staysOpen(n *node) bool { return n.open && !d.hosts[n.index].gone }

func (d *dispatcher) start(move *Move) {
	d.world.make(move)
	for _, name := range move.Nodes {
		pool := d.byName[name].pool.NodePool.Name
		if budget, limited := d.budgets[pool]; limited {
			d.budgets[pool] = Budget{Limit: budget.Limit, Left: budget.Left - 1}
		}
	}
	d.report.Moves = append(d.report.Moves, move)
}

// settleDoubts asks the planner about the nodes whose pods the terrain describes only in part,
// those first that it was asked about longest ago.
func (d *dispatcher) settleDoubts(ctx context.Context) error {
	doubted := slices.DeleteFunc(slices.Clone(d.candidates), func(n *node) bool {
		f, h := d.findings[n.name], d.hosts[n.index]
		return f == nil || !f.doubtful || n.stay != nil || h.gone || len(h.pods) != len(n.residents) || len(h.pods) == 0
	})
	slices.SortStableFunc(doubted, func(a, b *node) int { return d.findings[a.name].at.Compare(d.findings[b.name].at) })
	for _, n := range doubted {
		allowed := d.allowed([]*node{n}) > 0
		if d.world.received.Has(n.name) || d.world.nodes[n.index].Closed || !allowed && d.findings[n.name].Cause == AwaitsTurn {
			continue
		}
		if d.questions <= 0 {
			d.report.Unfinished = true
			break
		}
		move, err := d.plan(ctx, []*node{n}, 1)
		var stay *Blocked
		switch {
		case errors.As(err, &stay):
			d.refuse([]*node{n}, stay, true)
		case err != nil:
			return err
		case !allowed:
			d.findings[n.name] = &finding{Blocked: awaitsTurn(move.Price, move.ReplacementPrice), doubtful: true, at: d.Now}
		default:
			d.start(move)
		}
	}
	return nil
}
