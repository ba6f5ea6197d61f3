package app

import (
	"bytes"
	"strings"
	"testing"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/builtin"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

// Users' deployments depend on these names and defaults.
func TestAWSFlagDefaults(t *testing.T) {
	flags := NewCommand().Flags()
	for name, want := range map[string]string{
		"cluster-name": "", "cluster-endpoint": "", "cluster-ca-bundle": "", "interruption-queue": "", "eks-control-plane": "false",
		"vm-memory-overhead-percent": "0.075", "reserved-enis": "0", "count-pod-addresses": "true",
		"ami-refresh-interval": "1m0s", "subnet-refresh-interval": "1m0s", "security-group-refresh-interval": "1m0s",
		"isolated-vpc": "false", "disable-dry-run": "false", "enable-zonal-shift": "false",
	} {
		if flag := flags.Lookup(name); flag == nil || flag.Value.String() != want {
			t.Errorf("--%s is %+v, want %q", name, flag, want)
		}
	}
}

func TestCatalogPrintsWhatPlanReads(t *testing.T) {
	sim, err := awssim.Start(awssim.Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer sim.Close()
	for _, pair := range sim.Env() {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
	var out, notes bytes.Buffer
	cmd := NewCommand()
	cmd.SetArgs([]string{"catalog", "--isolated-vpc"})
	cmd.SetOut(&out)
	cmd.SetErr(&notes)
	if err := cmd.ExecuteContext(t.Context()); err != nil {
		t.Fatal(err)
	}
	catalog, err := offering.ReadCatalog(&out)
	if err != nil {
		t.Fatal(err)
	}
	if len(catalog.InstanceTypes) != len(builtin.Machines()) || !strings.Contains(notes.String(), "are estimates") || sim.Calls()["pricing:GetProducts"] > 0 {
		t.Errorf("%d types, notes %q, calls %v", len(catalog.InstanceTypes), &notes, sim.Calls())
	}
}
