package app

import (
	"fmt"
	"net"
	"net/http"
	"slices"
	"testing"
)

// served starts the plain ports, and returns the requests that succeed on the metrics port.
func served(t *testing.T, flags string) (answered []string) {
	t.Helper()
	ports := make([]int, 2)
	listeners := make([]net.Listener, len(ports))
	for i := range ports {
		var err error
		if listeners[i], err = new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"); err != nil {
			t.Fatal(err)
		}
		ports[i] = listeners[i].Addr().(*net.TCPAddr).Port
	}
	s := mustParse(t, fmt.Sprintf("--bind-address=127.0.0.1 --metrics-port=%d --health-probe-port=%d %s", ports[0], ports[1], flags))
	for _, listener := range listeners {
		_ = listener.Close()
	}
	if err := s.serveMetricsAndProbes(t.Context(), func() bool { return true }); err != nil {
		t.Fatal(err)
	}
	for _, method := range []string{http.MethodGet, http.MethodPut, http.MethodPost, http.MethodDelete} {
		for _, path := range []string{"/", "/metrics", "/metrics/slis", "/healthz", "/configz", "/flagz", "/statusz", "/debug/vars", "/debug/flags/v",
			"/debug/pprof/", "/debug/pprof/heap"} {
			request, err := http.NewRequestWithContext(t.Context(), method, fmt.Sprintf("http://127.0.0.1:%d%s", ports[0], path), nil)
			if err != nil {
				t.Fatal(err)
			}
			response, err := http.DefaultClient.Do(request)
			if err != nil {
				t.Fatal(err)
			}
			_ = response.Body.Close()
			if code := response.StatusCode; code != http.StatusNotFound && code != http.StatusMethodNotAllowed {
				answered = append(answered, method+" "+path)
			}
		}
	}
	return answered
}

func TestMetricsPortServesOnlyMetrics(t *testing.T) {
	for flags, want := range map[string][]string{
		"":                   {"GET /metrics"},
		"--enable-profiling": {"GET /metrics", "GET /debug/pprof/", "GET /debug/pprof/heap"},
	} {
		if got := served(t, flags); !slices.Equal(got, want) {
			t.Errorf("with %q it answers %q, want %q", flags, got, want)
		}
	}
}
