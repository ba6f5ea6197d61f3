package disruption

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/static"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/surge"
)

const (
	searchKey   = "cluster"
	searchEvery = 10 * time.Second
	// debounce gathers a burst of changes into one search.
	debounce, debouncePerClaim = 250 * time.Millisecond, 2 * time.Millisecond
)

// Options turn on what is off by default.
type Options struct {
	// NodeRepair replaces nodes that stay unhealthy.
	NodeRepair bool
	// RebootForRepair first reboots those whose fault a reboot may clear.
	RebootForRepair bool
	// TerminateFirstDrift and TerminateFirstRepair remove a node ahead of its replacement, if that can be had in no other way.
	TerminateFirstDrift, TerminateFirstRepair bool
	// Surge has the successors of pods that ask for it running before those pods are evicted.
	Surge bool
	// StaticCapacity replaces the drifted and unhealthy nodes of pools with spec.replicas too.
	StaticCapacity bool
}

// Controller looks for nodes that should go, and hands them to the executor.
type Controller struct {
	env        *provisioner.Env
	room       provisioner.Room
	options    Options
	executor   *Executor
	conditions *conditionController
	rebooter   *rebooter
	loop       *reconcile.Loop
	// methods are in the order in which they may spend the budgets.
	methods []method
}

// New registers the handlers of the package's loops.
func New(env *provisioner.Env, room provisioner.Room, options Options) (*Controller, error) {
	surger, surgeErr := surge.New(env, options.Surge)
	executor, executorErr := NewExecutor(env, room, surger)
	conditions, conditionsErr := newConditionController(env)
	reboots, rebootsErr := newRebooter(executor, options.NodeRepair && options.RebootForRepair)
	c := &Controller{env: env, room: room, options: options, executor: executor, conditions: conditions, rebooter: reboots}
	c.loop = reconcile.NewLoop("disruption", c.search)
	searchSoon := func() { c.loop.AddAfter(searchKey, env.Cache.ScaledDelay(debounce, debouncePerClaim)) }
	return c, errors.Join(surgeErr, executorErr, conditionsErr, rebootsErr,
		env.Cache.WatchClaims(func(_, _ *karpv1.NodeClaim) { searchSoon() }),
		env.Cache.WatchPools(func(_, _ *karpv1.NodePool) { searchSoon() }),
	)
}

// Executor returns the executor that all disruption shares.
func (c *Controller) Executor() *Executor { return c.executor }

// Surge returns what the executor and the drains surge pods with.
func (c *Controller) Surge() *surge.Controller { return c.executor.surge }

// ConsolidatableAt is when a node's consolidateAfter has run, if it ever does. It is ahead of the
// claim's Consolidatable condition.
func (c *Controller) ConsolidatableAt(claim *karpv1.NodeClaim) (at time.Time, ever bool) {
	return c.conditions.consolidatableAt(claim)
}

// Run works until the context ends.
func (c *Controller) Run(ctx context.Context) {
	if c.options.NodeRepair {
		c.methods = append(c.methods, repair{c.env})
	}
	c.methods = append(c.methods,
		&emptiness{cache: c.env.Cache, trends: &c.env.Trends, room: c.room, executor: c.executor, conditions: c.conditions, watchingSince: time.Now()},
		expiration{},
		drift{},
	)
	c.loop.Add(searchKey)
	var running sync.WaitGroup
	running.Go(func() { c.executor.Run(ctx) })
	running.Go(func() { c.executor.surge.Run(ctx) })
	running.Go(func() { c.conditions.run(ctx) })
	running.Go(func() { c.rebooter.loop.Run(ctx, rebootWorkers) })
	running.Go(func() {
		reconcile.Every(ctx, "brake", searchEvery, func(ctx context.Context) error { return reviewRecords(ctx, c.env) })
	})
	c.loop.Run(ctx, 1)
	running.Wait()
}

func (c *Controller) search(ctx context.Context, _ string) (time.Duration, error) {
	var candidates []candidate
	for _, claim := range c.env.Cache.Claims() {
		node, pool := c.env.Cache.NodeOf(claim), c.env.Cache.PoolOf(claim)
		if node != nil && pool != nil && (!isStatic(pool) || c.options.StaticCapacity) && condition.IsTrue(claim, karpv1.ConditionRegistered) {
			candidates = append(candidates, candidate{claim, node, pool})
		}
	}
	again := searchEvery
	for _, m := range c.methods {
		proposals, next := m.propose(candidates, time.Now())
		c.startMoves(ctx, m, proposals)
		again = reconcile.Soonest(again, next)
	}
	return again, nil
}

