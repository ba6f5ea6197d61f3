package consolidation

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/live/day"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/replay"
)

var (
	dayLength = flag.Duration("day", 20*time.Minute, "the length of BenchmarkDay's days")
	daySeeds  = flag.Int("seeds", 4, "how many days BenchmarkDay plays")
)

func generatedDay(t tester, seed uint64, length time.Duration) scenario {
	script, err := day.Generate(day.Options{Seed: seed, Length: length})
	if err != nil {
		t.Fatalf("%v", err)
	}
	return fromScript(t, script, "")
}

// dayResult is what a day cost, beside what fresh plans would have.
type dayResult struct {
	// spent and afresh are in dollars. afresh is for a cluster that is planned anew for every step, and has no boot time.
	spent, afresh float64
	// pending is in pod-seconds, after the pods of the start have found their nodes.
	pending float64
}

// playDay plans afresh for at most 100 of the steps, evenly spaced.
func (s scenario) playDay() (result dayResult) {
	var warmUp, hourly float64
	for i, step := range s.steps {
		length := Epoch.Add(step.At()).Sub(s.Now)
		s.run(length)
		result.afresh += hourly * length.Hours()
		if step.At() <= replay.WarmUp {
			warmUp = s.PendingSeconds
		}
		if s.take(step); i%(1+len(s.steps)/100) == 0 {
			hourly = s.freshPlanCost()
		}
	}
	result.spent, result.pending = s.Spent, s.PendingSeconds-warmUp
	return result
}

// BenchmarkDay reports what the constants for a cluster that never rests are tuned on.
func BenchmarkDay(b *testing.B) {
	play := func(name string, build func(tester) scenario) {
		for _, mode := range modes {
			b.Run(mode.name+"/"+name, func(b *testing.B) {
				for b.Loop() {
					s := build(b)
					mode.set(s.Cluster)
					result := s.playDay()
					for unit, value := range map[string]float64{"$": result.spent, "over-afresh": result.spent / result.afresh,
						"evictions": float64(s.Evictions), "pod-s-pending": result.pending, "bought": float64(s.Bought)} {
						b.ReportMetric(value, unit)
					}
				}
			})
		}
	}
	for seed := range uint64(*daySeeds) {
		play(fmt.Sprint("seed-", seed+1), func(t tester) scenario { return generatedDay(t, seed+1, *dayLength) })
	}
	if *replayDir != "" {
		play("file", func(t tester) scenario { return fromFiles(t, *replayDir, *catalogFile) })
	}
}
