package planner

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
)

const (
	// secondChances is how often refused pods may try elsewhere before they are left out.
	secondChances = 3
	// Up to smallBatch pods, a second plan is tried that gathers free pods in one zone.
	smallBatch = 300
)

// solver holds one input, read into the planner's own terms.
type solver struct {
	in Input
	// stopped reports whether the caller has given up. Long loops then end early, and their result is thrown away.
	stopped  func() bool
	demands  []*demand
	podCount int
	daemons  []*daemon
	dims     dimensions

	// mentioned is, by key, all that is asked of node labels; keys are its keys.
	mentioned   map[string][]karpv1.Requirement
	heard       map[string]bool
	keys        []string
	zonesMatter bool
	// replicas is nil if nothing is spread by default.
	replicas *replicas

	pools      []*pool
	hosts      []*host
	sites      []*site
	everywhere bitset.Set
	samples    map[string]siteSample
	// budgets are what is left of the pools' limits and of the stocks.
	budgets     []int64
	stocks      map[string]int
	crossChecks map[string]crossCheck
	menus       map[string][]*launch

	counters     []*counter
	counterByID  map[string]*counter
	selecting    cluster.SelectorIndex[*counter]
	guards       map[*corev1.Pod][]*counter
	portsMatter  bool
	tiesLeft     int
	sharedClaims map[string]*counter
}

// Solve returns the cheapest plan that it can find and that the filters accept.
//
// It assigns pods to existing room and to topology domains, packs the rest into new nodes, and has
// the filters verify the whole. Whatever they refuse is planned again, never launched.
func Solve(ctx context.Context, in Input) (*Plan, error) {
	s, err := newSolver(ctx, in, mostTies)
	if err != nil {
		return nil, err
	}
	if s.spreadsByDefault() {
		s.readReplicas()
		s.findComponents()
	}
	planned := bitset.New(len(s.sites))
	s.findDomains(planned)
	for chances := secondChances; ; {
		attempt := s.arrangedAttempt()
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		d := attempt.draft()
		refusals, err := d.verify(ctx)
		if err != nil {
			return nil, err
		}
		if len(refusals) == 0 {
			plan := d.plan()
			if err := ctx.Err(); err != nil {
				return nil, err
			}
			return plan, nil
		}
		// A node bought for other pods may have opened a domain that a spread has to count.
		for _, b := range d.bins {
			planned.Add(b.launch.site.id)
		}
		if !s.findDomains(planned) {
			d.learn(refusals, chances > 0)
			chances--
		}
	}
}

func newSolver(ctx context.Context, in Input, ties int) (*solver, error) {
	s := &solver{in: in, tiesLeft: ties, mentioned: map[string][]karpv1.Requirement{}, heard: map[string]bool{},
		samples: map[string]siteSample{}, counterByID: map[string]*counter{}, sharedClaims: map[string]*counter{},
		crossChecks: map[string]crossCheck{}, menus: map[string][]*launch{}, stopped: func() bool { return ctx.Err() != nil }}
	s.readGroups()
	for _, d := range s.demands {
		s.readTerms(d)
	}
	s.coupleSharers()
	s.findGuards()
	if s.spreadsByDefault() {
		s.mention(anyValue(corev1.LabelTopologyZone))
	}
	s.keys = slices.Sorted(maps.Keys(s.mentioned))
	s.zonesMatter = s.mentioned[corev1.LabelTopologyZone] != nil
	s.openMarket()
	s.surveyHosts()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.everywhere = bitset.New(len(s.sites))
	for at := range s.sites {
		s.everywhere.Add(at)
	}
	if err := s.screenDemands(ctx); err != nil {
		return nil, err
	}
	if s.takeCensus(); s.tiesLeft < 0 {
		return nil, ErrEntangled
	}
	for _, d := range s.demands {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if !in.IgnorePreferences {
			s.readPreferences(d)
		}
		s.takeSide(d)
	}
	s.barRefusals()
	return s, nil
}

func (s *solver) arrangedAttempt() *purchase {
	if s.replicas != nil && !s.in.Cheapest {
		return s.spreadAttempt()
	}
	return s.attempt().arrange()
}

// attempt returns a purchase, without the default spread, on which every step that it keeps can stand.
func (s *solver) attempt() *purchase {
	p := s.assign(false, nil).purchase(false)
	if len(p.unpacked) > 0 {
		return s.ration(p)
	}
	if s.podCount <= smallBatch && len(p.zoneLoad) > 1 {
		gathered := s.assign(true, nil).purchase(false)
		if len(gathered.unpacked) == 0 && slices.Equal(gathered.placed, p.placed) && gathered.asChoosyAs(p.assignment) &&
			gathered.cost() < p.cost()*(1-1e-9) {
			return gathered
		}
	}
	return p
}

func (a *assignment) asChoosyAs(other *assignment) bool {
	return slices.EqualFunc(a.stances, other.stances, func(x, y *stance) bool { return len(x.held) >= len(y.held) })
}

// learn narrows each refused demand, so that the next attempt differs. While it has chances, it
// avoids the sites that took none of its pods. Otherwise it keeps to the number that got in.
func (d *draft) learn(refusals []Refusal, again bool) {
	type visit struct {
		mover *demand
		at    *site
	}
	visitOf := func(move int) visit {
		node := d.moves[move].Node
		if node < len(d.hosts) {
			return visit{d.movers[move], d.hosts[node].site}
		}
		return visit{d.movers[move], d.bins[node-len(d.hosts)].launch.site}
	}
	accepted, acceptedAt := make([]int, len(d.demands)), map[visit]int{}
	count := func(move, pods int) {
		accepted[d.movers[move].index] += pods
		acceptedAt[visitOf(move)] += pods
	}
	for n, move := range d.moves {
		count(n, move.Count)
	}
	for _, r := range refusals {
		count(r.Assignment, -r.Count)
	}
	for _, r := range refusals {
		v := visitOf(r.Assignment)
		mover, sites := v.mover, []*site{v.at}
		mover.refusal = r.Reason
		if !again || acceptedAt[v] > 0 {
			mover.allowance = accepted[mover.index]
			continue
		}
		if v.at.pool != nil && accepted[mover.index] == 0 {
			sites = v.at.pool.sites
		}
		d.bar(mover, sites...)
	}
}
