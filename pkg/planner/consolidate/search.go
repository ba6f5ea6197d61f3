package consolidate

import (
	"context"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

const (
	// passEffort is how many hosts a pass may look at before it leaves the other windows to the next.
	passEffort = 100_000_000
	// The goal counts on a node that will be quiet within foresight, or whose PodDisruptionBudget is
	// spent, until the node has kept it waiting for patience.
	foresight, patience = 45 * time.Second, 2 * time.Minute
	// A verdict of the planner stands for verdictTime, and after that until the cluster changes.
	verdictTime = time.Minute
	// mostShunned bounds the taints that one goal asks for.
	mostShunned = 200
)

// Search remembers, from one pass to the next, its goal, where it stopped and the moves that it
// has made. All of that may be lost without harm. It is not safe for concurrent use.
type Search struct {
	goal    goal
	sweep   sweep
	history history
	shares  shares
	// findings are why the searched candidates stay, by name.
	findings map[string]*finding
	// restless is since when each node has not been quiet, and held since when it has waited for replicas to be available.
	restless, held map[string]time.Time
	lastUnsteered  time.Time
}

// finding is why a candidate stays.
type finding struct {
	*Blocked
	// doubtful is set if the terrain may have missed a move that the planner would find.
	doubtful bool
	// A verdict comes from the planner or the filters. It keeps the node out of the goal, or with
	// deletable only out of steps that buy nodes.
	verdict, deletable bool
	at                 time.Time
	// pods and grounds are what the verdict was given on.
	pods    uint64
	grounds grounds
}

// NewSearch returns a search that remembers nothing.
func NewSearch() *Search {
	return &Search{history: history{rests: map[workload.ID]rest{}}, sweep: sweep{searched: sets.New[string]()}, shares: shares{refused: map[string]refusal{}},
		findings: map[string]*finding{}, restless: map[string]time.Time{}, held: map[string]time.Time{}}
}

// pass is one call of Pass.
type pass struct {
	*Search
	*layout
	grounds grounds
	report  *Report
}

// Pass searches for a bounded time, and returns the moves that can start now. It changes nothing in
// the input. Call Started for each move that is then made.
func (s *Search) Pass(ctx context.Context, in Input) (*Report, error) {
	r := newReading(in)
	s.history.workloadOf = in.Pods.Workload
	s.history.review(r)
	report := &Report{Blocked: make(map[string]Blocked, len(r.nodes)), Backfires: s.history.backfires(r), Misplaced: s.shares.review(r)}
	defer r.creditBuffers(report)
	s.watch(r)
	r.sortOut(s)
	for _, n := range r.nodes {
		if n.stay != nil {
			report.Blocked[n.name] = *n.stay
		} else if len(n.residents) == 0 {
			report.Blocked[n.name] = *because(Empty, "it runs no pod that needs it, and is left to go as empty")
		}
	}
	maps.DeleteFunc(s.findings, func(name string, _ *finding) bool { return r.byName[name] == nil })
	if len(r.residents) == 0 {
		s.goal = goal{}
		return report, nil
	}
	if err := r.survey(ctx); err != nil {
		return nil, fmt.Errorf("surveying the cluster: %w", err)
	}
	p := &pass{Search: s, layout: newLayout(r), report: report}
	p.grounds = p.layout.grounds()
	p.applyVerdicts()
	if err := p.improve(ctx); err != nil {
		return nil, err
	}
	waiting, err := p.dispatch(ctx)
	if err != nil {
		return nil, err
	}
	s.goal = p.layout.goal(waiting)
	for _, move := range report.Moves {
		s.goal.gone.Insert(move.Next...)
	}
	p.explain(waiting)
	return report, nil
}

// watch keeps track of how long each node has kept the goal waiting.
func (s *Search) watch(r *reading) {
	track := func(since map[string]time.Time, applies func(*node) bool) {
		maps.DeleteFunc(since, func(name string, _ time.Time) bool { return r.byName[name] == nil || !applies(r.byName[name]) })
		for _, n := range r.nodes {
			if _, known := since[n.name]; !known && applies(n) {
				since[n.name] = r.Now
			}
		}
	}
	track(s.restless, func(n *node) bool { return n.QuietAt.After(r.Now) })
	track(s.held, func(n *node) bool { return n.Obstacle != nil && n.Obstacle.Cause.awaitsReplicas() })
}

// expectsQuiet lets the goal be made for all nodes after a scale-down, and not for the first few to be quiet.
func (s *Search) expectsQuiet(n *node, now time.Time) bool {
	after, _ := n.pool.NodePool.Spec.Disruption.ConsolidateAfter.Get()
	return n.QuietAt.Sub(now) <= foresight && now.Sub(s.restless[n.name])-patience < after
}

func (s *Search) bearsWith(n *node, now time.Time) bool {
	return (s.goal.gone.Has(n.name) || len(s.history.receiving) > 0) && now.Sub(s.held[n.name]) < patience
}

// applyVerdicts keeps the search from proposing again what has just been refused.
func (p *pass) applyVerdicts() {
	for _, n := range p.candidates {
		f := p.findings[n.name]
		if f == nil || !f.verdict {
			continue
		}
		if f.pods != n.podsHash() || f.grounds != p.grounds && p.Now.Sub(f.at) >= verdictTime {
			f.verdict = false
			p.sweep.searched.Delete(n.name)
			continue
		}
		n.pinned, n.unreplaceable = !f.deletable, true
	}
}

func (n *node) podsHash() uint64 {
	hash := fnv.New64a()
	for _, r := range n.residents {
		_, _ = hash.Write([]byte(r.Name + "/")) // Hashes do not fail.
	}
	return hash.Sum64()
}

// improve loads the goal, and searches the next windows.
func (p *pass) improve(ctx context.Context) error {
	upset := p.load(p.Search.goal)
	p.sweep.resume(p.reading, p.grounds)
	for _, h := range upset {
		p.sweep.searched.Delete(h.name)
	}
	if !p.settled() || len(p.Search.goal.gone) > 0 && !slices.ContainsFunc(p.candidates, p.hasBudget) {
		// Nothing could start, and by the time it can there will be more to take into account.
		return nil
	}
	for effort := 0; effort < passEffort; {
		window := p.sweep.next(p.layout)
		if window == nil {
			return nil
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		a := newAnnealer(p.layout, slices.DeleteFunc(slices.Clone(window), func(h *host) bool { return h.pinned }), p.targetsFor(window))
		if len(a.sources) > 0 {
			a.anneal(p.hasBegun() && slices.ContainsFunc(window, func(h *host) bool { return h.gone }))
			a.mergeNeighbours()
		}
		p.prune()
		effort += p.tryWaivers(a.sources, a.targets)
		for _, h := range a.sources {
			p.tryAlone(a, h)
		}
		p.prune()
		effort += a.effort
	}
	p.report.Unfinished = len(p.sweep.searched) < len(p.candidates)
	return nil
}

func (p *pass) hasBudget(n *node) bool {
	budget, limited := p.Budgets[n.pool.NodePool.Name]
	return !limited || budget.Left > 0
}

func (p *pass) hasBegun() bool { return len(p.history.receiving) > 0 }

// tryAlone removes a node that the search has kept, or else records why it stays.
func (p *pass) tryAlone(a *annealer, h *host) {
	if h.gone || len(h.pods) > len(h.residents) || len(h.pods) == 0 {
		return
	}
	a.journal = a.journal[:0]
	before := a.cost
	a.homeless = a.remove(h, a.homeless[:0])
	found := &finding{doubtful: slices.ContainsFunc(h.residents, func(r *resident) bool { return len(r.group.AffinityDomains) > 0 })}
	if !a.recreate() || !a.mend(0) {
		found = p.noPlace(a)
	} else if found.Blocked = shortfall([]*node{h.node}, (a.cost-before+h.price-h.toll)/newNodeFactor); found.Blocked == nil {
		delete(p.findings, h.name)
		return
	}
	a.undo(0)
	if stay := p.staysForSpread(a, h); stay != nil {
		found.Blocked = stay
	}
	if earlier := p.findings[h.name]; earlier == nil {
		p.findings[h.name] = found
	} else if !earlier.verdict {
		found.at = earlier.at
		p.findings[h.name] = found
	}
}

// noPlace explains a failed recreate.
func (p *pass) noPlace(a *annealer) *finding {
	stuck := a.queue[max(slices.IndexFunc(a.queue, func(q queued) bool { return a.at[q.index] == nil }), 0)].resident
	if !stuck.group.HasHostAffinity && slices.ContainsFunc(stuck.group.OfferingSets, func(stall int) bool { return a.spotToSpotBars(stall, stuck) }) {
		return &finding{Blocked: spotToSpotDisabled().about(stuck)}
	}
	return &finding{Blocked: because(NoRoom, "no room was found for pod %s", stuck).about(stuck), doubtful: true}
}

// refuse records a verdict on some nodes, and has them searched again.
func (p *pass) refuse(nodes []*node, stay *Blocked, deletable bool) {
	for _, n := range nodes {
		p.findings[n.name] = &finding{Blocked: stay, verdict: true, deletable: deletable, at: p.Now, pods: n.podsHash(), grounds: p.grounds}
	}
}

// explain gives a reason to each candidate that has none yet.
func (p *pass) explain(waiting []step) {
	unsteered := false
	for _, s := range waiting {
		p.report.Later += s.saving()
		unsteered = unsteered || slices.ContainsFunc(s.residents(), func(r *resident) bool { return r.group.unsteered })
		for _, h := range s.sources {
			if h.stay == nil {
				price, _ := sums(s.nodes())
				p.report.Blocked[h.name] = *awaitsTurn(price, s.replacementPrice())
			}
		}
	}
	for _, s := range waiting {
		// Until a step may start, the pods that come and go are best left to choose freely.
		if unsteered && len(p.report.ToTaint) < mostShunned && (len(p.report.Moves) > 0 || p.hasBegun() || !p.settled()) {
			for _, h := range s.sources {
				p.report.ToTaint = append(p.report.ToTaint, h.name)
			}
		}
	}
	if !p.settled() || slices.ContainsFunc(p.report.Moves, func(m *Move) bool { return m.unsteered }) {
		// Another scheduler likes an empty node best, and would keep it in place of the one that goes.
		for _, n := range p.nodes {
			if n.goesAsEmpty && len(p.report.ToTaint) < mostShunned {
				p.report.ToTaint = append(p.report.ToTaint, n.name)
			}
		}
	}
	for _, n := range p.candidates {
		if _, explained := p.report.Blocked[n.name]; explained {
			continue
		}
		switch h, f := p.hosts[n.index], p.findings[n.name]; {
		case len(h.pods) > len(h.residents):
			p.report.Blocked[n.name] = *because(Destination, "it is to take the pods of nodes that go")
		case f != nil:
			p.report.Blocked[n.name] = *f.Blocked
		default:
			p.report.Blocked[n.name] = *because(NotSearched, "the search has not come to it yet")
			p.sweep.searched.Delete(n.name)
		}
	}
	for _, move := range p.report.Moves {
		for _, name := range move.Nodes {
			delete(p.report.Blocked, name)
		}
	}
}
