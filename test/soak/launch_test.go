package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/virtual"
)

// asLaunch, in the environment, has the test binary play one launch, and names the directory for it.
const asLaunch = "SOAK_AS_LAUNCH"

// The writes are the creation, the launch record, the labels, Launched, Registered, Initialized, the removal of the slots
// and Consolidatable.
func TestALaunchTakesEightWritesToItsNodeClaim(t *testing.T) {
	if dir := os.Getenv(asLaunch); dir != "" {
		virtual.Main(t, func() error { return checkWritesOfLaunch(context.Background(), dir, 8) })
	}
	self, err := os.Executable()
	must(t, err)
	child := exec.CommandContext(t.Context(), self, "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), asLaunch+"="+t.TempDir())
	if log, err := child.CombinedOutput(); err != nil {
		t.Fatalf("%v, after this log:\n%s", err, log)
	}
}

func checkWritesOfLaunch(ctx context.Context, dir string, want int) error {
	c, err := startVirtualCluster(ctx, dir, mixOptions{})
	if err != nil {
		return err
	}
	var writes []string
	c.wire.set(trap{takes: func(r request) bool {
		if r.write && strings.Contains(r.name, " nodeclaims") {
			writes = append(writes, r.name)
		}
		return false
	}})
	// The pods are of two groups, so the node has two slots.
	m := newMix(c, mixOptions{})
	if err := errors.Join(c.apply(ctx, "pool.yaml.tmpl", pools[0]), m.createBarePod(ctx, 0), m.createJob(ctx, time.Hour)); err != nil {
		return err
	}
	time.Sleep(10 * time.Minute)
	c.wire.clearTraps()
	if launches := len(c.Launches()); launches != 1 || len(writes) != want {
		return fmt.Errorf("%d launches took %d writes, want one and %d:\n%s", launches, len(writes), want, strings.Join(writes, "\n"))
	}
	return nil
}
