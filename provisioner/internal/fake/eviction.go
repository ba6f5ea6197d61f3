package fake

import (
	"context"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	kubefake "k8s.io/client-go/kubernetes/fake"
	policyclient "k8s.io/client-go/kubernetes/typed/policy/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
)

// DelayEvictions makes each eviction wait before the API server acts on it, as for a webhook that hangs and fails open.
func (w *World) DelayEvictions(delay time.Duration) { w.evictionDelay.Store(int64(delay)) }

// slowClient delays evictions. A reactor cannot, because client-go's fake serves one request at a time.
type slowClient struct {
	*kubefake.Clientset
	world *World
}

func (c slowClient) PolicyV1() policyclient.PolicyV1Interface {
	return slowPolicy{c.Clientset.PolicyV1(), c.world}
}

type slowPolicy struct {
	policyclient.PolicyV1Interface
	world *World
}

func (p slowPolicy) Evictions(namespace string) policyclient.EvictionInterface {
	return slowEvictions{p.PolicyV1Interface.Evictions(namespace), p.world}
}

type slowEvictions struct {
	policyclient.EvictionInterface
	world *World
}

func (e slowEvictions) Evict(ctx context.Context, eviction *policyv1.Eviction) error {
	if delay := time.Duration(e.world.evictionDelay.Load()); delay > 0 && !reconcile.Sleep(ctx, delay) {
		return ctx.Err()
	}
	return e.EvictionInterface.Evict(ctx, eviction)
}
