package app

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"strconv"
	"time"

	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/metrics"
)

const headerTimeout = 10 * time.Second

// serveMetricsAndProbes serves the same ports and paths as Karpenter, in plain HTTP.
// Neither probe depends on the CRDs or on AWS.
func (s *settings) serveMetricsAndProbes(ctx context.Context, ready func() bool) error {
	pages, health := http.NewServeMux(), http.NewServeMux()
	if s.metricsPort == s.healthPort {
		health = pages
	}
	pages.Handle("GET /metrics", metrics.Handler())
	s.process.addProfiling(pages)
	health.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	health.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !ready() {
			http.Error(w, "the scheduler's caches are not full yet", http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	})
	if err := s.serve(ctx, "metrics-port", s.metricsPort, pages); err != nil || health == pages {
		return err
	}
	return s.serve(ctx, "health-probe-port", s.healthPort, health)
}

func (s *settings) serve(ctx context.Context, flag string, port int, handler http.Handler) error {
	if port == 0 {
		return nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(s.scheduler.BindAddress().String(), strconv.Itoa(port)))
	if err != nil {
		return fmt.Errorf("--%s: %w", flag, err)
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: headerTimeout}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			klog.FromContext(ctx).Error(err, "A listener has stopped", "flag", flag)
		}
	}()
	return nil
}

func (p *processSettings) addProfiling(mux *http.ServeMux) {
	if p.profiling {
		mux.HandleFunc("GET /debug/pprof/", pprof.Index)
		mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	}
}
