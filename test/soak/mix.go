package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

const (
	meanPause = 300 * time.Millisecond
	// longCalm gives the next consolidation time to begin.
	longCalm = 20 * time.Second
)

// kind is a sort of fault.
type kind struct {
	name string
	// cards is how many of them a deck holds.
	cards int
	// slow kinds can take minutes to get over.
	slow   bool
	inject func(*mix, context.Context, card) error
}

// deal is a fault's place in a storm. The mix's seed fixes all of them.
type deal struct {
	kind
	// seed is that of its card, and pause the time until the next.
	seed  uint64
	pause time.Duration
}

// card is one fault. Its choices are its own, so the state of the cluster changes no later card.
type card struct {
	*rand.Rand
	// struck counts the fault, however often it is called. Call it only once the product has met the fault.
	struck func()
}

func (c card) between(least, most time.Duration) time.Duration {
	return least + time.Duration(c.Int64N(int64(most-least)))
}

func pick[T any](c card, choices ...T) T { return choices[c.IntN(len(choices))] }

func fullDeck() []kind {
	return slices.Concat(ordinaryDeck(), processKinds, apiKinds, awsKinds, machineKinds)
}

// ordinaryDeck has only what the cluster's owners do.
func ordinaryDeck() []kind { return slices.Concat(userKinds, batchKinds, serviceKinds) }

type mixOptions struct {
	seed           uint64
	faults, round  int
	replaceDefault bool
	deck           []kind
	// full adds the workloads that batchKinds and serviceKinds need.
	full bool
	// pause is the mean time between two cards, and calm how long rest must last.
	pause, calm time.Duration
}

// mix deals faults to a small cluster with two replicas of the product.
type mix struct {
	*cluster
	mixOptions
	random *rand.Rand
	// services are the workloads that the seed has added.
	services []service
	// hand is what is left of the shuffled deck.
	hand []kind
	// lasting are the faults that have yet to be undone.
	lasting sync.WaitGroup

	mu     sync.Mutex
	struck map[string]int
	// taken are the things that a fault is armed on or at work on, which get no second one.
	taken map[string]bool
}

func newMix(c *cluster, options mixOptions) *mix {
	return &mix{cluster: c, mixOptions: options, random: rand.New(rand.NewPCG(options.seed, 0)), struck: map[string]int{}, taken: map[string]bool{}}
}

func (o mixOptions) productOptions(p pace) sandbox.ProductOptions {
	flags := []string{"--v=2", "--surge"}
	if o.full {
		flags = append(flags, "--feature-gates=TerminateFirstDrift=true",
			"--gang-timeout="+p.gangTimeouts.Start.String(), "--booking-timeout="+p.gangTimeouts.Booking.String())
	}
	return sandbox.ProductOptions{ReplaceDefault: o.replaceDefault, Flags: flags}
}

