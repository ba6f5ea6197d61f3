package scheduler

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

// licence is another program's plugin. It refuses every node, and binds.
type licence struct{}

func (licence) Name() string { return "Licence" }

func (licence) Filter(context.Context, fwk.CycleState, *corev1.Pod, fwk.NodeInfo) *fwk.Status {
	return fwk.NewStatus(fwk.Unschedulable, "no licence")
}

func (licence) Bind(context.Context, fwk.CycleState, *corev1.Pod, string) *fwk.Status { return nil }

// inOwnProcess reports whether this is a process for the test alone. If not, it has run the test in one.
func inOwnProcess(t *testing.T) bool {
	const marker = "TEST_IN_OWN_PROCESS"
	if os.Getenv(marker) != "" {
		return true
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), marker+"=1")
	if output, err := child.CombinedOutput(); err != nil || !strings.Contains(string(output), "--- PASS: "+t.Name()) {
		t.Errorf("%v\n%s", err, output)
	}
	return false
}

func TestAddedPluginRunsInTheSchedulerAndNotInPlans(t *testing.T) {
	// New settles the logging and the feature gates, which a process can do only once.
	if !inOwnProcess(t) {
		return
	}
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	path := filepath.Join(t.TempDir(), "config.yaml")
	profiles := "profiles: [{plugins: {multiPoint: {enabled: [{name: Licence}], disabled: [{name: DefaultBinder}]}}}]"
	if err := os.WriteFile(path, []byte(header+profiles), 0o600); err != nil {
		t.Fatal(err)
	}
	o := NewOptions()
	o.AddPlugin("Licence", func(context.Context, runtime.Object, fwk.Handle) (fwk.Plugin, error) { return licence{}, nil })
	for name, value := range map[string]string{"config": path, "master": server.URL, "secure-port": "0", "emulated-version": "1.37"} {
		if err := o.flag(name).Value.Set(value); err != nil {
			t.Fatal(err)
		}
		o.flag(name).Changed = true
	}
	s, err := New(t.Context(), o, slot.Policy{})
	if err != nil {
		t.Fatal(err)
	}
	if running := s.scheduler.Profiles[SchedulerName].ListPlugins(); position(running.Filter.Enabled, "Licence") < 0 || position(running.Bind.Enabled, "Licence") != 0 {
		t.Errorf("the scheduler runs %+v", running)
	}
	filters, err := s.Filters(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	reasons, err := filters.Screen(t.Context(), &corev1.Pod{Spec: corev1.PodSpec{SchedulerName: SchedulerName}}, []*corev1.Node{{}})
	if err != nil || reasons[0] != "" {
		t.Errorf("got %q, %v", reasons, err)
	}
	for scheduler, want := range map[string]string{SchedulerName: "Licence", corev1.DefaultSchedulerName: ""} {
		if got := filters.View(&corev1.Pod{Spec: corev1.PodSpec{SchedulerName: scheduler}}).Unasked; got != want {
			t.Errorf("for the pods of %s, %q is said to be unasked, want %q", scheduler, got, want)
		}
	}
}
