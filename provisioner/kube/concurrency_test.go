package kube_test

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// slowServer answers no request until it is told to.
type slowServer struct {
	received atomic.Int32
	answer   chan struct{}
}

func (s *slowServer) RoundTrip(request *http.Request) (*http.Response, error) {
	s.received.Add(1)
	select {
	case <-s.answer:
	case <-request.Context().Done():
	}
	return nil, errors.New("refused")
}

func TestConcurrencyLimitHoldsBackOnlyItsOwnRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &slowServer{answer: make(chan struct{})}
		clients, err := kube.Connect(&rest.Config{Host: "http://127.0.0.1", Transport: server}, 100, 100)
		if err != nil {
			t.Fatal(err)
		}
		send := func(ctx context.Context) {
			_ = clients.Karpenter.KarpenterV1().NodeClaims().Delete(ctx, "a", metav1.DeleteOptions{})
		}
		want := func(received int32) {
			t.Helper()
			if synctest.Wait(); server.received.Load() != received {
				t.Errorf("the server has had %d requests, want %d", server.received.Load(), received)
			}
		}
		limited := kube.WithConcurrencyLimit(t.Context(), 2)
		for range 5 {
			go send(limited)
		}
		want(2)
		server.answer <- struct{}{}
		want(3)
		go send(t.Context())
		want(4)
	})
}

func TestConcurrencyLimitKeepsItsBacklogOutOfTheRateLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const perSecond, width = 10, 2
		server := &slowServer{answer: make(chan struct{})}
		close(server.answer)
		clients, err := kube.Connect(&rest.Config{Host: "http://127.0.0.1", Transport: server}, perSecond, 1)
		if err != nil {
			t.Fatal(err)
		}
		claims, limited := clients.Karpenter.KarpenterV1().NodeClaims(), kube.WithConcurrencyLimit(t.Context(), width)
		for range 100 {
			go func() { _ = claims.Delete(limited, "a", metav1.DeleteOptions{}) }()
		}
		synctest.Wait()
		began := time.Now()
		_ = claims.Delete(t.Context(), "b", metav1.DeleteOptions{})
		if waited := time.Since(began); waited > (width+1)*time.Second/perSecond {
			t.Errorf("a request without the limit waited %s", waited)
		}
	})
}
