package app

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
)

// parse reads a command line, and an environment of NAME=value pairs.
func parse(args string, environment ...string) (*settings, error) {
	s, flags := newSettings(), pflag.NewFlagSet("", pflag.ContinueOnError)
	for _, set := range s.sections.FlagSets {
		flags.AddFlagSet(set)
	}
	if err := flags.Parse(strings.Fields(args)); err != nil {
		return nil, err
	}
	return s, s.complete(func(name string) (string, bool) {
		for _, pair := range append(environment, "CLUSTER_NAME=test") {
			if value, found := strings.CutPrefix(pair, name+"="); found {
				return value, true
			}
		}
		return "", false
	})
}

func mustParse(t *testing.T, args string, environment ...string) *settings {
	t.Helper()
	s, err := parse(args, environment...)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// Users' deployments depend on these names and defaults.
func TestFlagDefaults(t *testing.T) {
	flags := NewCommand().Flags()
	for name, want := range map[string]string{
		"batch-idle-duration": "1s", "batch-max-duration": "10s", "preference-policy": "Respect", "min-values-policy": "Strict",
		"provision-for-schedulers": "[*]", "slot-wait": "2m0s", "preemption-wait": "5m0s", "reservation-timeout": "15s",
		"kube-client-qps": "200", "kube-client-burst": "300", "metrics-port": "8080", "health-probe-port": "8081",
		"leader-elect": "true", "leader-elect-resource-name": "karpenter-scheduler", "secure-port": "10259", "config": "",
	} {
		if flag := flags.Lookup(name); flag == nil || flag.Value.String() != want {
			t.Errorf("--%s is %+v, want %s", name, flag, want)
		}
	}
}

func TestFlagWinsOverEnvironment(t *testing.T) {
	s := mustParse(t, "--batch-max-duration=3s --min-values-policy=BestEffort",
		"BATCH_MAX_DURATION=4s", "BATCH_IDLE_DURATION=5s", "SLOT_WAIT=", "PREFERENCE_POLICY=Ignore", "FEATURE_GATES=NodeRepair=true")
	if o := s.provision; o.BatchMax != 3*time.Second || o.BatchIdle != 5*time.Second || !o.Planner.IgnorePreferences || !o.Planner.RelaxMinValues {
		t.Errorf("the options are %+v", o)
	}
	if s.policy.Wait != 2*time.Minute || !s.gates.enabled[gateNodeRepair] {
		t.Errorf("the policy is %+v, and the gates %v", s.policy, s.gates.enabled)
	}
}

func TestOtherSchedulers(t *testing.T) {
	if others := mustParse(t, "--provision-for-schedulers=a,b").policy.Others; !slices.Equal(others, []string{"a", "b"}) {
		t.Errorf("got %q", others)
	}
	if others := mustParse(t, "", "PROVISION_FOR_SCHEDULERS=").policy.Others; len(others) > 0 {
		t.Errorf("an empty list gave %q", others)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for _, c := range []struct{ args, environment, want string }{
		{args: "--slot-wait=-1s", want: "--slot-wait=-1s: must not be negative"},
		{args: "--kube-client-qps=0", want: "--kube-client-qps=0: must be from 1"},
		{args: "--metrics-port=70000", want: "--metrics-port=70000: must be from 0 to 65535"},
		{args: "--preference-policy=respect", want: "must be Respect or Ignore"},
		{args: "--provision-for-schedulers=a,,b", want: "a name in the list is empty"},
		{args: "--feature-gates=NodeRepair=maybe", want: "gate NodeRepair must be true or false"},
		{args: "--aws-feature-gates=RebootForRepair=maybe", want: "gate RebootForRepair must be true or false"},
		{environment: "BATCH_MAX_DURATION=10", want: `BATCH_MAX_DURATION="10"`},
		{environment: "PREEMPTION_WAIT=-5m", want: "--preemption-wait=-5m0s: must not be negative"},
	} {
		if _, err := parse(c.args, c.environment); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s%s: got %v, want %s", c.args, c.environment, err, c.want)
		}
	}
}

func TestGatesAreSharedWithTheScheduler(t *testing.T) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	passed := flags.String("feature-gates", "", "")
	g := wrapFeatureGates(flags.Lookup("feature-gates"))
	if err := g.Set("ReservedCapacity=false, NodeOverlay=false,SchedulerAsyncAPICalls=true,"); err != nil {
		t.Fatal(err)
	}
	if g.enabled[gateReservedCapacity] || *passed != "SchedulerAsyncAPICalls=true" {
		t.Errorf("kept %v and passed on %q", g.enabled, *passed)
	}
}
