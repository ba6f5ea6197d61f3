package gangs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/gang"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

const (
	// surplusTime is how long room is kept for members that are gone, since their controller may be replacing them.
	surplusTime = 10 * time.Second
	// arrivalTime is how long after its latest new member a gang that has too few is taken to be getting no more.
	arrivalTime = 10 * time.Second
)

// advance does all for a gang that needs no planning: it gives back what is to go, tells the scheduler what the members
// may do, and reports where the gang stands.
func (c *Controller) advance(ctx context.Context, s *subject) error {
	now := time.Now()
	switch {
	case s.treatment == undecided:
		s.phase = Waiting
		return nil
	case s.treatment == blocked:
		return errors.Join(c.enter(ctx, s, Waiting, s.blocker), c.release(ctx, s, s.held))
	case s.treatment == asOrdinary || s.booking == nil && s.gang.Runs(s.members):
		s.phase, s.attempt, s.backoff = "", attempt{}, gangBackoff{}
		c.admit(s, slot.GangAdmission{Mode: slot.GangReleased})
		return c.releaseSurplus(ctx, s, s.surplus, now)
	case s.need.Required > s.need.Pods() || s.need.Pods()+s.members.Placed() == 0 && s.booking == nil:
		reason := fmt.Sprintf("it needs %d pods, and has %d", s.gang.Min, s.members.Placed()+s.need.Pods())
		return errors.Join(c.enter(ctx, s, Waiting, reason), c.releaseSurplus(ctx, s, s.held, now), c.countFinished(ctx, s, now))
	case s.unready.Required == 0:
		if !s.attempt.began.IsZero() {
			readyDuration.Observe(now.Sub(s.attempt.began).Seconds())
		}
		s.attempt, s.backoff, s.failedPlan, s.wasReady = attempt{}, gangBackoff{}, nil, true
		return errors.Join(c.enter(ctx, s, Ready, "room is held for all of its pods, on nodes that take them"), c.releaseSurplus(ctx, s, s.surplus, now))
	case now.Before(s.backoff.until):
		return errors.Join(c.enter(ctx, s, BackingOff, s.backoff.reason), c.release(ctx, s, s.held))
	default:
		return c.awaitRoom(ctx, s, now)
	}
}

// awaitRoom is advance for a gang whose room is not all ready.
func (c *Controller) awaitRoom(ctx context.Context, s *subject, now time.Time) error {
	a := &s.attempt
	a.noteLaunches(s.bought, now)
	a.began = s.attemptBegan(now)
	short := s.shortfall.Required > 0
	if short && s.failedPlan != nil && !a.began.IsZero() {
		a.shortSince = cmp.Or(a.shortSince, now)
	} else if !short && len(a.launching) == 0 {
		a.shortSince = time.Time{}
	}
	switch {
	case s.isOverdue(c.config.Timeout, now):
		for _, claim := range failedToStart(s.bought, now) {
			c.config.Launches.LaunchEnded(claim, true)
		}
		return c.giveBack(ctx, s, causeTimeout, fmt.Sprintf("after %s, %d of its pods still had no node that takes pods", c.config.Timeout, s.unready.Required))
	case len(a.refusals) > maxRefusals:
		return c.giveBack(ctx, s, causeNoCapacity, fmt.Sprintf("%d fleets were refused, the last because %s", len(a.refusals), a.refusals[len(a.refusals)-1].Reason))
	case !short:
		return errors.Join(c.enter(ctx, s, Starting, "room is held for all of its pods, on nodes that are starting"),
			c.remove(ctx, s, brokenFleets(s.bought)), c.releaseSurplus(ctx, s, s.surplus, now))
	case s.failedPlan == nil:
		c.admit(s, slot.GangAdmission{Mode: slot.GangWaits})
		s.phase = cmp.Or(s.phase, Waiting)
		return c.remove(ctx, s, brokenFleets(s.bought))
	case len(s.held) == 0 && len(a.refusals) > 0, len(s.held) > 0 && now.Sub(a.shortSince) >= maxShortTime:
		return c.giveBack(ctx, s, causeNoCapacity, s.failedPlan.reason)
	default:
		if len(s.held) == 0 {
			*a = attempt{}
		}
		return errors.Join(c.enter(ctx, s, Unplaceable, s.failedPlan.reason), c.remove(ctx, s, brokenFleets(s.bought)))
	}
}

// attemptBegan is zero for a gang that has held no room since it was last ready or gave its room back. A new leader goes
// by the slots, so that a restart does not put the deadline off.
func (s *subject) attemptBegan(now time.Time) time.Time {
	if !s.attempt.began.IsZero() || len(s.held) == 0 {
		return s.attempt.began
	}
	if s.wasReady || s.stage == gang.Booked {
		return now
	}
	return s.heldSince
}

func (s *subject) isOverdue(timeout time.Duration, now time.Time) bool {
	began := s.attemptBegan(now)
	return !began.IsZero() && now.Sub(began) >= timeout
}

// enter puts the gang in a phase, and says so to the scheduler and to people.
func (c *Controller) enter(ctx context.Context, s *subject, phase Phase, reason string) error {
	admission := slot.GangAdmission{Mode: slot.GangWaits}
	placedByScheduler := c.isPlacedByScheduler(s)
	switch {
	case phase == Ready:
		admission.Mode = slot.GangBinds
		if s.gang.BindTimeout > 0 && !placedByScheduler {
			admission.Quorum, admission.Timeout = s.gang.Min, s.gang.BindTimeout
		}
		if s.phase != Ready {
			// The pods must find their slots published when they are woken.
			c.config.Slots.Sync(ctx)
		}
	case placedByScheduler && (phase == Unplaceable || phase == BackingOff):
		admission.Mode = slot.GangPreempts
	}
	c.admit(s, admission)
	c.announce(ctx, s, phase, reason)
	s.phase = phase
	if s.booking != nil {
		return c.reportRequest(ctx, s, reason)
	}
	return nil
}

// isPlacedByScheduler reports whether kube-scheduler itself tries the gang's members together.
func (c *Controller) isPlacedByScheduler(s *subject) bool {
	return s.id.Kind == cluster.GangOfKubernetes && c.config.PlacesPodGroups
}

func (c *Controller) admit(s *subject, admission slot.GangAdmission) {
	c.config.State.PendingPods.Gangs.Admit(slices.Concat(s.members.Binding, s.members.Pending), admission)
}

// announce writes the events of a phase. The pods that have room have had one from the launcher.
func (c *Controller) announce(ctx context.Context, s *subject, phase Phase, reason string) {
	events := c.config.Kube.Events
	if phase != s.phase && phase != Waiting {
		klog.FromContext(ctx).Info("A gang has entered a phase", "gang", s.id.String(), "phase", phase, "reason", reason)
		if phase == Ready && s.object != nil {
			events.Normal(s.object, "GangReady", "The gang can start: %s", reason)
		}
	}
	if phase == Ready || phase == Starting || phase == Waiting && (time.Since(s.grewAt) < arrivalTime || len(s.members.Pending) == 0) {
		return
	}
	if s.object != nil && phase != BackingOff {
		events.Remind(s.object, corev1.EventTypeWarning, "GangWaiting", "Nothing is bought for the gang: %s", reason)
	}
	for _, pod := range s.members.Pending {
		events.Remind(pod, corev1.EventTypeWarning, "FailedScheduling", "The pod waits for its gang, %s: %s", s.id, reason)
	}
}
