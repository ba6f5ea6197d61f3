package provision

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

const (
	seatingKey = "cluster"
	// A pass follows a change after seatingLag, which gathers a burst, and the last pass after seatEvery at most.
	seatingLag, seatEvery = time.Second, 10 * time.Second
	// mostSeated bounds the spare pods, and mostWaiting the real ones, that one pass plans for.
	mostSeated, mostWaiting = 1000, 1000
	// mostUnlaunched bounds the buffers' claims that real pods' claims may have to queue behind.
	mostUnlaunched = 50
)

// seating is one pass over the buffers.
type seating struct {
	*question
	ask headroom.Request
	// moves is the spare room's count at the time of the snapshot.
	moves int
	// fixed are the sites whose seats the pass leaves as they are.
	fixed sets.Set[*site]
}

// seatBuffers checks the seats, and finds or buys those that are missing. It plans without the
// planning lock, so that real pods never wait for it: nothing is held by its plan, and what is bought is checked again.
func (p *Provisioner) seatBuffers(ctx context.Context, _ string) (time.Duration, error) {
	began := time.Now()
	if wait := p.spare.notBefore.Sub(began); wait > 0 {
		return wait, nil
	}
	buffers := p.spare.source.Wanted()
	p.KnowBuffers(buffers)
	pass := p.beginSeating(buffers, began)
	if pass == nil {
		return seatingLag, nil
	}
	answer := &headroom.Result{}
	if len(buffers) > 0 {
		solving, cancel := context.WithTimeout(ctx, solveTimeout)
		defer cancel()
		var err error
		answer, err = headroom.Place(solving, pass.ask)
		p.spare.notBefore = time.Now().Add(restFactor * time.Since(began))
		if err != nil {
			return 0, err
		}
	}
	orders, current, err := p.commitSeating(pass, answer)
	if err != nil || !current {
		return seatingLag, err
	}
	err = p.place(ctx, orders)
	p.announce(ctx, pass.question, &planner.Plan{}, orders)
	for _, name := range answer.Yielded {
		p.env.Events.Normal(pass.sites[name].claim, "SpareRoomYielded", "The node keeps no spare room, because pending pods need its share of the NodePool's limits")
	}
	p.spare.source.Report(p.standings(pass, answer, orders))
	if answer.Unfinished || len(orders) < len(answer.Purchases) {
		return seatingLag, err
	}
	return seatEvery, err
}

// beginSeating returns nil if the pass has to wait.
func (p *Provisioner) beginSeating(buffers []headroom.Buffer, now time.Time) *seating {
	p.mu.Lock()
	defer p.mu.Unlock()
	restless := p.spare.restless(now)
	if len(buffers) == 0 {
		// The keeper clears whatever seats are left.
		return &seating{question: &question{}, moves: p.spare.moves}
	}
	if p.classesArePending(now) {
		return nil
	}
	sites := p.surveyAll(now)
	pass := &seating{question: p.newQuestionWithLeaving(sites), moves: p.spare.moves, fixed: sets.New[*site]()}
	pass.Pools, pass.Filters = p.pools(sites, now), p.spare.filters
	if !p.askForWaiting(pass.question, sites, now) {
		return nil
	}
	pass.ask = headroom.Request{Input: pass.Input, Buffers: slices.Clone(buffers), Held: headroom.Layout{}, Idle: sets.New[string](),
		Paused: p.pausedBuffers(sites, now), MaxPods: mostSeated,
		Solve: func(ctx context.Context, in planner.Input) (*planner.Plan, error) {
			return p.triage.solveWhatCanBe(ctx, in), ctx.Err()
		}}
	undecided := map[string]int{}
	for _, s := range sites {
		switch {
		case pass.sites[s.name()] != s:
			continue
		case s.stalled:
			pass.fixed.Insert(s)
		case s.mayStay():
			pass.fixed.Insert(s)
			for buffer, count := range s.spare {
				undecided[buffer] += count
			}
		case len(s.spare) > 0:
			pass.ask.Held[s.name()] = s.spare
		}
		if s.claim == nil || len(s.slots) > 0 || slices.ContainsFunc(s.pods, workload.Movable) {
			continue
		}
		pass.ask.Idle.Insert(s.name())
		if pool := p.env.Cache.PoolOf(s.claim); s.goesIfEmpty(pool) && len(pool.Spec.Limits) > 0 {
			pass.ask.Spendable = append(pass.ask.Spendable, headroom.Spendable{Node: s.name(), Pool: pool.Name, Charge: p.charge(s)})
		}
	}
	p.offerToVacate(pass, sites, restless, now)
	for i := range pass.ask.Buffers {
		b := &pass.ask.Buffers[i]
		b.Pod, b.Replicas = p.AsJudged(b.Pod), max(b.Replicas-undecided[b.Name], 0)
	}
	return pass
}

