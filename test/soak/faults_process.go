package main

import (
	"context"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
)

// processKinds are processes that die.
var processKinds = []kind{
	{name: "leader killed, and its lease left to run out", cards: 1, slow: true, inject: (*mix).killLeader},
	{name: "leader killed in a write", cards: 2, inject: (*mix).killLeaderInWrite},
	{name: "API server killed and restarted", cards: 1, slow: true, inject: (*mix).restartAPIServer},
}

func (m *mix) killLeader(ctx context.Context, c card) error {
	if leader := m.product.leader(ctx); leader != nil {
		c.struck()
		leader.Restart()
	}
	return nil
}

// killLeaderInWrite kills it before it hears that a write took effect. Its lease is deleted, so that the standby acts at once.
func (m *mix) killLeaderInWrite(ctx context.Context, c card) error {
	release, free := m.take("leader")
	if !free {
		return nil
	}
	m.wire.set(trap{takes: skipping(c.IntN(10), func(r request) bool { return r.write }), times: 1, serve: func(out http.ResponseWriter, r *http.Request, next http.Handler) {
		defer release()
		leader, reply := m.product.leader(ctx), withhold(r, next)
		leases := m.Kube.CoordinationV1().Leases(metav1.NamespaceSystem)
		lease, err := leases.Get(ctx, sandbox.ProductName, metav1.GetOptions{})
		if leader == nil || !succeeded(reply) {
			send(out, reply)
			return
		}
		c.struck()
		leader.Restart()
		if err == nil {
			// If this fails, the lease runs out.
			_ = leases.Delete(ctx, lease.Name, *metav1.NewRVDeletionPrecondition(lease.ResourceVersion))
		}
		hangUp()
	}})
	return nil
}

// skipping lets the first so many matches pass.
func skipping(skip int, matches func(request) bool) func(request) bool {
	return func(r request) bool {
		if !matches(r) {
			return false
		}
		skip--
		return skip < 0
	}
}

// restartAPIServer, where the server is no process, only keeps the product from reaching it for a while.
func (m *mix) restartAPIServer(ctx context.Context, c card) error {
	ctx, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	if c.struck(); m.ControlPlane == nil {
		m.wire.refuseAPI(c.between(2*time.Second, 20*time.Second))
		return nil
	}
	return m.ControlPlane.RestartAPIServer(ctx)
}
