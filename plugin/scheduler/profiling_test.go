package scheduler

import (
	"testing"

	"k8s.io/kubernetes/pkg/scheduler/apis/config/latest"
)

func TestProfilingIsOffUnlessAskedFor(t *testing.T) {
	for text, want := range map[string]bool{
		"": false, header: false, shipped(t, "secondary.yaml"): false, shipped(t, "replacement.yaml"): false,
		header + "enableProfiling: true": true,
	} {
		if got := load(t, text).EnableProfiling; got != want {
			t.Errorf("%q: profiling is %t", text, got)
		}
	}
	o := NewOptions()
	if err := o.flag("profiling").Value.Set("true"); err != nil {
		t.Fatal(err)
	}
	o.withDefaults(func() {
		if config, err := latest.Default(); err != nil || !config.EnableProfiling {
			t.Errorf("--profiling has no effect (%v)", err)
		}
	})
}
