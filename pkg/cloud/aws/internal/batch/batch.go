// Package batch merges many concurrent calls into a few requests.
package batch

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
)

// A batch closes when no call has joined it for idleWindow, or after maxWindow. A rate-limited
// batch closes after pacedWindow at the latest: waiting longer only pays when requests are scarce, and
// then the rate limiter makes it wait anyway.
const (
	idleWindow  = 35 * time.Millisecond
	pacedWindow = 100 * time.Millisecond
	maxWindow   = time.Second
)

// Call is one caller's part of a batch. The handler sets Out or Err.
type Call[In, Out any] struct {
	In  In
	Out Out
	Err error

	ctx  context.Context
	done chan struct{}
}

// Batcher merges calls of equal key. Set its exported fields before the first call.
type Batcher[In, Out any] struct {
	// Name labels the metrics.
	Name string
	// MaxSize is the maximum number of calls in a batch.
	MaxSize int
	// Pace, if set, returns how long the next batch must wait. The batch grows meanwhile, so
	// the scarcer requests are, the more each carries.
	Pace func() time.Duration
	// Gathered, if set, keeps a batch open until it returns true. It is given one call, their number and the batch's age.
	Gathered func(in In, calls int, age time.Duration) bool
	// Handle serves a batch. An error is given to every call. Its context ends when those of all callers have ended.
	Handle func(ctx context.Context, calls []*Call[In, Out]) error

	mu      sync.Mutex
	waiting map[string][]*Call[In, Out]
}

// PaceBy returns a Pace function that takes one token from the limiter for each batch.
func PaceBy(limiter *rate.Limiter) func() time.Duration {
	return func() time.Duration { return limiter.Reserve().Delay() }
}

// Do joins a batch and returns its answer. Once the batch has started Do waits for it even if the
// context ends, so nothing happens on a caller's behalf after it has returned.
func (b *Batcher[In, Out]) Do(ctx context.Context, key string, in In) (Out, error) {
	call := &Call[In, Out]{In: in, ctx: ctx, done: make(chan struct{})}
	b.mu.Lock()
	if b.waiting == nil {
		b.waiting = map[string][]*Call[In, Out]{}
	}
	if _, collecting := b.waiting[key]; !collecting {
		go b.collect(key)
	}
	b.waiting[key] = append(b.waiting[key], call)
	b.mu.Unlock()

	select {
	case <-call.done:
	case <-ctx.Done():
		if b.withdraw(key, call) {
			return call.Out, ctx.Err()
		}
		<-call.done
	}
	return call.Out, call.Err
}

func (b *Batcher[In, Out]) withdraw(key string, call *Call[In, Out]) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	i := slices.Index(b.waiting[key], call)
	if i >= 0 {
		b.waiting[key] = slices.Delete(b.waiting[key], i, i+1)
	}
	return i >= 0
}

func (b *Batcher[In, Out]) size(key string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.waiting[key])
}

func (b *Batcher[In, Out]) isGathered(key string, age time.Duration) bool {
	b.mu.Lock()
	calls := slices.Clone(b.waiting[key])
	b.mu.Unlock()
	return b.Gathered == nil || len(calls) == 0 || b.Gathered(calls[0].In, len(calls), age)
}

func (b *Batcher[In, Out]) collect(key string) {
	for more := true; more; {
		opened := time.Now()
		deadline := opened.Add(maxWindow)
		if b.Pace != nil {
			deadline = opened.Add(pacedWindow)
		}
		for before, now := 0, b.size(key); now > before && now < b.MaxSize && time.Now().Before(deadline); before, now = now, b.size(key) {
			time.Sleep(idleWindow)
		}
		for !b.isGathered(key, time.Since(opened)) {
			time.Sleep(idleWindow)
		}
		if b.Pace != nil {
			time.Sleep(b.Pace())
		}
		var batch []*Call[In, Out]
		if batch, more = b.take(key); len(batch) > 0 {
			batchSize.WithLabelValues(b.Name).Observe(float64(len(batch)))
			batchTime.WithLabelValues(b.Name).Observe(time.Since(opened).Seconds())
			go b.serve(batch)
		}
	}
}

func (b *Batcher[In, Out]) take(key string) (batch []*Call[In, Out], more bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	calls := b.waiting[key]
	if len(calls) <= b.MaxSize {
		delete(b.waiting, key)
		return calls, false
	}
	b.waiting[key] = calls[b.MaxSize:]
	return calls[:b.MaxSize:b.MaxSize], true
}

func (b *Batcher[In, Out]) serve(batch []*Call[In, Out]) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(batch[0].ctx))
	defer cancel()
	var gone atomic.Int64
	for _, call := range batch {
		stop := context.AfterFunc(call.ctx, func() {
			if gone.Add(1) == int64(len(batch)) {
				cancel()
			}
		})
		defer stop()
	}
	err := reconcile.Safely(func() error { return b.Handle(ctx, batch) })
	for _, call := range batch {
		if err != nil {
			call.Err = err
		}
		close(call.done)
	}
}
