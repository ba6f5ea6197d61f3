package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
)

const (
	// shortCalm outlasts the second for which the product gathers writes.
	shortCalm = 2 * time.Second
	// maxTries bounds the runs in which a write is awaited. Some writes are made only in some timings.
	maxTries = 3
)

// sequence takes a cluster at rest to the state at which the next one begins.
type sequence struct {
	name  string
	begin func(*sweeper, context.Context) error
	// setUp and cleanUp, if set, come before and after it. Their writes get no crash.
	setUp, cleanUp func(*sweeper, context.Context) error
	// launches bounds the instances that it launches, crash or not.
	launches int
	// inARow is how often it is played before the next. Only one that ends as it began can be repeated.
	inARow int
}

// gangSequences each end as they began.
var gangSequences = []sequence{
	{name: "gang's start", begin: (*sweeper).runGang, cleanUp: (*sweeper).removeGang, launches: gangSize, inARow: math.MaxInt},
	{name: "gang's release", setUp: (*sweeper).bookGang, begin: (*sweeper).withdrawGang, inARow: math.MaxInt},
}

// nodeSequences follow one node through its life.
var nodeSequences = []sequence{
	{name: "launch", begin: (*sweeper).nextRevision, launches: 1, inARow: 1},
	// A successor rolls the move back, and may buy again.
	{name: "disruption", begin: (*sweeper).nextRevision, launches: 2, inARow: 2},
	{name: "termination", begin: (*sweeper).interrupt, inARow: 1},
}

// write is the nth request of a name in a sequence.
type write struct {
	name string
	nth  int
}

func (w write) String() string { return fmt.Sprintf("%s #%d", w.name, w.nth) }

// trial is one crash.
type trial struct {
	write
	// after is set if the write takes effect, and the process dies before it hears so.
	after bool
	tries int
}

func (t trial) String() string {
	if t.after {
		return "after " + t.write.String()
	}
	return "before " + t.write.String()
}

// agenda holds the trials of one sequence.
type agenda struct {
	mu      sync.Mutex
	writes  int
	waiting []trial
	crashed int
	missed  []trial
}

func newAgenda(writes []write) *agenda {
	a := &agenda{writes: len(writes)}
	for _, w := range writes {
		a.waiting = append(a.waiting, trial{write: w}, trial{write: w, after: true})
	}
	return a
}

func (a *agenda) open() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.waiting) > 0
}

// next returns nil if no trial waits.
func (a *agenda) next() *trial {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.waiting) == 0 {
		return nil
	}
	t := a.waiting[0]
	a.waiting = a.waiting[1:]
	return &t
}

func (a *agenda) record(t trial, crashed bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch t.tries++; {
	case crashed:
		a.crashed++
	case t.tries < maxTries:
		a.waiting = append(a.waiting, t)
	default:
		a.missed = append(a.missed, t)
	}
}

type sweepOptions struct {
	// sandboxes share the trials among them.
	sandboxes int
	sequences []sequence
	// only, unless it is nil, chooses trials by the name that the progress gives them.
	only *regexp.Regexp
}

// sweep learns the writes of each sequence from a clean run, and then crashes the product at each in turn.
func sweep(ctx context.Context, at place, options sweepOptions, say sayer) error {
	began := time.Now()
	var agendas []*agenda
	running, ctx := errgroup.WithContext(ctx)
	for n := range options.sandboxes {
		s, err := startSweeper(ctx, at.sub(fmt.Sprint("sweep-", n+1)), options.sequences, say)
		if err == nil && n == 0 {
			if agendas, err = s.learn(ctx, options.only); err != nil {
				s.Close()
			}
		}
		running.Go(func() error {
			if err != nil {
				return err
			}
			defer s.Close()
			return s.work(ctx, agendas)
		})
		if err != nil {
			break
		}
	}
	if err := running.Wait(); err != nil {
		return err
	}
	var report strings.Builder
	for i, a := range agendas {
		fmt.Fprintf(&report, "\n  %s: %d writes, %d crashes", options.sequences[i].name, a.writes, a.crashed)
		for _, t := range a.missed {
			fmt.Fprintf(&report, "\n    not met again in %d runs: %s", maxTries, t)
		}
	}
	say("The sweep took %s, with no violation.%s", time.Since(began).Round(time.Second), &report)
	return nil
}

// sweeper is a cluster of one pool with two pods, and one for a gang.
type sweeper struct {
	*cluster
	sequences []sequence
	revision  int
}

