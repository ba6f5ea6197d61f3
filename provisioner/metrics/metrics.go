// Package metrics reports what can be read off the caches, or told from their changes. What only a
// loop knows is counted in that loop.
//
// Only the leader reports, so a sum over replicas counts nothing twice.
package metrics

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

const (
	labelPool         = "nodepool"
	labelReason       = "reason"
	labelZone         = "zone"
	labelCapacityType = "capacity_type"
	labelInstanceType = "instance_type"
	labelResource     = "resource_type"
)

var (
	// waitBuckets reach from a second to three hours.
	waitBuckets = []float64{1, 2, 3, 5, 7.5, 10, 15, 20, 30, 45, 60, 90, 120, 180, 300, 600, 1200, 3600, 10800}
	// quantiles are those of Karpenter's summaries, with the error that each may have.
	quantiles = map[float64]float64{0: 0, 0.5: 0.05, 0.9: 0.01, 0.99: 0.001, 1: 0}
)

// Options say which of the series that grow with the cluster are wanted.
type Options struct {
	// PerPod adds a series for each pod.
	PerPod bool
	// AllOfferings adds the series of the instance types that no node has.
	AllOfferings bool
	// TotalsOnly leaves out the series of single nodes, claims, pools' conditions and classes.
	TotalsOnly bool
}

// Reporter is the source of this package's series.
type Reporter struct {
	env      *provisioner.Env
	executor Executor
	options  Options

	// reporting is set while Run runs. The handlers track objects on a standby too, but count nothing there.
	reporting atomic.Bool
	waits     waits
	prices    prices
	kinds     []kind
	blocked   atomic.Pointer[blockedCount]
}

// New registers the handlers. It starts nothing.
func New(env *provisioner.Env, executor Executor, options Options) (*Reporter, error) {
	registerReplica()
	r := &Reporter{env: env, executor: executor, options: options}
	if err := errors.Join(r.watchWaits(), r.watchCosts(), r.watchKinds(), r.watchTerminations()); err != nil {
		return nil, fmt.Errorf("setting up the metrics: %w", err)
	}
	return r, nil
}

// Run reports until the context ends. Call it on the leader, once the caches have synced.
func (r *Reporter) Run(ctx context.Context) {
	state := stateCollector{r}
	if err := legacyregistry.Registerer().Register(state); err != nil {
		klog.FromContext(ctx).Error(err, "The cluster's state is missing from the metrics")
	}
	defer legacyregistry.Registerer().Unregister(state)
	r.reporting.Store(true)
	defer r.reporting.Store(false)
	synced.Store(true)
	defer synced.Store(false)
	for _, pool := range r.env.Cache.Pools() {
		initSeriesOf(pool.Name)
	}
	reconcile.Every(ctx, "metrics", blockedEvery, r.countBlocked)
}

// stateGauges are read at each scrape, so no series outlives its object.
var stateGauges []*prometheus.Desc

func gauge(name, help string, labels ...string) *prometheus.Desc {
	desc := prometheus.NewDesc(name, help, labels, nil)
	stateGauges = append(stateGauges, desc)
	return desc
}

func register[T prometheus.Collector](collector T) T {
	legacyregistry.Registerer().MustRegister(collector)
	return collector
}

func counter(name, help string, labels ...string) *prometheus.CounterVec {
	return register(prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels))
}

func histogram(name, help string, labels ...string) *prometheus.HistogramVec {
	return register(prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: waitBuckets}, labels))
}

func summary(name, help string, labels ...string) *prometheus.SummaryVec {
	return register(prometheus.NewSummaryVec(prometheus.SummaryOpts{Name: name, Help: help, Objectives: quantiles}, labels))
}

// scrape takes the samples of one request. Giving it the same series twice would fail all of /metrics.
type scrape chan<- prometheus.Metric

func (s scrape) set(gauge *prometheus.Desc, value float64, labels ...string) {
	// A label that is not UTF-8 costs its own series and no other.
	if metric, err := prometheus.NewConstMetric(gauge, prometheus.GaugeValue, value, labels...); err == nil {
		s <- metric
	}
}

type stateCollector struct{ *Reporter }

func (c stateCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range stateGauges {
		out <- desc
	}
}

func (c stateCollector) Collect(out chan<- prometheus.Metric) {
	// Reading the pods' requests is much of a scrape's work, so the costs use what the nodes' series have read.
	requests := requestsByNode{}
	nodes, costs := func(s scrape) { c.reportNodes(s, requests) }, func(s scrape) { c.reportCosts(s, requests) }
	for _, report := range []func(scrape){nodes, costs, c.reportDevices, c.reportPods, c.reportOfferings, c.reportKinds, c.reportBlocked, c.reportDrift} {
		if err := reconcile.Safely(func() error { report(out); return nil }); err != nil {
			klog.ErrorS(err, "Some metrics are missing from a scrape")
		}
	}
}

// amounts are in cores, bytes or units, by the value of the label resource_type.
type amounts map[string]float64

func (a amounts) add(list corev1.ResourceList, sign float64) amounts {
	for name, quantity := range list {
		a[snakeCase(string(name))] += sign * amount(quantity)
	}
	return a
}

func amount(quantity resource.Quantity) float64 {
	// Through thousandths, so that 100m is exactly the float 0.1.
	if quantity.AsApproximateFloat64() < 1<<40 {
		return float64(quantity.MilliValue()) / 1000
	}
	return quantity.AsApproximateFloat64()
}

func snakeCase(name string) string { return strings.ReplaceAll(strings.ToLower(name), "-", "_") }

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

func secondsSince(t metav1.Time) float64 { return max(time.Since(t.Time), 0).Seconds() }

// splitUpdate tells an informer's update of one object from the removal of one. After a break in the watch, an
// object that was deleted and created again under its name arrives as an update.
func splitUpdate[T any, P interface {
	*T
	metav1.Object
}](old, current P) (before, after, gone P) {
	if old != nil && (current == nil || current.GetUID() != old.GetUID()) {
		return nil, current, old
	}
	return old, current, nil
}
