package provisioning

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

const (
	// bisectTimeout bounds the search for the groups that the planner fails on, and trialTimeout each step of it.
	bisectTimeout = 40 * time.Second
	trialTimeout  = 3 * time.Second

	reasonFailed    = "planning failed; the scheduler's log has the cause"
	reasonThrottled = "the pending pods of its namespace or its batch take too long to plan, so they are planned a few at a time"
)

// BatchSolver keeps pods that break the planner, or slow it down, from keeping nodes from the rest of
// their batch. It finds them by bisection, and throttles the namespaces of slow ones.
type BatchSolver struct {
	mu        sync.Mutex
	throttles map[string]throttle
}

// bisection sorts the groups of one input into those that can be planned, those that the planner fails
// on, and those that it is too slow with.
type bisection struct {
	solver             *BatchSolver
	input              planner.Input
	good, failed, slow []nodeless.Group
	// trialLimit is how long a trial may take. It is zero until the first.
	trialLimit time.Duration
}

// SolveBatch always returns a plan. It leaves unplaced the groups that the planner fails on or is slow with.
func (s *BatchSolver) SolveBatch(ctx context.Context, input planner.Input) *planner.Plan {
	b := &bisection{solver: s, input: input}
	b.applyThrottles(ctx)
	plan, err := b.solve(ctx, b.good, solveTimeout)
	if err != nil && ctx.Err() != nil {
		// The caller has given up, and no group is to blame for that.
		plan = &planner.Plan{}
		b.slow = append(b.slow, b.good...)
	} else if err != nil {
		klog.FromContext(ctx).Error(err, "Could not plan", "groups", len(b.good))
		bisecting, cancel := context.WithTimeout(ctx, bisectTimeout)
		defer cancel()
		all := b.good
		b.good = nil
		b.bisect(bisecting, all, err)
		plan, err = b.solve(ctx, b.good, solveTimeout)
		// Namespaces that pass alone may be too slow together. The largest gives way.
		for isSlow(err) && len(b.good) > 0 && bisecting.Err() == nil {
			parts := byNamespace(b.good)
			b.good = slices.Concat(parts[:len(parts)-1]...)
			b.bisect(bisecting, parts[len(parts)-1], err)
			plan, err = b.solve(ctx, b.good, solveTimeout)
		}
		if err != nil {
			plan = &planner.Plan{}
			b.giveUp(b.good, err)
		}
	}
	leaveUnplaced(plan, b.failed, reasonFailed)
	leaveUnplaced(plan, b.slow, reasonThrottled)
	return plan
}

func leaveUnplaced(plan *planner.Plan, groups []nodeless.Group, reason string) {
	for i := range groups {
		plan.Unplaced = append(plan.Unplaced, planner.Unplaced{Share: planner.Share{Group: &groups[i], Names: groups[i].Names}, Reason: reason})
	}
}

func (b *bisection) solve(ctx context.Context, groups []nodeless.Group, within time.Duration) (*planner.Plan, error) {
	ctx, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	b.input.Groups = groups
	return solve(ctx, b.input)
}

// try plans for some groups alone. It does not blame them for the time that the cluster itself takes to read.
func (b *bisection) try(ctx context.Context, groups []nodeless.Group) error {
	if b.trialLimit == 0 {
		began := time.Now()
		_, _ = b.solve(ctx, nil, solveTimeout) // The trial will meet the same error.
		b.trialLimit = trialTimeout + 2*time.Since(began)
	}
	_, err := b.solve(ctx, groups, b.trialLimit)
	return err
}

// applyThrottles starts from all groups being good. Of a throttled namespace, it takes only as many
// as the throttle allows, and only if those pass a trial. The limit then doubles.
func (b *bisection) applyThrottles(ctx context.Context) {
	throttles := b.solver.activeThrottles(time.Now())
	if len(throttles) == 0 {
		b.good = b.input.Groups
		return
	}
	for _, groups := range byNamespace(b.input.Groups) {
		namespace := groups[0].Pod.Namespace
		t, throttled := throttles[namespace]
		if !throttled {
			b.good = append(b.good, groups...)
			continue
		}
		slices.SortStableFunc(groups, func(x, y nodeless.Group) int { return t.slowTrials[x.Key] - t.slowTrials[y.Key] })
		count := min(t.maxGroups, len(groups))
		if err := b.try(ctx, groups[:count]); isSlow(err) {
			b.slow = append(b.slow, groups...)
			if ctx.Err() == nil {
				b.solver.setThrottle(namespace, t.tightened(groups[:count]))
			}
			continue
		}
		b.good, b.slow = append(b.good, groups[:count]...), append(b.slow, groups[count:]...)
		t.maxGroups = max(t.maxGroups, 2*count)
		b.solver.setThrottle(namespace, t)
	}
}

// bisect halves groups that the planner has failed on, until it has those that are to blame. It splits
// by namespace first, and for slowness looks no further than the namespace.
func (b *bisection) bisect(ctx context.Context, groups []nodeless.Group, failure error) {
	parts := byNamespace(groups)
	switch {
	case len(groups) == 0:
		return
	case ctx.Err() != nil:
		b.giveUp(groups, failure)
		return
	case len(parts) == 1 && isSlow(failure):
		namespace := groups[0].Pod.Namespace
		klog.FromContext(ctx).Info("Throttling a namespace whose pending pods take too long to plan", "namespace", namespace, "groups", len(groups))
		b.slow = append(b.slow, groups...)
		b.solver.setThrottle(namespace, throttle{}.tightened(groups))
		return
	case len(groups) == 1:
		b.failed = append(b.failed, groups...)
		return
	case len(parts) == 1:
		parts = slices.Collect(slices.Chunk(groups, 1))
	}
	for half := range slices.Chunk(parts, (len(parts)+1)/2) {
		groups := slices.Concat(half...)
		if err := b.try(ctx, groups); err != nil {
			b.bisect(ctx, groups, err)
		} else {
			b.good = append(b.good, groups...)
		}
	}
}

// giveUp sets aside groups among which the one to blame was not found.
func (b *bisection) giveUp(groups []nodeless.Group, failure error) {
	if isSlow(failure) {
		b.slow = append(b.slow, groups...)
	} else {
		b.failed = append(b.failed, groups...)
	}
}

// isSlow reports whether fewer of the same pods might be planned.
func isSlow(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, planner.ErrTooManySelections)
}

// byNamespace puts the namespaces with the fewest groups first, so that they are cleared before a bisection runs out of time.
func byNamespace(groups []nodeless.Group) [][]nodeless.Group {
	parts := map[string][]nodeless.Group{}
	for _, group := range groups {
		parts[group.Pod.Namespace] = append(parts[group.Pod.Namespace], group)
	}
	return slices.SortedFunc(maps.Values(parts), func(a, b []nodeless.Group) int {
		return cmp.Or(len(a)-len(b), cmp.Compare(a[0].Pod.Namespace, b[0].Pod.Namespace))
	})
}
