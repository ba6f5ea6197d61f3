// Package consolidation removes and replaces nodes that cost more than their pods need. Package
// pkg/planner/consolidate decides, and every node goes through the disruption executor.
package consolidation

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/provisioning"
)

const (
	reason  = karpv1.DisruptionReasonUnderutilized
	passKey = "cluster"
	// A pass follows the last after busyPause while there is more to do, and else after idlePause.
	busyPause, idlePause = time.Second, 10 * time.Second
	// A pass costs in proportion to the pods, so on a large cluster that stays idle the pause grows to
	// pausePerPod for each, and to maxPause at most.
	pausePerPod, maxPause = 10 * time.Millisecond, 5 * time.Minute
	// A pass that leaves nothing to do is followed by a pause idleFactor times as long.
	idleFactor = 4
	// departureQuietTime lets a scale-down end before nodes are chosen for it.
	departureQuietTime = 3 * time.Second
	// passTimeout is reached only by a process that is short of CPU, since a pass bounds its own effort.
	passTimeout = 3 * time.Minute
)

// Options say how nodes are helped to become empty by themselves.
type Options struct {
	// SteersScaleDown reports whether the ReplicaSets of this scheduler's pods get deletion costs, with which they empty
	// whole nodes as they scale down. If it is nil, none do.
	SteersScaleDown func(schedulerName string) bool
	// Emptying, if set, is told the nodes that new pods should keep off.
	Emptying *slot.EmptyingNodes
}

// Replacer holds room for the pods of the nodes that are to go.
type Replacer interface {
	PlanWith(reason karpv1.DisruptionReason, claims []*karpv1.NodeClaim, solver provisioning.Solver) *provisioning.Replacement
}

// BurstDetector reports whether so many pods are on their way to nodes that other work had better wait.
type BurstDetector interface {
	InBurst() bool
}

// Controller runs the search, and hands its moves to the disruption executor.
type Controller struct {
	Reader
	replacer Replacer
	bursts   BurstDetector
	options  Options

	loop   *reconcile.Loop
	search *consolidate.Search
	// notBefore is the earliest time for the next pass. It keeps the search from using a whole CPU.
	notBefore time.Time
	// lastDeparture is when a pod last left a node other than by our doing, and deferredSince since when passes have waited for that to stop.
	lastDeparture atomic.Pointer[time.Time]
	deferredSince time.Time
	// burstSince is since when the next pass has waited for a burst of pods.
	burstSince time.Time
	costs      *deletionCostWriter
	savings    savings
	// causes are why each node stays, by name.
	causes map[string]*blockedCause
	// lastProgress is when a pass last started a move, searched anew or found nothing to wait for.
	lastProgress time.Time
	// idleSince is the first of the passes in a row that had nothing to do or to wait for.
	idleSince time.Time
}

// New registers the loop's handlers. It starts nothing.
func New(reader Reader, replacer Replacer, bursts BurstDetector, options Options) (*Controller, error) {
	registerMetrics()
	env := reader.Env
	c := &Controller{Reader: reader, replacer: replacer, bursts: bursts, options: options, search: consolidate.NewSearch(),
		costs: newDeletionCostWriter(env, options.SteersScaleDown), causes: map[string]*blockedCause{}}
	c.loop = reconcile.NewLoop("consolidation", c.passIfDue)
	return c, errors.Join(
		env.Cache.WatchPods(c.podChanged),
		env.Cache.WatchPools(func(old, pool *karpv1.NodePool) {
			if old != nil && pool != nil && old.Generation != pool.Generation {
				c.loop.AddAfter(passKey, busyPause)
			}
		}))
}

func (c *Controller) podChanged(old, pod *corev1.Pod) {
	if old != nil && pod != nil {
		c.costs.podUpdated(old, pod)
	}
	if old == nil || old.Spec.NodeName == "" || !workload.Movable(old) || pod != nil && workload.Movable(pod) {
		return
	}
	if claim := c.Env.Cache.ClaimOfPod(old); claim != nil && !provisioner.Leaving(claim) {
		c.lastDeparture.Store(new(time.Now()))
		c.loop.AddAfter(passKey, departureQuietTime)
	}
}

// Run works until the context ends.
func (c *Controller) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { c.costs.run(ctx) })
	c.loop.Add(passKey)
	c.loop.Run(ctx, 1)
	running.Wait()
}

func (c *Controller) passIfDue(ctx context.Context, _ string) (time.Duration, error) {
	now := time.Now()
	if c.yieldsToBurst(c.bursts.InBurst(), now) {
		return idlePause, nil
	}
	if wait := c.untilDue(now); wait > 0 {
		return wait, nil
	}
	if c.State.ClassesPending() {
		// Without prices, a pass would put the nodes in another order, and so have every deletion cost written again.
		return busyPause, nil
	}
	c.burstSince = time.Time{}
	return c.Pass(ctx)
}

// Pass searches once and starts the moves that it finds. It returns how long until the next is due.
// Run calls it, so no one else may meanwhile.
func (c *Controller) Pass(ctx context.Context) (time.Duration, error) {
	began := time.Now()
	var in consolidate.Input
	var report *consolidate.Report
	err := reconcile.Safely(func() (err error) {
		in, report, err = c.searchOnce(ctx)
		return err
	})
	took := time.Since(began)
	if err != nil {
		// A pass that fails is throttled like any other. It has chosen no node to go next, so none stays tainted or avoided.
		c.notBefore = time.Now().Add(max(idleFactor*took, busyPause))
		c.setEmptying(nil)
		return 0, errors.Join(err, c.setTaints(ctx, nil))
	}
	meter.Evaluation.WithLabelValues("underutilized", "multi").Observe(took.Seconds())

	// The taints come first, so that they are in place before the first pod of a move is evicted.
	taintErr := c.setTaints(ctx, report.ToTaint)
	for _, move := range report.Moves {
		c.start(ctx, in, move)
	}
	c.reportBlocked(ctx, in, report)
	c.reportSpotShares(in, report)
	c.costs.want(report.ScaleDown)
	c.setEmptying(report.Emptying)

	return c.pause(report, podsIn(in), took, time.Now()), taintErr
}

func (c *Controller) setEmptying(nodes []string) {
	if c.options.Emptying != nil {
		c.options.Emptying.Set(nodes)
	}
}

func (c *Controller) searchOnce(ctx context.Context) (consolidate.Input, *consolidate.Report, error) {
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	in, err := c.Input(ctx)
	if err != nil {
		return in, nil, fmt.Errorf("reading the cluster: %w", err)
	}
	report, err := c.search.Pass(ctx, in)
	if errors.Is(err, context.DeadlineExceeded) {
		timeouts.WithLabelValues("multi").Inc()
	}
	return in, report, err
}
