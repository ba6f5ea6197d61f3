package kube

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/util/sets"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/component-base/metrics/legacyregistry"
)

var (
	apiRequests = promauto.With(legacyregistry.Registerer()).NewCounterVec(prometheus.CounterOpts{
		Name: "client_go_request_total", Help: "The provisioner's requests to the API server, by status code and HTTP method.",
	}, []string{"code", "method"})
	apiLatency = promauto.With(legacyregistry.Registerer()).NewHistogramVec(prometheus.HistogramOpts{
		Name: "client_go_request_duration_seconds", Help: "How long the API server takes to answer the provisioner. The kind is the resource's plural.",
		Buckets: prometheus.ExponentialBuckets(0.001, 2, 15),
	}, []string{"verb", "group", "version", "kind", "subresource"})

	apiPaths = apirequest.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}
)

// requestMeter reports requests under Karpenter's names. kube-scheduler's rest_client series count them too.
type requestMeter struct{ next http.RoundTripper }

func (m requestMeter) RoundTrip(request *http.Request) (*http.Response, error) {
	began := time.Now()
	response, err := m.next.RoundTrip(request)
	code := "<error>"
	if err == nil {
		code = strconv.Itoa(response.StatusCode)
	}
	apiRequests.WithLabelValues(code, request.Method).Inc()
	if info, err := apiPaths.NewRequestInfo(request); err == nil && info.IsResourceRequest && info.Verb != "watch" {
		apiLatency.WithLabelValues(strings.ToUpper(info.Verb), info.APIGroup, info.APIVersion, info.Resource, info.Subresource).Observe(time.Since(began).Seconds())
	}
	return response, err
}

// WrappedRoundTripper lets client-go reach the transport, to close its idle connections.
func (m requestMeter) WrappedRoundTripper() http.RoundTripper { return m.next }
