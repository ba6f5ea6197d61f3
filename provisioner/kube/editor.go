package kube

import (
	"context"
	"reflect"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/patch"
)

const (
	writeAttempts = 5
	// writesRemembered should be longer than a cache lags. If it is not, a write conflicts and is tried again.
	writesRemembered = time.Minute
)

type editable[T any] interface {
	comparable
	metav1.Object
	DeepCopy() T
}

type editClient[T metav1.Object] interface {
	patch.Client[T]
	Get(ctx context.Context, name string, opts metav1.GetOptions) (T, error)
}

type sender[T metav1.Object] func(ctx context.Context, client patch.Client[T], before, after T, options ...patch.Option) (T, error)

// editor serialises the writes to each object, and bases each on the result of the last. A write that
// conflicts costs the API server nearly as much as one that succeeds, and in a burst most would.
type editor[T editable[T]] struct {
	cached  func(name string) (T, error)
	written *cache.Expiring

	mu sync.Mutex
	// busy holds, for each object being edited, a channel that is closed when that is over.
	busy map[types.UID]chan struct{}
}

func newEditor[T editable[T]](cached func(name string) (T, error)) *editor[T] {
	return &editor[T]{cached: cached, written: cache.NewExpiring(), busy: map[types.UID]chan struct{}{}}
}

func (e *editor[T]) edit(ctx context.Context, client editClient[T], send sender[T], object T, change func(T), options ...patch.Option) (T, error) {
	name, uid := object.GetName(), object.GetUID()
	unlock, err := e.lock(ctx, uid)
	if err != nil {
		return object, err
	}
	defer unlock()
	object = e.newest(object)
	for attempt := 1; ; attempt++ {
		changed := object.DeepCopy()
		change(changed)
		// Most calls change nothing, and this is far cheaper than making the empty patch.
		if reflect.DeepEqual(object, changed) {
			return object, nil
		}
		stored, err := send(ctx, client, object, changed, options...)
		if err == nil && stored != object {
			e.written.Set(uid, stored, writesRemembered)
		}
		if !apierrors.IsConflict(err) || attempt == writeAttempts {
			return stored, err
		}
		if object, err = client.Get(ctx, name, metav1.GetOptions{}); err != nil {
			return object, err
		}
		if object.GetUID() != uid {
			return object, apierrors.NewNotFound(schema.GroupResource{}, name)
		}
	}
}

// write makes a request that does not depend on the object's present state, in turn with the edits.
func (e *editor[T]) write(ctx context.Context, uid types.UID, request func() (T, error)) error {
	unlock, err := e.lock(ctx, uid)
	if err != nil {
		return err
	}
	defer unlock()
	stored, err := request()
	if err == nil {
		e.written.Set(uid, stored, writesRemembered)
	}
	return err
}

func (e *editor[T]) lock(ctx context.Context, uid types.UID) (unlock func(), err error) {
	for {
		e.mu.Lock()
		unlocked, taken := e.busy[uid]
		if !taken {
			unlocked = make(chan struct{})
			e.busy[uid] = unlocked
		}
		e.mu.Unlock()
		if !taken {
			return func() {
				e.mu.Lock()
				defer e.mu.Unlock()
				delete(e.busy, uid)
				close(unlocked)
			}, nil
		}
		select {
		case <-unlocked:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (e *editor[T]) newest(object T) T {
	var none T
	if object == none {
		return none
	}
	if cached, err := e.cached(object.GetName()); err == nil && isNewer(cached, object) {
		object = cached
	}
	if written, ok := e.written.Get(object.GetUID()); ok && isNewer(written.(T), object) {
		object = written.(T)
	}
	return object
}

func isNewer(a, b metav1.Object) bool {
	order, err := resourceversion.CompareResourceVersion(a.GetResourceVersion(), b.GetResourceVersion())
	return a.GetUID() == b.GetUID() && err == nil && order > 0
}
