package provisioning

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// slowSolve is how long a batch is solved before more urgent groups are planned ahead of it. Until then they
// wait for it, or share its plan, because one plan for all is cheaper than two.
const slowSolve = time.Second

// urgency is the least that the groups of a batch have.
type urgency struct {
	// draining is set if all have pods on nodes that go for certain, as after a spot interruption.
	draining bool
	priority int32
}

func minUrgency(groups state.Groups) urgency {
	least := urgency{draining: true, priority: math.MaxInt32}
	for _, g := range groups {
		least.draining = least.draining && len(g.Draining) > 0
		least.priority = min(least.priority, corehelpers.PodPriority(g.Example()))
	}
	return least
}

// exceededBy returns the groups that may be planned ahead of a batch of this urgency: the draining ones or,
// failing that, those of a higher priority. Of the batch's own groups that is never all.
func (u urgency) exceededBy(groups state.Groups) state.Groups {
	urgent := maps.Clone(groups)
	maps.DeleteFunc(urgent, func(_ nodeless.Key, g *state.Group) bool { return u.draining || len(g.Draining) == 0 })
	if len(urgent) == 0 {
		urgent = maps.Clone(groups)
		maps.DeleteFunc(urgent, func(_ nodeless.Key, g *state.Group) bool { return corehelpers.PodPriority(g.Example()) <= u.priority })
	}
	return urgent
}

// closedBatch is a batch from its close until its plan is committed.
type closedBatch struct {
	request       *state.Request
	inputsVersion int64
	urgency       urgency

	// solved is closed once plan and err are set. slow receives after slowSolve.
	solved chan struct{}
	slow   <-chan time.Time
	cancel context.CancelFunc
	plan   *planner.Plan
	err    error
}

// startSolving solves the batch in the background.
func (p *Provisioner) startSolving(ctx context.Context, b *closedBatch) {
	klog.FromContext(ctx).V(2).Info("Closed a batch", "groups", len(b.request.Groups))
	ctx, b.cancel = context.WithCancel(ctx)
	b.solved, b.slow = make(chan struct{}), time.After(slowSolve)
	go func() {
		defer close(b.solved)
		b.err = reconcile.Safely(func() error {
			defer measureBatch(b.request.Groups)()
			b.plan = p.SolveBatch(ctx, b.request.Input)
			return ctx.Err()
		})
	}()
}

// stop ends the solve, if the batch is not nil and that still runs.
func (b *closedBatch) stop() {
	if b != nil {
		b.cancel()
		<-b.solved
	}
}

// overtaking plans for urgent groups while a slow batch is being solved. That batch holds the planning lock
// for both, and is not interrupted, so no stream of urgent pods can keep it from its end.
type overtaking struct {
	*Provisioner
	slow *closedBatch
	// urgent is the batch that is being solved beside it, if any. If that is slow too, it gives way to a more urgent one.
	urgent *closedBatch

	// planned has the groups that were planned ahead, and filled the existing nodes that they were given room on.
	planned sets.Set[nodeless.Key]
	filled  sets.Set[string]
	bought  bool
}

// awaitPlan returns once the batch is solved. By then it has lost what the plans made ahead of it have taken.
func (p *Provisioner) awaitPlan(ctx context.Context, b *closedBatch) {
	select {
	case <-b.solved:
		return
	case <-b.slow:
	}
	o := &overtaking{Provisioner: p, slow: b, planned: sets.New[nodeless.Key](), filled: sets.New[string]()}
	o.run(ctx)
	if len(o.planned) > 0 && b.err == nil {
		o.trimSlowPlan()
	}
}

