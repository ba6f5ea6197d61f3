package metrics

import (
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/utils/lru"
)

const (
	// headerScraper is sent by Prometheus and by the agents that scrape as it does.
	headerScraper = "X-Prometheus-Scrape-Timeout-Seconds"
	maxScrapers   = 64
)

// Handler serves /metrics.
//
// A counter or histogram with labels comes into being with its first event, and PromQL's rate and increase count
// nothing for a series' first sample. Nor can every series be created beforehand, since labels such as an error's code
// may have any value. So a scraper is given zero for each series that is newer than its last scrape, and the real
// value from the next scrape on. Anyone else, such as curl, always gets the real value.
func Handler() http.Handler {
	// lastScrapes has, by a scraper's address, when its last scrape began.
	lastScrapes := lru.New(maxScrapers)
	options := promhttp.HandlerOpts{ProcessStartTime: legacyregistry.GetProcessStart()}
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.Header.Get(headerScraper) == "" {
			promhttp.HandlerFor(legacyregistry.DefaultGatherer, options).ServeHTTP(w, request)
			return
		}
		address, _, _ := net.SplitHostPort(request.RemoteAddr) // Those without a port count as one.
		began := time.Now()
		// A scraper that is not known may have seen the series from another address, and would take a zero for a reset.
		since := began
		if last, known := lastScrapes.Get(address); known {
			since = last.(time.Time)
		}
		promhttp.HandlerFor(zeroIfNewer{legacyregistry.DefaultGatherer, since}, options).ServeHTTP(w, request)
		// A scraper that has timed out has not seen the zeros.
		if request.Context().Err() == nil {
			lastScrapes.Add(address, began)
		}
	})
}

// zeroIfNewer gives zero for the series that were created after a time.
type zeroIfNewer struct {
	prometheus.Gatherer
	than time.Time
}

func (z zeroIfNewer) Gather() ([]*dto.MetricFamily, error) {
	families, err := z.Gatherer.Gather()
	for _, family := range families {
		for _, m := range family.GetMetric() {
			z.zero(m)
		}
	}
	return families, err
}

// zero leaves a series alone that does not say when it was created.
func (z zeroIfNewer) zero(m *dto.Metric) {
	switch c, s, h := m.GetCounter(), m.GetSummary(), m.GetHistogram(); {
	case c != nil && c.GetCreatedTimestamp().AsTime().After(z.than):
		m.Counter = &dto.Counter{Value: new(0.0), CreatedTimestamp: c.GetCreatedTimestamp()}
	case s != nil && s.GetCreatedTimestamp().AsTime().After(z.than):
		m.Summary = &dto.Summary{SampleCount: new(uint64(0)), SampleSum: new(0.0), Quantile: s.GetQuantile(), CreatedTimestamp: s.GetCreatedTimestamp()}
	case h != nil && h.GetCreatedTimestamp().AsTime().After(z.than):
		// A native histogram stays one by its schema and threshold.
		m.Histogram = &dto.Histogram{SampleCount: new(uint64(0)), SampleSum: new(0.0), Schema: h.Schema, ZeroThreshold: h.ZeroThreshold, CreatedTimestamp: h.GetCreatedTimestamp()}
		for _, bucket := range h.GetBucket() {
			m.Histogram.Bucket = append(m.Histogram.Bucket, &dto.Bucket{UpperBound: bucket.UpperBound, CumulativeCount: new(uint64(0))})
		}
	}
}
