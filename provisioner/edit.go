package provisioner

import (
	"context"
	"reflect"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/patch"
)

const (
	writeAttempts = 5
	// writesRemembered is longer than a cache lags, and if it is not, the price is a conflict.
	writesRemembered = time.Minute
)

// EditClaim writes what change does to a copy of the claim, if anything, and returns the result.
// Change is given the newest version known, and is called again if there proves to be a newer one.
func (e *Env) EditClaim(ctx context.Context, claim *karpv1.NodeClaim, change func(*karpv1.NodeClaim)) (*karpv1.NodeClaim, error) {
	return e.claimEditor.edit(ctx, e.Karpenter.KarpenterV1().NodeClaims(), patch.Object, claim, change, patch.Locked)
}

// EditClaimStatus is EditClaim for a claim's status.
func (e *Env) EditClaimStatus(ctx context.Context, claim *karpv1.NodeClaim, change func(*karpv1.NodeClaim)) (*karpv1.NodeClaim, error) {
	return e.claimEditor.edit(ctx, e.Karpenter.KarpenterV1().NodeClaims(), patch.Status, claim, change, patch.Locked)
}

// AddToClaim adds labels and annotations to a claim. Keys merge, so no other write conflicts with it.
func (e *Env) AddToClaim(ctx context.Context, claim *karpv1.NodeClaim, labels, annotations map[string]string) (*karpv1.NodeClaim, error) {
	return e.claimEditor.edit(ctx, e.Karpenter.KarpenterV1().NodeClaims(), patch.Object, claim, func(claim *karpv1.NodeClaim) {
		for key, value := range labels {
			metav1.SetMetaDataLabel(&claim.ObjectMeta, key, value)
		}
		for key, value := range annotations {
			metav1.SetMetaDataAnnotation(&claim.ObjectMeta, key, value)
		}
	})
}

// EditPool is EditClaim for a pool.
func (e *Env) EditPool(ctx context.Context, pool *karpv1.NodePool, change func(*karpv1.NodePool)) (*karpv1.NodePool, error) {
	return e.poolEditor.edit(ctx, e.Karpenter.KarpenterV1().NodePools(), patch.Object, pool, change, patch.Locked)
}

// EditPoolStatus is EditClaim for a pool's status.
func (e *Env) EditPoolStatus(ctx context.Context, pool *karpv1.NodePool, change func(*karpv1.NodePool)) (*karpv1.NodePool, error) {
	return e.poolEditor.edit(ctx, e.Karpenter.KarpenterV1().NodePools(), patch.Status, pool, change, patch.Locked)
}

// EditNode is EditClaim for a node.
func (e *Env) EditNode(ctx context.Context, node *corev1.Node, change func(*corev1.Node)) (*corev1.Node, error) {
	return e.nodeEditor.edit(ctx, e.Kube.CoreV1().Nodes(), patch.Object, node, change, patch.Locked)
}

// NewestClaim returns a claim, which may be nil, with the edits that the cache has yet to show.
func (e *Env) NewestClaim(claim *karpv1.NodeClaim) *karpv1.NodeClaim {
	return e.claimEditor.newest(claim)
}

// NewestPool is NewestClaim for a pool.
func (e *Env) NewestPool(pool *karpv1.NodePool) *karpv1.NodePool { return e.poolEditor.newest(pool) }

// NewestNode is NewestClaim for a node.
func (e *Env) NewestNode(node *corev1.Node) *corev1.Node { return e.nodeEditor.newest(node) }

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

// editor has the loops write to an object in turn, each from where the last left it. A write that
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
	done, err := e.takeTurn(ctx, uid)
	if err != nil {
		return object, err
	}
	defer done()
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

func (e *editor[T]) takeTurn(ctx context.Context, uid types.UID) (done func(), err error) {
	for {
		e.mu.Lock()
		over, taken := e.busy[uid]
		if !taken {
			over = make(chan struct{})
			e.busy[uid] = over
		}
		e.mu.Unlock()
		if !taken {
			return func() {
				e.mu.Lock()
				defer e.mu.Unlock()
				delete(e.busy, uid)
				close(over)
			}, nil
		}
		select {
		case <-over:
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
