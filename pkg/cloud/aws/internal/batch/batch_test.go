package batch

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// doubler answers each number with its double and records the size of each batch.
type doubler struct {
	Batcher[int, int]
	lock  sync.Mutex
	sizes []int
}

func newDoubler(limit int) *doubler {
	d := &doubler{}
	d.MaxSize = limit
	d.Handle = func(_ context.Context, calls []*Call[int, int]) error {
		d.lock.Lock()
		defer d.lock.Unlock()
		d.sizes = append(d.sizes, len(calls))
		for _, call := range calls {
			call.Out = 2 * call.In
		}
		return nil
	}
	return d
}

func (d *doubler) run(t *testing.T, calls, keys int, gap time.Duration) []int {
	var callers sync.WaitGroup
	for i := range calls {
		callers.Go(func() {
			if got, err := d.Do(t.Context(), strconv.Itoa(i%keys), i); got != 2*i || err != nil {
				t.Errorf("Do(%d) = %d, %v", i, got, err)
			}
		})
		time.Sleep(gap)
	}
	callers.Wait()
	slices.Sort(d.sizes)
	return d.sizes
}

func TestBatchesKeepToTheirKeyAndLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if got, want := newDoubler(10).run(t, 50, 2, 0), []int{5, 5, 10, 10, 10, 10}; !slices.Equal(got, want) {
			t.Errorf("batches %v, want %v", got, want)
		}
	})
}

func TestBatchGrowsWhilePaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDoubler(100)
		d.Pace = func() time.Duration { return time.Minute }
		if got := d.run(t, 20, 1, time.Second); !slices.Equal(got, []int{20}) {
			t.Errorf("batches %v, want one", got)
		}
	})
}

func TestATrickleDoesNotHoldBackAPacedBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDoubler(100)
		d.Pace = func() time.Duration { return 0 }
		if got := d.run(t, 40, 1, 11*time.Millisecond); !slices.Equal(got, []int{10, 10, 10, 10}) {
			t.Errorf("batches %v, want one for each tenth of a second", got)
		}
	})
}

func TestCancelledCallIsNotServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDoubler(10)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, err := d.Do(ctx, "", 1); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("error %v", err)
		}
		time.Sleep(2 * maxWindow)
		if len(d.sizes) > 0 {
			t.Errorf("served %v", d.sizes)
		}
	})
}

func TestPanicBecomesEveryCallersError(t *testing.T) {
	g := Batcher[int, int]{MaxSize: 1, Handle: func(context.Context, []*Call[int, int]) error { panic("broken") }}
	if _, err := g.Do(t.Context(), "", 1); err == nil {
		t.Error("no error")
	}
}
