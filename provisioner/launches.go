package provisioner

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/backoff"
)

// AnnotationLaunches holds a pool's LaunchHistory as JSON, while a recent launch has timed out.
const AnnotationLaunches = AnnotationPrefix + "launches.v1"

const (
	launchesRemembered = 4
	unhealthyTimeouts  = 2
	firstPause         = 5 * time.Minute
	maxPause           = time.Hour
)

// LaunchHistory is how a pool's latest launches ended. A launch succeeds when its node initialises.
// It leaves out the failures that ZoneHealth puts down to one zone.
type LaunchHistory struct {
	// PoolGeneration and ClassGeneration say which settings the history is about.
	PoolGeneration  int64 `json:"poolGeneration"`
	ClassGeneration int64 `json:"classGeneration"`
	// TimedOut has an entry for each launch, oldest first.
	TimedOut []bool `json:"timedOut"`
	// Pauses counts the pauses since a node last initialised.
	Pauses      int       `json:"pauses,omitempty"`
	PausedUntil time.Time `json:"pausedUntil,omitzero"`
}

// LaunchHistoryOf reads a pool's history, which is empty if there is none or it cannot be read.
func LaunchHistoryOf(pool *karpv1.NodePool) LaunchHistory {
	var history LaunchHistory
	if json.Unmarshal([]byte(pool.Annotations[AnnotationLaunches]), &history) != nil {
		return LaunchHistory{}
	}
	return history
}

// With returns the history after one more launch. Launches that time out during a pause were made
// before it, and do not lengthen it.
func (h LaunchHistory) With(timedOut bool, now time.Time) LaunchHistory {
	h.TimedOut = append(slices.Clone(h.TimedOut[max(0, len(h.TimedOut)-launchesRemembered+1):]), timedOut)
	switch {
	case !timedOut:
		h.Pauses, h.PausedUntil = 0, time.Time{}
	case h.Unhealthy() && !now.Before(h.PausedUntil):
		h.Pauses, h.PausedUntil = h.Pauses+1, now.Add(backoff.After(h.Pauses+1, firstPause, maxPause)).UTC().Truncate(time.Second)
	}
	return h
}

// Timeouts counts the remembered launches that timed out.
func (h LaunchHistory) Timeouts() int {
	count := 0
	for _, timedOut := range h.TimedOut {
		if timedOut {
			count++
		}
	}
	return count
}

// Unhealthy reports whether two of the last four launches timed out.
func (h LaunchHistory) Unhealthy() bool { return h.Timeouts() >= unhealthyTimeouts }

// String describes the history to the pool's owner.
func (h LaunchHistory) String() string {
	text := fmt.Sprintf("%d of its last %d launches timed out before a node registered and initialised, or lost their instance", h.Timeouts(), len(h.TimedOut))
	if h.PausedUntil.IsZero() {
		return text
	}
	return fmt.Sprintf("%s, so it launches nothing until %s or until it or its node class is edited", text, h.PausedUntil.Format(time.RFC3339))
}

// LaunchBackoff says why a pool is to launch nothing just now, or returns "" if it may launch.
// The pool is updated when the pause ends.
func LaunchBackoff(pool *karpv1.NodePool, now time.Time) string {
	if history := LaunchHistoryOf(pool); now.Before(history.PausedUntil) {
		return history.String()
	}
	return ""
}
