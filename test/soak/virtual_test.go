package main

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/builtin"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/kubelet"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/safety"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/virtual"
)

// dayPace has things take as long as they do on EC2.
var dayPace = pace{
	healthy:      kubelet.Behaviour{BootTime: 30 * time.Second, BootJitter: 5 * time.Second, PodStartTime: 5 * time.Second, PodStopTime: 3 * time.Second},
	maxFault:     150 * time.Second,
	gangTimeouts: safety.GangTimeouts{Start: 3 * time.Minute, Booking: 2 * time.Minute, Slack: 2 * time.Minute},
	restPatience: time.Hour,
	lookEvery:    10 * time.Second,
}

// dayCatalog has only the families that the pools allow. Planning takes time in proportion to the catalogue.
func dayCatalog() *offering.Catalog {
	catalog := *builtin.Catalog()
	catalog.InstanceTypes = slices.DeleteFunc(slices.Clone(catalog.InstanceTypes), func(t offering.InstanceType) bool {
		family, size, _ := strings.Cut(t.Name, ".")
		return !slices.Contains([]string{"c5", "c6a", "m6a", "m6i", "r6i", "g4dn"}, family) || !slices.Contains([]string{"large", "xlarge", "12xlarge"}, size)
	})
	return &catalog
}

// startVirtualCluster must be called in virtual time, by a process whose output goes to the directory's dayLog.
func startVirtualCluster(ctx context.Context, dir string, options mixOptions) (*cluster, error) {
	c := &cluster{pace: dayPace, wire: &wire{}, say: func(format string, args ...any) {
		fmt.Printf("%s %s\n", time.Now().Format(time.TimeOnly), fmt.Sprintf(format, args...))
	}}
	world, err := virtual.Start(ctx, sandbox.Options{
		Dir: dir, Catalog: dayCatalog(), Behaviour: c.healthy, Product: options.productOptions(dayPace), BeforeAPI: c.wire.toAPI, BeforeAWS: c.wire.toAWS,
	})
	if err != nil {
		return nil, err
	}
	c.Sandbox, c.watcher, c.product = world.Sandbox, world.Watcher, virtualProduct{world.Product, dayLog(dir)}
	return c, c.prepare(ctx)
}

// virtualProduct is the one replica of a virtual cluster.
type virtualProduct struct {
	*virtual.Product
	log string
}

func (p virtualProduct) leader(context.Context) restarter {
	if len(p.Processes()) == 0 {
		return nil
	}
	return p
}

func (p virtualProduct) exits() []error { return p.Exits() }
func (p virtualProduct) logs() []string { return []string{p.log} }

func dayLog(dir string) string { return filepath.Join(dir, "day.log") }
