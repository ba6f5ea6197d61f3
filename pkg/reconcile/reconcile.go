// Package reconcile runs keyed control loops that survive errors and panics.
package reconcile

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

const (
	firstRetry = 100 * time.Millisecond
	maxRetry   = 30 * time.Second
)

// Func brings one object to its wanted state. A positive duration asks for another call after
// that long; an error asks for one after a growing delay.
type Func func(ctx context.Context, key string) (time.Duration, error)

// Loop calls a Func for each key added, never twice at once for one key.
type Loop struct {
	name    string
	sync    Func
	queue   workqueue.TypedRateLimitingInterface[string]
	backlog backlog
}

// NewLoop returns a loop that collects keys until Run is called.
func NewLoop(name string, sync Func) *Loop {
	return &Loop{name: name, sync: sync, queue: workqueue.NewTypedRateLimitingQueueWithConfig(
		workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstRetry, maxRetry),
		workqueue.TypedRateLimitingQueueConfig[string]{Name: name})}
}

// PruneWith says how to tell whether a key's object still exists. Until the loop runs, which on a standby
// is never, it then drops the keys of those that do not. Call it before the first Add.
func (l *Loop) PruneWith(exists func(key string) bool) *Loop {
	l.backlog.exists = exists
	return l
}

// Add asks for a call with this key.
func (l *Loop) Add(key string) { l.AddAfter(key, 0) }

// AddAfter asks for a call with this key after the delay.
func (l *Loop) AddAfter(key string, delay time.Duration) {
	if !l.backlog.hold(key, delay) {
		l.queue.AddAfter(key, delay)
	}
}

// Run works through the keys until the context ends.
func (l *Loop) Run(ctx context.Context, workers int) {
	ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithName(l.name))
	for key, due := range l.backlog.end() {
		l.queue.AddAfter(key, time.Until(due))
	}
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for l.next(ctx) {
			}
		})
	}
	<-ctx.Done()
	l.queue.ShutDown()
	running.Wait()
}

func (l *Loop) next(ctx context.Context) bool {
	key, closed := l.queue.Get()
	if closed {
		return false
	}
	defer l.queue.Done(key)
	var again time.Duration
	began := time.Now()
	err := Safely(func() (err error) {
		again, err = l.sync(ctx, key)
		return err
	})
	l.record(began, again, err)
	switch {
	case ctx.Err() != nil:
		return false
	case err != nil:
		klog.FromContext(ctx).Error(err, "Will retry", "key", key)
		l.queue.AddRateLimited(key)
	default:
		l.queue.Forget(key)
		if again > 0 {
			l.queue.AddAfter(key, again)
		}
	}
	return true
}

// Safely turns a panic into an error, because the loops share a process with the scheduler.
func Safely(work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			panics.Inc()
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return work()
}

// Soonest returns the shortest of the delays, for a Func to return. A delay of zero asks for no further call, and is ignored.
func Soonest(delays ...time.Duration) time.Duration {
	var soonest time.Duration
	for _, delay := range delays {
		if delay > 0 && (soonest == 0 || delay < soonest) {
			soonest = delay
		}
	}
	return soonest
}
