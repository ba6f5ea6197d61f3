package provisioner

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// AnnotationLaunches holds a pool's LaunchHistory as JSON, while a recent launch has timed out.
const AnnotationLaunches = AnnotationPrefix + "launches.v1"

const (
	launchesRemembered = 4
	unhealthyTimeouts  = 2
	firstPause         = 5 * time.Minute
	longestPause       = time.Hour
)

// LaunchResult is how one launch ended.
type LaunchResult struct {
	TimedOut bool
	// Awaited is what kept the node from initialising, if it had registered when the launch timed out.
	Awaited string
}

func (r LaunchResult) registeredInVain() bool { return r.TimedOut && r.Awaited != "" }

// LaunchHistory is how a pool's latest launches ended. A launch succeeds when its node initialises.
type LaunchHistory struct {
	// PoolGeneration and ClassGeneration say which settings the history is about.
	PoolGeneration  int64 `json:"poolGeneration"`
	ClassGeneration int64 `json:"classGeneration"`
	// TimedOut has an entry for each launch, oldest first.
	TimedOut []bool `json:"timedOut"`
	// Awaited has, for each entry of TimedOut, what a node that registered and then timed out was
	// waiting for. It is absent if there was no such node.
	Awaited []string `json:"awaited,omitempty"`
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

// With is After for a launch that succeeded, or that timed out before a node registered.
func (h LaunchHistory) With(timedOut bool, now time.Time) LaunchHistory {
	return h.After(LaunchResult{TimedOut: timedOut}, now)
}

// After returns the history after one more launch. Launches that time out during a pause were made
// before it, and do not lengthen it.
func (h LaunchHistory) After(result LaunchResult, now time.Time) LaunchHistory {
	results := append(h.results(), result)
	results = results[max(0, len(results)-launchesRemembered):]
	h.TimedOut, h.Awaited = nil, nil
	for _, r := range results {
		h.TimedOut, h.Awaited = append(h.TimedOut, r.TimedOut), append(h.Awaited, r.Awaited)
	}
	if !slices.ContainsFunc(results, LaunchResult.registeredInVain) {
		h.Awaited = nil
	}
	switch {
	case !result.TimedOut:
		h.Pauses, h.PausedUntil = 0, time.Time{}
	case h.Unhealthy() && !now.Before(h.PausedUntil):
		pause := min(firstPause<<min(max(h.Pauses, 0), 8), longestPause)
		h.Pauses, h.PausedUntil = h.Pauses+1, now.Add(pause).UTC().Truncate(time.Second)
	}
	return h
}

func (h LaunchHistory) results() []LaunchResult {
	results := make([]LaunchResult, len(h.TimedOut))
	for i, timedOut := range h.TimedOut {
		results[i].TimedOut = timedOut
		if len(h.Awaited) == len(h.TimedOut) {
			results[i].Awaited = h.Awaited[i]
		}
	}
	return results
}

// Uninitialized counts the remembered launches that timed out after their node had registered, and
// says what the latest of those nodes was waiting for.
func (h LaunchHistory) Uninitialized() (count int, awaited string) {
	for _, result := range h.results() {
		if result.registeredInVain() {
			count, awaited = count+1, result.Awaited
		}
	}
	return count, awaited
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
	text := fmt.Sprintf("%d of its last %d launches timed out", h.Timeouts(), len(h.TimedOut))
	switch count, awaited := h.Uninitialized(); count {
	case 0:
		text += " before a node registered"
	case h.Timeouts():
		text += fmt.Sprintf(" with a node that registered but did not initialise (%s)", awaited)
	default:
		text += fmt.Sprintf(", %d before a node registered and %d with a node that did not initialise (%s)", h.Timeouts()-count, count, awaited)
	}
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