func startMix(ctx context.Context, at place, options mixOptions, say sayer) (*mix, error) {
	product := options.productOptions(livePace)
	c, err := startCluster(ctx, at, product, say)
	if err != nil {
		return nil, err
	}
	m := newMix(c, options)
	ctx, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	if err = m.populate(ctx); err == nil {
		_, err = m.AddReplica(ctx, product)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return m, nil
}

func (m *mix) populate(ctx context.Context) error {
	for _, p := range pools {
		if err := m.apply(ctx, "pool.yaml.tmpl", p); err != nil {
			return err
		}
	}
	if err := m.apply(ctx, "workloads.yaml.tmpl", nil); err != nil {
		return err
	}
	if err := m.startWork(ctx); err != nil {
		return err
	}
	if !m.full {
		return nil
	}
	return errors.Join(m.startBatch(ctx), m.startServices(ctx))
}

// run prints the faults by kind, whether or not it fails.
func (m *mix) run(ctx context.Context) error {
	began := time.Now()
	defer func() {
		byPool := map[string]int{}
		for _, instance := range m.Launches() {
			byPool[instance.Pool]++
		}
		m.say("Seed %d: %d faults struck in %s, and %d instances were launched, by pool %v. %d fleets were all or nothing.\n%s", m.seed, m.total(),
			time.Since(began).Round(time.Second), len(m.Launches()), byPool, count(m.AWS.Fleets(), func(f awssim.Fleet) bool { return f.Minimum > 0 }), m.table())
	}()
	for m.total() < m.faults {
		until := min(m.total()+m.round, m.faults)
		if err := m.storm(ctx, func(yield func(deal) bool) {
			for m.total() < until {
				if !yield(m.draw()) {
					return
				}
			}
		}); err != nil {
			return err
		}
		m.say("%d faults have struck; waiting for rest", m.total())
		if err := m.settle(ctx, unrest); err != nil {
			return err
		}
	}
	return nil
}

// settle waits for rest after a storm.
func (m *mix) settle(ctx context.Context, amiss func(state) []string) error {
	began := time.Now()
	if err := m.endPauses(ctx); err != nil {
		return err
	}
	if err := m.awaitRest(ctx, m.calm, amiss); err != nil {
		return err
	}
	m.say("At rest after %s, on %d nodes, with no violation", (time.Since(began) - m.calm).Round(time.Second), len(m.Instances()))
	return nil
}

// storm deals faults, and then undoes those that last.
func (m *mix) storm(ctx context.Context, deals iter.Seq[deal]) error {
	storming, end := context.WithCancel(ctx)
	defer func() {
		end()
		m.lasting.Wait()
		m.wire.clearTraps()
		m.AWS.ClearFaults()
		m.mu.Lock()
		defer m.mu.Unlock()
		clear(m.taken)
	}()
	for d := range deals {
		if err := d.inject(m, storming, m.cardFor(d)); err != nil {
			return fmt.Errorf("injecting %q: %w", d.name, err)
		}
		if !reconcile.Sleep(ctx, d.pause) {
			return ctx.Err()
		}
		if err := m.Err(); err != nil {
			return err
		}
		if err := m.breaches(); err != nil {
			return err
		}
	}
	return nil
}

// draw deals from a shuffled deck, so that even a rare kind comes up in every deck's length.
func (m *mix) draw() deal {
	if len(m.hand) == 0 {
		for _, k := range m.deck {
			m.hand = append(m.hand, slices.Repeat([]kind{k}, k.cards)...)
		}
		m.random.Shuffle(len(m.hand), func(i, j int) { m.hand[i], m.hand[j] = m.hand[j], m.hand[i] })
	}
	k := m.hand[0]
	m.hand = m.hand[1:]
	return deal{k, m.random.Uint64(), time.Duration(m.random.ExpFloat64() * float64(m.pause))}
}

func (m *mix) cardFor(d deal) card {
	return card{rand.New(rand.NewPCG(d.seed, 0)), sync.OnceFunc(func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.struck[d.name]++
	})}
}

// take reports false if another fault has the thing. Release may be called more than once.
func (m *mix) take(thing string) (release func(), free bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.taken[thing] {
		return nil, false
	}
	m.taken[thing] = true
	return sync.OnceFunc(func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.taken, thing)
	}), true
}

// meanwhile runs a fault that lasts, unless another has the thing. It must undo itself when the storm ends.
func (m *mix) meanwhile(thing string, fault func()) {
	if release, free := m.take(thing); free {
		m.lasting.Go(func() {
			defer release()
			fault()
		})
	}
}

// endPauses edits the pools that pause because their nodes did not register, as their owner would
// on having mended the cause. A pause may last an hour.
func (m *mix) endPauses(ctx context.Context) error {
	all, err := m.Karpenter.KarpenterV1().NodePools().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for i := range all.Items {
		if pool := &all.Items[i]; provisioner.LaunchHistoryOf(pool).Timeouts() > 0 {
			if _, err := m.patchPool(ctx, pool.Name, `{"spec":{"weight":%d}}`, *pool.Spec.Weight%100+1); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *mix) total() (total int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, n := range m.struck {
		total += n
	}
	return total
}

func (m *mix) table() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	for _, k := range m.deck {
		fmt.Fprintf(table, "%d\t  %s\n", m.struck[k.name], k.name)
	}
	_ = table.Flush() // A builder does not fail.
	return text.String()
}