func (o *overtaking) run(ctx context.Context) {
	defer func() {
		o.urgent.stop()
		o.queue.admitAhead(nil)
		// This loop has taken the wake-ups that were meant for the next batch.
		o.queue.Wake()
	}()
	o.admitAheadOf(ctx, o.slow)
	for {
		var closes, urgentIsSlow <-chan time.Time
		var urgentSolved <-chan struct{}
		if at, open := o.queue.urgentBatchCloses(); open && !time.Now().Before(at) {
			closes = o.startUrgent(ctx)
		} else if open {
			closes = time.After(time.Until(at))
		}
		if o.urgent != nil {
			urgentIsSlow, urgentSolved = o.urgent.slow, o.urgent.solved
		}
		select {
		case <-o.slow.solved:
			return
		case <-urgentSolved:
			o.commitUrgent(ctx)
			o.admitAheadOf(ctx, o.slow)
		case <-urgentIsSlow:
			o.admitAheadOf(ctx, o.urgent)
		case <-closes:
		case <-o.queue.wake:
		}
	}
}

// admitAheadOf has the queue gather the groups that are more urgent than the batch.
func (o *overtaking) admitAheadOf(ctx context.Context, b *closedBatch) {
	o.queue.admitAhead(&b.urgency)
	o.endPlanningOfOthers()
	o.slots.Sync(ctx)
}

// endPlanningOfOthers lets those groups preempt again that no node can be bought for by a solve that runs.
func (o *overtaking) endPlanningOfOthers() {
	solving := sets.KeySet(o.slow.request.Pods).Difference(o.planned)
	if o.urgent != nil {
		solving = solving.Union(sets.KeySet(o.urgent.request.Pods))
	}
	o.state.PendingPods.EndPlanning(solving.UnsortedList()...)
}

// startUrgent closes the urgent batch. If that has to stay open, it returns when to try again.
func (o *overtaking) startUrgent(ctx context.Context) (retry <-chan time.Time) {
	defer o.endPlanningOfOthers()
	b := o.closeBatch(time.Now())
	if b == nil {
		return time.After(retryDelay)
	}
	o.urgent.stop()
	o.queue.admitAhead(nil)
	if o.UrgentFilters != nil {
		b.request.Filters = o.UrgentFilters
	}
	o.urgent = b
	o.startSolving(ctx, b)
	return nil
}

func (o *overtaking) commitUrgent(ctx context.Context) {
	b := o.urgent
	b.stop()
	o.urgent = nil
	committed, err := o.commitBatch(ctx, b)
	if err != nil {
		if ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Could not provision; will retry")
			reconcile.Sleep(ctx, retryDelay)
		}
		return
	}
	o.launchInBackground(ctx, committed)
	o.planned = o.planned.Union(sets.KeySet(b.request.Pods))
	o.bought = o.bought || len(b.plan.Nodes) > 0
	for _, placement := range b.plan.Existing {
		o.filled.Insert(placement.NodeName)
	}
}

// trimSlowPlan takes out of the slow batch the groups that were planned ahead, the nodes that were sized for
// them, and the room and the limits that they have used. Its pods that lose their place go into the next batch.
func (o *overtaking) trimSlowPlan() {
	request, plan := o.slow.request, o.slow.plan
	wasPlanned := func(share planner.Share) bool { return o.planned.Has(share.Group.Key) }
	plan.Nodes = slices.DeleteFunc(plan.Nodes, func(n planner.Node) bool { return slices.ContainsFunc(n.Pods, wasPlanned) })
	plan.Existing = slices.DeleteFunc(plan.Existing, func(p planner.Placement) bool {
		return o.filled.Has(p.NodeName) || slices.ContainsFunc(p.Pods, wasPlanned)
	})
	plan.Unplaced = slices.DeleteFunc(plan.Unplaced, func(u planner.Unplaced) bool { return wasPlanned(u.Share) })
	// The plan's shares point into the groups as they were.
	request.Groups = slices.DeleteFunc(slices.Clone(request.Groups), func(g nodeless.Group) bool { return o.planned.Has(g.Key) })
	if o.bought {
		locked, now := o.state.Lock(), time.Now()
		defer locked.Unlock()
		plan.Nodes = headroom.Affordable(plan.Nodes, locked.Pools(locked.AllNodes(now), now))
	}
}
