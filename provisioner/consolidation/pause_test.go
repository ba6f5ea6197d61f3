package consolidation

import (
	"slices"
	"testing"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
)

func TestOnlyALargeIdleClusterIsSearchedLessOften(t *testing.T) {
	idle, busy := &consolidate.Report{}, &consolidate.Report{Unfinished: true}
	draining := &consolidate.Report{Blocked: map[string]consolidate.Blocked{"a": {Cause: consolidate.Leaving}}}
	reports := []*consolidate.Report{idle, idle, idle, idle, idle, idle, idle, draining, idle, idle, busy, idle}
	for pods, want := range map[int][]float64{
		1000:    {10, 10, 10, 10, 10, 10, 10, 10, 10, 10, 1, 10},
		9000:    {10, 10, 20, 40, 80, 90, 90, 10, 10, 20, 1, 10},
		150_000: {10, 10, 20, 40, 80, 160, 300, 10, 10, 20, 1, 10},
	} {
		var c Controller
		var got []float64
		now := time.Now()
		for _, report := range reports {
			pause := c.pause(report, pods, 0, now)
			got, now = append(got, pause.Seconds()), now.Add(pause)
		}
		if !slices.Equal(got, want) {
			t.Errorf("with %d pods the pauses are %v, want %v", pods, got, want)
		}
	}
}

func TestAnIdleClusterIsSearchedWhenANodesWaitIsOver(t *testing.T) {
	now := time.Now()
	for wait, want := range map[time.Duration]time.Duration{time.Second: idlePause, time.Minute: time.Minute, time.Hour: maxPause} {
		c := Controller{idleSince: now.Add(-time.Hour)}
		report := &consolidate.Report{Blocked: map[string]consolidate.Blocked{
			"full":     {Cause: consolidate.NoRoom},
			"restless": {Cause: consolidate.ConsolidateAfter, Until: now.Add(wait)},
		}}
		if got := c.pause(report, 150_000, 0, now); got != want {
			t.Errorf("with a node that is quiet in %s, the pause is %s, want %s", wait, got, want)
		}
	}
}

func TestABurstPutsAPassOffButNotForEver(t *testing.T) {
	var c Controller
	began := time.Now()
	for _, step := range []struct {
		at              time.Duration
		inBurst, yields bool
	}{
		{0, false, false},
		{time.Minute, true, true},
		{2 * time.Minute, false, false},
		{maxPause, true, true},
		{time.Minute + maxPause, true, false},
	} {
		if got := c.yieldsToBurst(step.inBurst, began.Add(step.at)); got != step.yields {
			t.Errorf("after %s the pass yields: %t", step.at, got)
		}
	}
}