// mayStay reports whether the site is marked for a move that has yet to reserve its room, or
// that is being rolled back. Seats bought for it now would be bought twice.
func (s *site) mayStay() bool {
	return s.leaving && !s.draining && !s.moving && s.claim != nil && s.node != nil
}

// goesIfEmpty reports whether an idle site without seats would go.
func (s *site) goesIfEmpty(pool *karpv1.NodePool) bool {
	return pool != nil && pool.Spec.Replicas == nil && pool.Spec.Disruption.ConsolidateAfter != karpv1.Never &&
		!s.draining && !s.moving && !s.stalled && (s.node == nil || s.node.Annotations[karpv1.AnnotationDoNotDisrupt] != "true")
}

// askForWaiting adds the real pods that have neither a node nor a slot, or a sample of each group if
// they are many. It reports false if many are about to be planned for.
func (p *Provisioner) askForWaiting(q *question, sites []*site, now time.Time) bool {
	all, waiting, due := p.weigh(sites, p.ledger.Demand()), 0, 0
	maps.DeleteFunc(all, func(key nodeless.Key, b *balance) bool {
		v := p.verdicts[key]
		if v != nil && now.Before(v.pausedUntil) {
			// No node is bought for the group, so no spare pod may count on one.
			return true
		}
		if waiting += b.unserved(); v == nil {
			due += b.unserved()
		}
		return b.unserved() == 0
	})
	if due > mostWaiting {
		return false
	}
	for _, key := range slices.Sorted(maps.Keys(all)) {
		b := all[key]
		pods, count := slices.Concat(p.ledger.Wanting(key), b.draining), b.unserved()
		if waiting > mostWaiting {
			count = max(count*mostWaiting/waiting, 1)
		}
		p.ask(q, key, pods[:min(count, len(pods))])
	}
	return true
}

// pausedBuffers finds those for which nodes keep being bought in vain.
func (p *Provisioner) pausedBuffers(sites []*site, now time.Time) map[string]string {
	paused, firstStalled := map[string]string{}, map[string]time.Time{}
	maps.DeleteFunc(p.spare.misfits, func(_ string, m misfits) bool { return now.Sub(m.last) > misfitMemory })
	for buffer, m := range p.spare.misfits {
		if until := m.last.Add(m.pause()); now.Before(until) {
			paused[buffer] = fmt.Sprintf("%d nodes in a row were bought for it and did not hold it; the next is bought at %s", m.count, until.UTC().Format(time.RFC3339))
		}
	}
	for _, s := range sites {
		if !s.stalled || s.outdated || s.leaving {
			continue
		}
		for buffer := range s.spare {
			born := s.claim.CreationTimestamp.Time
			if other, again := firstStalled[buffer]; !again {
				firstStalled[buffer] = born
			} else if born.Sub(other).Abs() >= stallTime {
				paused[buffer] = "two nodes were bought for it, and neither initialised. Mend the cause that their NodeClaims give, then delete them or edit the pool's template or its node class"
			}
		}
	}
	return paused
}

// commitSeating enters an answer in the book, unless a move has outdated it. It returns the claims to create.
func (p *Provisioner) commitSeating(pass *seating, answer *headroom.Result) (orders []*order, current bool, err error) {
	p.planning.Lock()
	defer p.planning.Unlock()
	purchases, current := p.enterSeats(pass, answer)
	if !current {
		return nil, false, nil
	}
	signal(p.wakeKeeper)
	orders, err = p.commit(pass.question, &planner.Plan{Nodes: purchases}, nil)
	return orders, true, err
}

