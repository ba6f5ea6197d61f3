package simulator

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/component-base/metrics/legacyregistry"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins"
	"k8s.io/kubernetes/pkg/scheduler/framework/runtime"
	"k8s.io/kubernetes/pkg/scheduler/metrics"
)

// hideSimulation keeps the simulated profiles out of the scheduler's series. The framework counts
// into globals, and the secure port serves the global registry, so the filter goes between the two.
var hideSimulation = sync.OnceFunc(func() {
	metrics.Register()
	for _, vector := range []interface {
		prometheus.Collector
		IsCreated() bool
	}{metrics.FrameworkExtensionPointDuration, metrics.PluginEvaluationTotal} {
		// --disabled-metrics may have kept it from being made.
		if registry := legacyregistry.Registerer(); vector.IsCreated() && registry.Unregister(vector) {
			registry.MustRegister(realProfiles{vector})
		}
	}
})

type realProfiles struct{ prometheus.Collector }

func (r realProfiles) Collect(out chan<- prometheus.Metric) {
	all := make(chan prometheus.Metric)
	go func() {
		defer close(all)
		r.Collector.Collect(all)
	}()
	for metric := range all {
		var sample dto.Metric
		if metric.Write(&sample) != nil || !slices.ContainsFunc(sample.GetLabel(), namesSimulation) {
			out <- metric
		}
	}
}

func namesSimulation(label *dto.LabelPair) bool {
	return label.GetName() == "profile" && strings.HasSuffix(label.GetValue(), profileSuffix)
}

// serialPlugins are the stock plugins, working in the caller's goroutine. The framework's own
// parallelizer would count their work in scheduler_goroutines, which has no profile to filter by.
func serialPlugins() runtime.Registry {
	registry := plugins.NewInTreeRegistry()
	for name, factory := range registry {
		registry[name] = func(ctx context.Context, args apiruntime.Object, handle fwk.Handle) (fwk.Plugin, error) {
			return factory(ctx, args, serialHandle{handle})
		}
	}
	return registry
}

type serialHandle struct{ fwk.Handle }

func (serialHandle) Parallelizer() fwk.Parallelizer { return serial{} }

type serial struct{}

func (serial) Until(ctx context.Context, pieces int, work workqueue.DoWorkPieceFunc, _ string) {
	for piece := 0; piece < pieces && ctx.Err() == nil; piece++ {
		work(piece)
	}
}