// startMoves starts a move for each node that passes the executor's checks. A move has one node, so that a
// node that turns out to be needed keeps no other, unless a whole zone has to go at once.
func (c *Controller) startMoves(ctx context.Context, m method, proposals []proposal) {
	reason := m.reason()
	meter.Eligible.WithLabelValues(reasonLabel(reason)).Set(float64(len(proposals)))
	kind := map[karpv1.DisruptionReason]string{karpv1.DisruptionReasonEmpty: "empty"}[reason]
	defer prometheus.NewTimer(meter.Evaluation.WithLabelValues(reasonLabel(reason), kind)).ObserveDuration()
	// Nodes without pods go first, since they need no replacement and soon give their budget back. Those with a pod
	// that is slow to end go last, since they hold it longest.
	hasPods, slow := map[string]bool{}, map[string]bool{}
	slowToEnd := func(pod *corev1.Pod) bool { return workload.SlowToEnd(pod, time.Now()) }
	for _, p := range proposals {
		hasPods[p.claim.Name] = c.env.Cache.HasMovablePods(p.node.Name)
		slow[p.claim.Name] = slices.ContainsFunc(c.env.Cache.PodsOn(p.node.Name), slowToEnd)
	}
	slices.SortFunc(proposals, func(a, b proposal) int {
		return cmp.Or(compare.Bools(slow[a.claim.Name], slow[b.claim.Name]), compare.Bools(hasPods[a.claim.Name], hasPods[b.claim.Name]),
			a.since.Compare(b.since), cmp.Compare(a.claim.Name, b.claim.Name))
	})
	spent, view := sets.New[string](), c.env.Workloads.View()
	for _, p := range proposals {
		// A move that may fix failing successors has more of the budgets than the others.
		if spent.Has(p.pool.Name) && !view.HasFailingSuccessor(c.env.Cache.PodsOn(p.node.Name)) || provisioner.Leaving(p.claim) || ctx.Err() != nil {
			continue
		}
		err := c.start(ctx, view, Move{Reason: reason, Why: p.why, Claims: []*karpv1.NodeClaim{p.claim}, Recheck: m.recheck}, p.candidate)
		var budget *BudgetError
		switch {
		case err == nil || errors.Is(err, ErrBusy):
		case errors.As(err, &budget), AwaitsReplacement(err) && reason != karpv1.DisruptionReasonUnhealthy:
			spent.Insert(p.pool.Name)
			c.env.Events.Remind(p.pool, corev1.EventTypeNormal, "DisruptionBlocked", "%v", err)
		default:
			c.env.Events.RemindClaimAndNode(p.claim, corev1.EventTypeNormal, "DisruptionBlocked", "The node is %s but stays: %v", reason, err)
		}
	}
}

func (c *Controller) start(ctx context.Context, view *workload.View, move Move, of candidate) error {
	if move.Reason == karpv1.DisruptionReasonUnhealthy && c.repairsByReboot(of) {
		reboot := move
		reboot.Reboot = true
		if possible, err := c.startReboot(ctx, view, reboot); possible {
			return err
		}
	}
	if possible, err := c.startOnInherited(ctx, view, move, of); possible {
		return err
	}
	if err := c.executor.check(view, move); errors.Is(err, static.ErrAtLimit) && c.options.terminatesFirst(move.Reason) {
		return c.startTerminatingFirst(ctx, view, move, err)
	} else if err != nil {
		return err
	}
	if move.Reason != karpv1.DisruptionReasonEmpty && (c.env.Cache.HasMovablePods(of.node.Name) || c.room.HoldsHeadroom(of.claim)) || isStatic(of.pool) {
		replacement, err := c.room.PlanWithout(ctx, move.Reason, move.Claims)
		if err != nil && move.Reason == karpv1.DisruptionReasonDrifted {
			if err = c.startWithZone(ctx, move, of, err); err == nil {
				return nil
			}
		}
		if err != nil && c.options.terminatesFirst(move.Reason) {
			return c.startTerminatingFirst(ctx, view, move, err)
		} else if err != nil {
			c.executor.BackOff(move.Claims...)
			return err
		}
		move.Replacement = replacement
	}
	return c.executor.Start(ctx, move)
}

func isStatic(pool *karpv1.NodePool) bool { return pool != nil && pool.Spec.Replicas != nil }

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
