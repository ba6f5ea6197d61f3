package metrics_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/metrics"
)

func TestAScraperSeesEachNewSeriesAtZeroFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		counter := prometheus.NewCounterVec(prometheus.CounterOpts{Name: "test_total"}, []string{"code"})
		histogram := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: "test_wait", Buckets: []float64{5}}, []string{"code"})
		summary := prometheus.NewSummaryVec(prometheus.SummaryOpts{Name: "test_size"}, []string{"code"})
		for _, collector := range []prometheus.Collector{counter, histogram, summary} {
			legacyregistry.Registerer().MustRegister(collector)
			defer legacyregistry.Registerer().Unregister(collector)
		}
		handler, ctx := metrics.Handler(), t.Context()
		scrape := func(from string, isScraper bool) string {
			time.Sleep(time.Second)
			defer time.Sleep(time.Second)
			page, request := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/metrics", nil)
			if request.RemoteAddr = from; isScraper {
				request.Header.Set("X-Prometheus-Scrape-Timeout-Seconds", "10")
			}
			handler.ServeHTTP(page, request)
			return page.Body.String()
		}
		want := func(who, page, value string) {
			t.Helper()
			for _, series := range []string{`test_total{code="new"}`, `test_wait_bucket{code="new",le="5"}`, `test_wait_bucket{code="new",le="+Inf"}`,
				`test_wait_sum{code="new"}`, `test_size_count{code="new"}`} {
				if !strings.Contains(page, "\n"+series+" "+value+"\n") {
					t.Errorf("for %s, %s is not %s", who, series, value)
				}
			}
		}
		scrape("192.0.2.1:1000", true)
		scrape("192.0.2.2:1000", true)
		counter.WithLabelValues("new").Inc()
		histogram.WithLabelValues("new").Observe(1)
		summary.WithLabelValues("new").Observe(1)

		ctx, timeOut := context.WithCancel(ctx)
		timeOut()
		scrape("192.0.2.1:1000", true)
		ctx = t.Context()

		want("a person", scrape("192.0.2.1:1001", false), "1")
		want("the next scrape", scrape("192.0.2.1:1002", true), "0")
		want("the one after it", scrape("192.0.2.1:1003", true), "1")
		want("a second scraper", scrape("192.0.2.2:1000", true), "0")
		want("a scraper that has moved", scrape("192.0.2.3:1000", true), "1")
	})
}
