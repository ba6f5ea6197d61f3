package backoff

import (
	"math"
	"testing"
	"time"
)

func TestDelayDoublesUpToItsLimit(t *testing.T) {
	for failures, minutes := range map[int]int{-1: 5, 0: 5, 1: 5, 2: 10, 4: 40, 5: 60, math.MaxInt: 60} {
		want := time.Duration(minutes) * time.Minute
		if got := After(failures, 5*time.Minute, time.Hour); got != want {
			t.Errorf("after %d failures: got %s, want %s", failures, got, want)
		}
	}
}
