package kube

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

func TestRequestsAreCountedByResourceAndNotByName(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	clients, err := Connect(&rest.Config{Host: server.URL}, 100, 100)
	if err != nil {
		t.Fatal(err)
	}
	apiRequests.Reset()
	apiLatency.Reset()
	for _, name := range []string{"a", "b"} {
		_, _ = clients.Karpenter.KarpenterV1().NodeClaims().Patch(t.Context(), name, types.MergePatchType, []byte("{}"), metav1.PatchOptions{}, "status")
	}
	if got := testutil.ToFloat64(apiRequests.WithLabelValues("404", http.MethodPatch)); got != 2 {
		t.Errorf("%v requests were counted, want 2", got)
	}
	if !apiLatency.DeleteLabelValues("PATCH", "karpenter.sh", "v1", "nodeclaims", "status") || testutil.CollectAndCount(apiLatency) != 0 {
		t.Error("the requests were not timed in one series of their resource")
	}
}
