package app

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"k8s.io/klog/v2"
)

func TestDryRunLogsLaunchesAndMoves(t *testing.T) {
	c := newTestCluster()
	c.node("a", "1500m")
	c.node("b", "1500m")
	c.node("c", "300m")
	c.pod("large", "1700m")
	c.pod("huge", "3")
	view := c.view(t)

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var log strings.Builder
	logger := funcr.New(func(_, line string) {
		log.WriteString(line + "\n")
		// This is the last kind of line in a round.
		if strings.Contains(line, "A node would stay") {
			cancel()
		}
	}, funcr.Options{})
	view.DryRun(klog.NewContext(ctx, logger))
	wantIn(t, log.String(), `"Would launch a node" "nodepool"="general" "instanceType"="m6i.large"`,
		`"No node could be bought" "pod"={"name"="huge"`, `"Would consolidate"`, `"evictions"=1 "saving"="0.0960"`, `"cause"="no_cheaper_replacement"`)
}