// enterSeats returns the purchases that may be made now.
func (p *Provisioner) enterSeats(pass *seating, answer *headroom.Result) (purchases []planner.Node, current bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if pass.moves != p.spare.moves {
		return nil, false
	}
	now, seated, unlaunched := time.Now(), sets.New[string](), 0
	buysFor := sets.New[string]()
	for i := range answer.Purchases {
		for _, share := range answer.Purchases[i].Pods {
			buffer, _ := headroom.Of(share.Group.Pod)
			buysFor.Insert(buffer)
		}
	}
	p.noteGoodNodes(pass, answer)
	for name, s := range pass.sites {
		if pass.fixed.Has(s) {
			continue
		}
		seats := answer.Layout[name]
		if len(seats) == 0 && pass.ask.Idle.Has(name) && !slices.Contains(answer.Yielded, name) {
			p.noteUselessNode(s, buysFor, now)
		}
		if s.setSeats(seats); len(seats) > 0 {
			seated.Insert(name)
			if !s.launched() {
				unlaunched++
			}
		}
	}
	p.spare.seated.Store(&seated)
	if !answer.Partial && !p.spare.isSettled() {
		close(p.spare.settled)
	}
	for buffer := range buysFor {
		if m := p.spare.misfits[buffer]; now.Before(m.last.Add(m.pause())) {
			// Its pause has just begun. The next pass plans without it.
			return nil, true
		}
	}
	if len(answer.Purchases) == 0 {
		return nil, true
	}
	purchases = headroom.Affordable(answer.Purchases, p.pools(p.surveyBusy(now), now))
	return purchases[:min(len(purchases), max(mostUnlaunched-unlaunched, 0))], true
}

// noteGoodNodes ends a buffer's run of misfits at a node that was bought since the last, and whose
// seats have either outlasted its settling or been put to use.
func (p *Provisioner) noteGoodNodes(pass *seating, answer *headroom.Result) {
	for name, s := range pass.sites {
		if s.claim == nil || s.purchase == nil || !s.ready || s.leaving {
			continue
		}
		for buffer := range s.spare {
			m, counted := p.spare.misfits[buffer]
			if counted && s.boughtSince(m.last) && (!s.settling && answer.Layout[name][buffer] > 0 || slices.ContainsFunc(s.pods, workload.Movable)) {
				delete(p.spare.misfits, buffer)
			}
		}
	}
}

// boughtSince goes by whole seconds, as the claim's timestamp does.
func (s *site) boughtSince(t time.Time) bool {
	return !s.claim.CreationTimestamp.Time.Before(t.Truncate(time.Second))
}

// noteUselessNode counts a new node that has lost all of its seats to no pod, against the buffers that now buy another.
func (p *Provisioner) noteUselessNode(s *site, buysFor sets.Set[string], now time.Time) {
	if s.purchase == nil || !s.settling || s.node == nil {
		return
	}
	for buffer := range s.spare {
		// Nodes that were bought together count once.
		if m := p.spare.misfits[buffer]; buysFor.Has(buffer) && s.boughtSince(m.last) && !m.last.Equal(now) {
			p.spare.misfits[buffer] = misfits{count: m.count + 1, last: now}
		}
	}
}

func (p *Provisioner) standings(pass *seating, answer *headroom.Result, orders []*order) map[string]headroom.Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := map[string]headroom.Status{}
	for buffer, obstacle := range answer.Obstacles {
		all[buffer] = headroom.Status{Obstacle: obstacle}
	}
	created, failed := sets.New[*entry](), sets.New[*entry]()
	for _, o := range orders {
		if o.created {
			created.Insert(o.entry)
		} else {
			failed.Insert(o.entry)
		}
	}
	for _, s := range pass.sites {
		if s.stalled || failed.Has(s.entry) {
			continue
		}
		for buffer, count := range s.spare {
			standing := all[buffer]
			if s.ready {
				standing.Ready += count
			} else {
				standing.Starting += count
			}
			if created.Has(s.entry) {
				standing.Launched = append(standing.Launched, s.claim.Name)
			}
			all[buffer] = standing
		}
	}
	return all
}