func startSweeper(ctx context.Context, at place, sequences []sequence, say sayer) (*sweeper, error) {
	// Without an election, a successor need not wait for a lease.
	c, err := startCluster(ctx, at, sandbox.ProductOptions{Flags: []string{"--v=2", "--leader-elect=false", "--batch-idle-duration=100ms"}}, say)
	if err != nil {
		return nil, err
	}
	s := &sweeper{cluster: c, sequences: sequences}
	if err = errors.Join(s.applyPool(ctx, true), s.apply(ctx, "dedicated pool", gangPool)); err == nil {
		err = s.awaitRest(ctx, shortCalm, unrest)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return s, nil
}

func (s *sweeper) applyPool(ctx context.Context, shut bool) error {
	return s.apply(ctx, "sweep.yaml.tmpl", struct {
		Revision int
		Shut     bool
	}{s.revision, shut})
}

// nextRevision opens the pool to the pods that wait, or drifts the node that they have.
func (s *sweeper) nextRevision(ctx context.Context) error {
	s.revision++
	return s.applyPool(ctx, false)
}

// interrupt shuts the pool, so that the node has no replacement, and gives a notice that EC2 never acts on.
func (s *sweeper) interrupt(ctx context.Context) error {
	if err := s.applyPool(ctx, true); err != nil {
		return err
	}
	if err := s.awaitRest(ctx, livePace.glance(), unseenEdits); err != nil {
		return err
	}
	var errs []error
	for _, instance := range s.Instances() {
		errs = append(errs, s.AWS.Interrupt(instance.ID, 2*s.restPatience))
	}
	return errors.Join(errs...)
}

func unseenEdits(s state) []string {
	var f findings
	for i := range s.pools {
		ready := condition.Get(&s.pools[i], karpv1.ConditionReady)
		f.addIf(ready == nil || ready.ObservedGeneration != s.pools[i].Generation, "the product has yet to see pool %s as it is", s.pools[i].Name)
	}
	return f
}

// learn passes over a first round, whose writes include those that are made only once.
func (s *sweeper) learn(ctx context.Context, only *regexp.Regexp) ([]*agenda, error) {
	agendas := make([]*agenda, len(s.sequences))
	for round := range 2 {
		for i, seq := range s.sequences {
			writes, _, err := s.play(ctx, seq, nil)
			if err != nil {
				return nil, fmt.Errorf("%s, without a crash: %w", seq.name, err)
			}
			if len(writes) == 0 {
				return nil, fmt.Errorf("%s: no write was seen", seq.name)
			}
			if round == 0 {
				continue
			}
			a := newAgenda(writes)
			a.waiting = slices.DeleteFunc(a.waiting, func(t trial) bool { return only != nil && !only.MatchString(seq.name+": "+t.String()) })
			s.say("The %s makes %d writes, and gets %d crashes", seq.name, len(writes), len(a.waiting))
			agendas[i] = a
		}
	}
	if !slices.ContainsFunc(agendas, (*agenda).open) {
		return nil, fmt.Errorf("-crashes: %q matches none", only)
	}
	return agendas, nil
}

// work plays the sequences round and round, until no trial waits.
func (s *sweeper) work(ctx context.Context, agendas []*agenda) error {
	for slices.ContainsFunc(agendas, (*agenda).open) {
		for i, seq := range s.sequences {
			// One that is not repeated without end leads to the next, and so is played even without a trial.
			leadsOn := seq.inARow != math.MaxInt && slices.ContainsFunc(agendas, (*agenda).open)
			for run := 0; run == 0 && leadsOn || run < seq.inARow && agendas[i].open(); run++ {
				if err := s.try(ctx, seq, agendas[i]); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// try plays a sequence with its next trial, or without a crash if none waits.
func (s *sweeper) try(ctx context.Context, seq sequence, a *agenda) error {
	t := a.next()
	_, crashed, err := s.play(ctx, seq, t)
	if err != nil {
		return fmt.Errorf("%s in %s, with the crash %v: %w", seq.name, s.Dir, t, err)
	}
	if t != nil {
		a.record(*t, crashed)
	}
	if crashed {
		s.say("At rest again from a crash in the %s: %s", seq.name, t)
	}
	return nil
}

// play runs a sequence to its rest, with the trial's crash unless that is nil.
func (s *sweeper) play(ctx context.Context, seq sequence, t *trial) (writes []write, crashed bool, err error) {
	if seq.setUp != nil {
		if err := seq.setUp(s, ctx); err != nil {
			return nil, false, err
		}
	}
	seen, before := map[string]int{}, len(s.Launches())
	var struck atomic.Bool
	s.wire.set(trap{
		takes: func(r request) bool {
			if !r.write {
				return false
			}
			seen[r.name]++
			writes = append(writes, write{r.name, seen[r.name]})
			return t != nil && t.write == writes[len(writes)-1]
		},
		times: 1,
		serve: func(out http.ResponseWriter, r *http.Request, next http.Handler) {
			if t.after {
				if reply := withhold(r, next); !succeeded(reply) {
					send(out, reply)
					return
				}
			}
			struck.Store(true)
			s.Product().Restart()
			hangUp()
		},
	})
	if err = seq.begin(s, ctx); err == nil {
		err = s.awaitRest(ctx, shortCalm, unrest)
	}
	// From here on the trap no longer appends.
	s.wire.clearTraps()
	if launched := s.Launches()[before:]; err == nil && len(launched) > seq.launches {
		err = fmt.Errorf("%d instances were launched where %d would do: %v", len(launched), seq.launches, launched)
	}
	if err == nil && seq.cleanUp != nil {
		err = seq.cleanUp(s, ctx)
	}
	return writes, struck.Load(), err
}
