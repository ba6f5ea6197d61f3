package reconcile

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
)

func TestALoopOutlivesErrorsAndPanics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(klog.NewContext(t.Context(), logr.Discard()), time.Hour)
		defer cancel()
		start := time.Now()
		var calls []time.Duration
		loop := NewLoop("test", func(context.Context, string) (time.Duration, error) {
			switch calls = append(calls, time.Since(start)); len(calls) {
			case 1, 4:
				return 0, errors.New("failed")
			case 2:
				panic("broken")
			case 3:
				return time.Second, nil
			default:
				return 0, nil
			}
		})
		loop.Add("key")
		loop.Add("key")
		loop.Run(ctx, 2)
		const ms = time.Millisecond
		if want := []time.Duration{0, 100 * ms, 300 * ms, 1300 * ms, 1400 * ms}; !slices.Equal(calls, want) {
			t.Errorf("called at %v, want %v", calls, want)
		}
	})
}

func TestAStandbyKeepsOnlyTheKeysOfWhatExists(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		start := time.Now()
		calls := map[string]time.Duration{}
		loop := NewLoop("test", func(_ context.Context, key string) (time.Duration, error) {
			calls[key] = time.Since(start)
			return 0, nil
		}).PruneWith(func(key string) bool { return key == "now" || key == "later" })
		loop.AddAfter("now", time.Minute)
		loop.Add("now")
		loop.AddAfter("later", time.Minute)
		loop.AddAfter("later", 2*time.Minute)
		for gone := range 10_000 {
			loop.Add(strconv.Itoa(gone))
		}
		time.Sleep(time.Second)
		loop.Run(ctx, 1)
		if len(calls) > minSweep || calls["now"] != time.Second || calls["later"] != time.Minute {
			t.Errorf("%d keys were kept; those that exist were called after %s and %s", len(calls), calls["now"], calls["later"])
		}
	})
}
