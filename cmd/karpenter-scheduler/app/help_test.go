package app

import (
	"bytes"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func printedBy(t *testing.T, args ...string) string {
	t.Helper()
	var out bytes.Buffer
	cmd := NewCommand()
	cmd.SetOut(&out)
	cmd.SetArgs(args)
	if err := cmd.ExecuteContext(t.Context()); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestHelpFitsTwoScreens(t *testing.T) {
	help := printedBy(t, "--help")
	wantIn(t, help, "plan", "version", "completion", "--cluster-name", "help flags", "help scheduler-flags")
	lines := strings.Split(help, "\n")
	if len(lines) > 60 {
		t.Errorf("--help has %d lines", len(lines))
	}
	for _, line := range lines {
		if len(line) > helpColumns {
			t.Errorf("a line has %d columns: %s", len(line), line)
		}
	}
	wantEqual(t, printedBy(t, "help"), help)
	if ofPlan := printedBy(t, "plan", "--help"); strings.Contains(ofPlan, "--version") {
		t.Errorf("plan offers Kubernetes' own --version:\n%s", ofPlan)
	}
}

func TestEveryFlagIsInAHelpTopic(t *testing.T) {
	ours, schedulers := printedBy(t, "help", "flags"), printedBy(t, "help", "scheduler-flags")
	wantIn(t, ours, "Provisioning flags", "--slot-wait", "BATCH_MAX_DURATION")
	wantIn(t, schedulers, "--leader-elect ", "NodeRepair=true|false")
	NewCommand().Flags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden && flag.Name != "version" && !strings.Contains(ours+schedulers, " --"+flag.Name+" ") {
			t.Errorf("no topic has --%s", flag.Name)
		}
	})
}

func TestVersionIsAFlagAndACommand(t *testing.T) {
	printed := printedBy(t, "version")
	wantIn(t, printed, "karpenter-scheduler version", "built on Kubernetes")
	wantEqual(t, printedBy(t, "--version"), printed)
}
