package backoff

import (
	"math"
	"testing"
	"time"
)

func TestDelayDoublesUpToItsLimit(t *testing.T) {
	for failures, want := range map[int]time.Duration{-1: 5, 0: 5, 1: 5, 2: 10, 4: 40, 5: 60, math.MaxInt: 60} {
		if got := After(failures, 5*time.Minute, time.Hour); got != want*time.Minute {
			t.Errorf("after %d failures: got %s, want %s", failures, got, want*time.Minute)
		}
	}
}
