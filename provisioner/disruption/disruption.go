// Package disruption removes nodes by choice: those that are unhealthy, empty, drifted or about to expire. Whatever
// the reason, a node goes only by way of the Gate.
package disruption

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/surge"
)

const (
	searchKey   = "cluster"
	searchEvery = 10 * time.Second
	// changesSettle gathers a burst of changes into one search.
	changesSettle, settlePerClaim = 250 * time.Millisecond, 2 * time.Millisecond
	// confirmEmpty is how long a node stays empty beyond consolidateAfter before it goes.
	confirmEmpty = 15 * time.Second
)

// Options turn on what is off by default.
type Options struct {
	// NodeRepair replaces nodes that stay unhealthy.
	NodeRepair bool
	// Surge has the successors of pods that ask for it running before those pods are evicted.
	Surge bool
	// StaticCapacity replaces the drifted and unhealthy nodes of pools with spec.replicas too.
	StaticCapacity bool
}

// Controller looks for nodes that should go, and brings them to the gate.
type Controller struct {
	env      *provisioner.Env
	room     provisioner.Room
	options  Options
	executor *Executor
	marks    *marker
	loop     *reconcile.Loop
	started  time.Time
}

// New registers the handlers of the package's loops.
func New(env *provisioner.Env, room provisioner.Room, options Options) (*Controller, error) {
	surger, surgeErr := surge.New(env, options.Surge)
	executor, gateErr := NewExecutor(env, room, surger)
	marks, marksErr := newMarker(env)
	c := &Controller{env: env, room: room, options: options, executor: executor, marks: marks}
	c.loop = reconcile.NewLoop("disruption", c.search)
	searchSoon := func() { c.loop.AddAfter(searchKey, env.Cache.Pace(changesSettle, settlePerClaim)) }
	return c, errors.Join(surgeErr, gateErr, marksErr,
		env.Cache.WatchClaims(func(_, _ *karpv1.NodeClaim) { searchSoon() }),
		env.Cache.WatchPools(func(_, _ *karpv1.NodePool) { searchSoon() }),
	)
}

// Executor returns the gate that all disruption shares.
func (c *Controller) Executor() *Executor { return c.executor }

// Surge returns what the gate and the drains surge pods with.
func (c *Controller) Surge() *surge.Controller { return c.executor.surge }

// ConsolidatableAt is when a node's consolidateAfter has run, if it ever does. It is ahead of the
// claim's Consolidatable condition.
func (c *Controller) ConsolidatableAt(claim *karpv1.NodeClaim) (at time.Time, ever bool) {
	return c.marks.consolidatableAt(claim)
}

// Run works until the context ends.
func (c *Controller) Run(ctx context.Context) {
	c.started = time.Now()
	c.loop.Add(searchKey)
	var running sync.WaitGroup
	running.Go(func() { c.executor.Run(ctx) })
	running.Go(func() { c.executor.surge.Run(ctx) })
	running.Go(func() { c.marks.run(ctx) })
	running.Go(func() {
		provisioner.Every(ctx, "brake", searchEvery, func(ctx context.Context) error { return reviewRecords(ctx, c.env) })
	})
	c.loop.Run(ctx, 1)
	running.Wait()
}

// candidate is a node of a pool that could be disrupted.
type candidate struct {
	claim *karpv1.NodeClaim
	node  *corev1.Node
	pool  *karpv1.NodePool
}

// proposal is a candidate that should go, and why.
type proposal struct {
	candidate
	why string
	// since is when the cause arose. Older causes go first.
	since time.Time
}

func (c *Controller) search(ctx context.Context, _ string) (time.Duration, error) {
	var candidates []candidate
	for _, claim := range c.env.Cache.Claims() {
		node, pool := c.env.Cache.NodeOf(claim), c.env.Cache.PoolOf(claim)
		if node != nil && pool != nil && (!isStatic(pool) || c.options.StaticCapacity) && condition.IsTrue(claim, karpv1.ConditionRegistered) {
			candidates = append(candidates, candidate{claim, node, pool})
		}
	}
	if c.options.NodeRepair {
		c.propose(ctx, karpv1.DisruptionReasonUnhealthy, c.unhealthy(candidates), c.stillUnhealthy)
	}
	empty, nextEmpty := c.empty(candidates)
	c.propose(ctx, karpv1.DisruptionReasonEmpty, empty, c.stillQuiet)
	c.propose(ctx, provisioner.ReasonExpired, expiring(candidates, time.Now()), nil)
	c.propose(ctx, karpv1.DisruptionReasonDrifted, drifted(candidates), stillDrifted)
	return provisioner.Soonest(searchEvery, nextEmpty), nil
}

