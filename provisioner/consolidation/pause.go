package consolidation

import (
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
)

// untilDue returns how long the next pass is to be put off. Pods that never stop leaving delay it by idlePause at most.
func (c *Controller) untilDue(now time.Time) time.Duration {
	wait := c.notBefore.Sub(now)
	if departed := c.lastDeparture.Load(); departed != nil && now.Sub(*departed) < departureQuietTime {
		if c.deferredSince.IsZero() {
			c.deferredSince = now
		}
		wait = max(wait, min(departed.Add(departureQuietTime).Sub(now), c.deferredSince.Add(idlePause).Sub(now)))
	}
	if wait <= 0 {
		c.deferredSince = time.Time{}
	}
	return wait
}

// yieldsToBurst puts a pass off, for maxPause at most. The room that it would count on is about
// to be taken, and its search and its moves would slow the pods that take it.
func (c *Controller) yieldsToBurst(inBurst bool, now time.Time) bool {
	if inBurst && c.burstSince.IsZero() {
		c.burstSince = now
	}
	return inBurst && now.Sub(c.burstSince) < maxPause
}

// pause returns how long until the next pass. Moves that keep waiting for their turn are looked at less and less often.
func (c *Controller) pause(report *consolidate.Report, pods int, took time.Duration, now time.Time) time.Duration {
	if !report.Busy() || len(report.Moves) > 0 || report.Unfinished || c.lastProgress.IsZero() {
		c.lastProgress = now
	}
	if !report.Busy() {
		if c.notBefore = now.Add(idleFactor * took); c.idleSince.IsZero() || anyNodeLeaving(report) {
			c.idleSince = now
		}
		return max(idlePause, min(now.Sub(c.idleSince), time.Duration(pods)*pausePerPod, untilFirstUnblocked(report, now)))
	}
	c.notBefore, c.idleSince = now.Add(took), time.Time{}
	return min(max(now.Sub(c.lastProgress)/60, busyPause), idlePause)
}

// untilFirstUnblocked is how long until the first of the nodes' causes for staying ends by itself, and maxPause at most.
func untilFirstUnblocked(report *consolidate.Report, now time.Time) time.Duration {
	pause := maxPause
	for _, blocked := range report.Blocked {
		if !blocked.Until.IsZero() {
			pause = min(pause, blocked.Until.Sub(now))
		}
	}
	return pause
}

// anyNodeLeaving reports whether nodes are leaving. The minute after that shows whether their moves have backfired.
func anyNodeLeaving(report *consolidate.Report) bool {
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
