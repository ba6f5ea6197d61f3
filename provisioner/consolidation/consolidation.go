// Package consolidation removes and replaces nodes that cost more than their pods need. The
// deciding is pkg/planner/consolidate's, and every node goes through the disruption executor.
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
	// passTimeout is for a starved process only: a pass bounds its own effort.
	passTimeout = 3 * time.Minute
)

// Options turn on what is off by default.
type Options struct {
	// DeletionCosts has ReplicaSets that shrink empty whole nodes.
	DeletionCosts bool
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
	// notBefore keeps the search to a part of one processor.
	notBefore time.Time
	// departed is when a pod last left a node other than by our doing, and deferred since when passes have waited for that to stop.
	departed atomic.Pointer[time.Time]
	deferred time.Time
	// yielding is since when the next pass has waited for a burst of pods.
	yielding time.Time
	costs    *costWriter
	savings  savings
	// causes are why each node stays, by name.
	causes map[string]*blockedCause
	// progressed is when a pass last started a move, searched anew or found nothing to wait for.
	progressed time.Time
	// idleSince is the first of the passes in a row that had nothing to do or to wait for.
	idleSince time.Time
}

// New registers the loop's handlers. It starts nothing.
func New(reader Reader, replacer Replacer, bursts BurstDetector, options Options) (*Controller, error) {
	registerMetrics()
	env := reader.Env
	c := &Controller{Reader: reader, replacer: replacer, bursts: bursts, options: options, search: consolidate.NewSearch(),
		costs: newCostWriter(env), causes: map[string]*blockedCause{}}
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
	if old == nil || old.Spec.NodeName == "" || !workload.Movable(old) || pod != nil && workload.Movable(pod) {
		return
	}
	if claim := c.Env.Cache.ClaimOfPod(old); claim != nil && !provisioner.Leaving(claim) {
		c.departed.Store(new(time.Now()))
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

// wait returns how long the next pass is to be put off. Pods that never stop leaving delay it by idlePause at most.
func (c *Controller) wait(now time.Time) time.Duration {
	wait := c.notBefore.Sub(now)
	if departed := c.departed.Load(); departed != nil && now.Sub(*departed) < departureQuietTime {
		if c.deferred.IsZero() {
			c.deferred = now
		}
		wait = max(wait, min(departed.Add(departureQuietTime).Sub(now), c.deferred.Add(idlePause).Sub(now)))
	}
	if wait <= 0 {
		c.deferred = time.Time{}
	}
	return wait
}

// yieldsToBurst puts a pass off, for maxPause at most. The room that it would count on is about
// to be taken, and its search and its moves would slow the pods that take it.
func (c *Controller) yieldsToBurst(inBurst bool, now time.Time) bool {
	if inBurst && c.yielding.IsZero() {
		c.yielding = now
	}
	return inBurst && now.Sub(c.yielding) < maxPause
}

func (c *Controller) passIfDue(ctx context.Context, _ string) (time.Duration, error) {
	now := time.Now()
	if c.yieldsToBurst(c.bursts.InBurst(), now) {
		return idlePause, nil
	}
	if wait := c.wait(now); wait > 0 {
		return wait, nil
	}
	c.yielding = time.Time{}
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
		// A pass that fails is throttled like any other, and no node is to go next by it.
		c.notBefore = time.Now().Add(max(idleFactor*took, busyPause))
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
	if c.options.DeletionCosts {
		c.costs.want(consolidate.DeletionCosts(in, report))
	} else {
		c.costs.want(nil)
	}

	return c.pause(report, podsIn(in), took, time.Now()), taintErr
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

// pause returns how long until the next pass. Steps that keep waiting are looked at less and less often.
func (c *Controller) pause(report *consolidate.Report, pods int, took time.Duration, now time.Time) time.Duration {
	if !report.Busy() || len(report.Moves) > 0 || report.Unfinished || c.progressed.IsZero() {
		c.progressed = now
	}
	if !report.Busy() {
		if c.notBefore = now.Add(idleFactor * took); c.idleSince.IsZero() || drains(report) {
			c.idleSince = now
		}
		return max(idlePause, min(now.Sub(c.idleSince), time.Duration(pods)*pausePerPod, untilFirstUnblocked(report, now)))
	}
	c.notBefore, c.idleSince = now.Add(took), time.Time{}
	return min(max(now.Sub(c.progressed)/60, busyPause), idlePause)
}

// untilFirstUnblocked is how long all nodes keep their causes for staying, and maxPause at most.
func untilFirstUnblocked(report *consolidate.Report, now time.Time) time.Duration {
	pause := maxPause
	for _, blocked := range report.Blocked {
		if !blocked.Until.IsZero() {
			pause = min(pause, blocked.Until.Sub(now))
		}
	}
	return pause
}

// drains reports whether nodes are leaving. The minute after that shows whether their moves have backfired.
func drains(report *consolidate.Report) bool {
	for _, blocked := range report.Blocked {
		if blocked.Cause == consolidate.Leaving {
			return true
		}
	}
	return false
}

func podsIn(in consolidate.Input) (count int) {
	for _, node := range in.Cluster.Nodes {
		count += len(node.Pods)
	}
	return count
}
