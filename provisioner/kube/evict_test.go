package kube_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

var web = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}}

// busyServer asks for every request to be sent again in 10 seconds.
type busyServer struct{}

func (busyServer) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"10"}}, Body: io.NopCloser(strings.NewReader(""))}, nil
}

func TestEvictionIsNotRetriedByTheClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		clients, err := kube.Connect(&rest.Config{Host: "http://127.0.0.1", Transport: busyServer{}}, 100, 100)
		if err != nil {
			t.Fatal(err)
		}
		began := time.Now()
		err = kube.Evict(t.Context(), clients.Kube, web, "pool", "deleted")
		if seconds, _ := apierrors.SuggestsClientDelay(err); time.Since(began) > 0 || !kube.HadNoEffect(err) || seconds != 10 {
			t.Errorf("after %s, the answer is %v, with a delay of %d seconds", time.Since(began), err, seconds)
		}
	})
}

func TestSlowEvictionsHoldBackNoOtherRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &slowServer{answer: make(chan struct{})}
		clients, err := kube.Connect(&rest.Config{Host: "http://127.0.0.1", Transport: server}, 100, 100)
		if err != nil {
			t.Fatal(err)
		}
		limited := kube.WithConcurrencyLimit(t.Context(), 2)
		for range 5 {
			go func() { _ = kube.Evict(limited, clients.Kube, web, "pool", "deleted") }()
		}
		synctest.Wait()
		go func() { _ = clients.Kube.CoreV1().Nodes().Delete(limited, "a", metav1.DeleteOptions{}) }()
		if synctest.Wait(); server.received.Load() != 6 {
			t.Errorf("the server has had %d requests, want 6", server.received.Load())
		}
	})
}
