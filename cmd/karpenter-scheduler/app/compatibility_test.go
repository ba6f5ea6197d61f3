package app

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// karpenterFlags are all of Karpenter's flags, with the values that its chart or its defaults give them.
var karpenterFlags = map[string]string{
	"batch-max-duration": "10s", "batch-idle-duration": "1s", "preference-policy": "Respect", "min-values-policy": "Strict",
	"ignore-dra-requests": "true", "disable-cluster-state-observability": "false",
	"cluster-name": "prod", "cluster-endpoint": "https://api.example", "cluster-ca-bundle": "", "interruption-queue": "prod",
	"vm-memory-overhead-percent": "0.075", "reserved-enis": "0", "ami-refresh-interval": "1m", "subnet-refresh-interval": "1m", "security-group-refresh-interval": "1m",
	"isolated-vpc": "false", "eks-control-plane": "false", "disable-dry-run": "false", "enable-zonal-shift": "false",
	"log-level": "info", "log-output-paths": "stdout", "log-error-output-paths": "stderr", "metrics-port": "8080", "health-probe-port": "8081",
	"cpu-requests": "1000", "memory-limit": "-1", "karpenter-service": "karpenter", "kube-client-qps": "200", "kube-client-burst": "300",
	"enable-profiling": "false", "disable-leader-election": "false", "legacy-node-repair": "false", "disable-controller-warmup": "true",
	"leader-election-name": "karpenter-leader-election", "leader-election-namespace": "", "scheduler-config": "", "aws-feature-gates": "NodeClassCEL=false,DRANVIDIAGPU=true,DRAEFA=false",
	"feature-gates": "ReservedCapacity=true,SpotToSpotConsolidation=false,NodeRepair=false,NodeOverlay=false,StaticCapacity=false,CapacityBuffer=false," +
		"TerminateFirstDrift=false,TerminateFirstRepair=false,PodDeletionCostManagement=false",
}

func TestKarpentersFlagsAndVariablesAreAccepted(t *testing.T) {
	var args, environment []string
	for name, value := range karpenterFlags {
		args, environment = append(args, "--"+name+"="+value), append(environment, envName(name)+"="+value)
	}
	for _, s := range []*settings{mustParse(t, strings.Join(args, " ")), mustParse(t, "", environment...)} {
		if names := s.process.ignoredFlagsInUse(); s.aws.ClusterName != "prod" || !slices.Equal(names, []string{"karpenter-service"}) {
			t.Errorf("the cluster is %q, and the flags without effect are %q", s.aws.ClusterName, names)
		}
		for name := range karpenterFlags {
			if !slices.Contains(s.envFlags, s.flag(name)) {
				t.Errorf("--%s cannot be set in the environment", name)
			}
		}
	}
}

func TestUnsupportedSettingsAreRefusedWithTheCause(t *testing.T) {
	for _, c := range []struct{ flag, value, cause string }{
		{"legacy-node-repair", "true", "budgets"},
		{"leader-election-name", "My Lease", "RFC 1123"},
		{"leader-election-namespace", "my.namespace", "dots"},
		{"scheduler-config", "config.yaml", "PodTopologySpread"},
		{"aws-feature-gates", "NodeClassCEL=true", "does not have that feature"},
		{"aws-feature-gates", "Other=false", "gate Other is unknown"},
		{"log-level", "warn", "debug, info or error"},
		{"memory-limit", "1Gi", "invalid syntax"},
	} {
		_, byFlag := parse("--" + c.flag + "=" + c.value)
		_, byEnv := parse("", envName(c.flag)+"="+c.value)
		for _, err := range []error{byFlag, byEnv} {
			if err == nil || !strings.Contains(err.Error(), c.cause) || !strings.Contains(envName(err.Error()), envName(c.flag)) {
				t.Errorf("%s=%s: got %v, want the setting's name and %q", c.flag, c.value, err, c.cause)
			}
		}
	}
	for _, args := range []string{"--disable-leader-election --leader-elect=true", "--enable-profiling --metrics-port=0"} {
		if _, err := parse(args); err == nil {
			t.Errorf("%s is accepted", args)
		}
	}
}

func TestKarpentersSettingsReachTheScheduler(t *testing.T) {
	s := mustParse(t, "", "DISABLE_LEADER_ELECTION=true", "LOG_LEVEL=debug")
	if elect := s.flag("leader-elect"); !elect.Changed || elect.Value.String() != "false" || s.flag("v").Value.String() != debugVerbosity {
		t.Errorf("--leader-elect is %s and -v is %s", elect.Value, s.flag("v").Value)
	}
	if v := mustParse(t, "-v=2", "LOG_LEVEL=debug").flag("v").Value.String(); v != "2" {
		t.Errorf("-v=2 became %s", v)
	}
}

func TestLogOutlastsAnOutputThatFails(t *testing.T) {
	dir := t.TempDir()
	broken, working, failures := filepath.Join(dir, "broken"), filepath.Join(dir, "working"), filepath.Join(dir, "failures")
	log, err := mustParse(t, "--log-output-paths="+broken+","+working+" --log-error-output-paths="+failures).process.logs.open()
	if err != nil {
		t.Fatal(err)
	}
	if err := log.(*logWriter).outputs[0].(*os.File).Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := log.Write([]byte("a line\n")); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{working: "a line\n", failures: broken} {
		if got, err := os.ReadFile(path); err != nil || !strings.Contains(string(got), want) {
			t.Errorf("%s holds %q (%v), want %q", path, got, err, want)
		}
	}
	if _, err := mustParse(t, "--log-output-paths="+dir).process.logs.open(); err == nil || !strings.Contains(err.Error(), "--log-output-paths") {
		t.Errorf("a folder as the log gave %v", err)
	}
}