// propose starts a move for each node that the gate lets through. A move has one node, so that a
// node that turns out to be needed keeps no other.
func (c *Controller) propose(ctx context.Context, reason karpv1.DisruptionReason, proposals []proposal, recheck func(*karpv1.NodeClaim) error) {
	meter.Eligible.WithLabelValues(reasonLabel(reason)).Set(float64(len(proposals)))
	kind := map[karpv1.DisruptionReason]string{karpv1.DisruptionReasonEmpty: "empty"}[reason]
	defer prometheus.NewTimer(meter.Evaluation.WithLabelValues(reasonLabel(reason), kind)).ObserveDuration()
	busy := map[string]int{}
	for _, p := range proposals {
		if c.env.Cache.HasMovablePods(p.node.Name) {
			busy[p.claim.Name] = 1
		}
	}
	slices.SortFunc(proposals, func(a, b proposal) int {
		return cmp.Or(busy[a.claim.Name]-busy[b.claim.Name], a.since.Compare(b.since), cmp.Compare(a.claim.Name, b.claim.Name))
	})
	spent, view := sets.New[string](), c.env.Workloads.View()
	for _, p := range proposals {
		// A move that may mend failing successors has more of the budgets than the others.
		if spent.Has(p.pool.Name) && !view.Mends(c.env.Cache.PodsOn(p.node.Name)) || provisioner.Leaving(p.claim) || ctx.Err() != nil {
			continue
		}
		err := c.start(ctx, view, Move{Reason: reason, Why: p.why, Claims: []*karpv1.NodeClaim{p.claim}, Recheck: recheck}, p.candidate)
		var budget *BudgetError
		switch {
		case err == nil || errors.Is(err, ErrBusy):
		case errors.As(err, &budget):
			spent.Insert(p.pool.Name)
			c.env.Events.Remind(p.pool, corev1.EventTypeNormal, "DisruptionBlocked", "%v", err)
		default:
			c.env.Events.RemindClaimAndNode(p.claim, corev1.EventTypeNormal, "DisruptionBlocked", "The node is %s but stays: %v", reason, err)
		}
	}
}

func (c *Controller) start(ctx context.Context, view *workload.View, move Move, of candidate) error {
	if err := c.executor.check(view, move); err != nil {
		return err
	}
	if move.Reason != karpv1.DisruptionReasonEmpty && (c.env.Cache.HasMovablePods(of.node.Name) || c.room.Buffered(of.claim)) || isStatic(of.pool) {
		replacement, err := c.room.PlanWithout(ctx, move.Reason, move.Claims)
		if err != nil && move.Reason == karpv1.DisruptionReasonDrifted {
			if err = c.startWithZone(ctx, move, of, err); err == nil {
				return nil
			}
		}
		if err != nil {
			c.executor.BackOff(move.Claims...)
			return err
		}
		move.Replacement = replacement
	}
	return c.executor.Start(ctx, move)
}

// empty returns the nodes that have been empty for long enough, and how long until the next one has.
func (c *Controller) empty(candidates []candidate) (proposals []proposal, next time.Duration) {
	for _, candidate := range candidates {
		since, allowed := c.quietSince(candidate.claim)
		// Pods that left while no process was watching have left no trace.
		wait := time.Until(latest(since, c.started).Add(confirmEmpty))
		// A later search is in time for a node that has longer to wait.
		if !allowed || wait > searchEvery || isStatic(candidate.pool) || c.env.Cache.HasMovablePods(candidate.node.Name) || c.room.Buffered(candidate.claim) {
			continue
		}
		if slices.ContainsFunc(c.env.Cache.PodsOn(candidate.node.Name), func(pod *corev1.Pod) bool { return !workload.Daemon(pod) && workload.Ending(pod, time.Now()) }) {
			continue
		}
		if wait > 0 {
			next = provisioner.Soonest(next, wait)
			continue
		}
		proposals = append(proposals, proposal{candidate, "it runs no pod that needs it", since})
	}
	return proposals, next
}

// quietSince is when a node may be removed for being empty, if it ever may.
func (c *Controller) quietSince(claim *karpv1.NodeClaim) (since time.Time, allowed bool) {
	if c.executor.abandoned(claim) && provisioner.Initialized(claim) {
		// It was bought for a move that failed, so consolidateAfter has no pods to keep it for.
		return claim.CreationTimestamp.Time, true
	}
	return c.marks.consolidatableAt(claim)
}

func (c *Controller) stillQuiet(claim *karpv1.NodeClaim) error {
	if c.room.Buffered(claim) {
		return errors.New("it holds the spare room of a CapacityBuffer")
	}
	if since, allowed := c.quietSince(claim); !allowed || time.Now().Before(since) {
		return errors.New("consolidateAfter has not passed since a pod last came or went")
	}
	return nil
}

func drifted(candidates []candidate) []proposal {
	var proposals []proposal
	for _, candidate := range candidates {
		if provisioner.Initialized(candidate.claim) && stillDrifted(candidate.claim) == nil {
			drift := condition.Get(candidate.claim, karpv1.ConditionDrifted)
			proposals = append(proposals, proposal{candidate, fmt.Sprintf("%s: %s", drift.Reason, drift.Message), drift.LastTransitionTime.Time})
		}
	}
	return proposals
}

func stillDrifted(claim *karpv1.NodeClaim) error {
	if !condition.IsTrue(claim, karpv1.ConditionDrifted) {
		return errors.New("the node is no longer drifted")
	}
	return nil
}

func isStatic(pool *karpv1.NodePool) bool { return pool != nil && pool.Spec.Replicas != nil }

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
