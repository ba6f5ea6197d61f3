package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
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
		Dir: dir, Catalog: dayCatalog(), Behaviour: c.healthy, Product: options.productOptions(dayPace), BeforeAWS: c.wire.toAWS,
		BeforeAPI: func(api http.Handler) http.Handler { return c.wire.toAPI(c.sayingWhyNodesStay(api)) },
	})
	if err != nil {
		return nil, err
	}
	c.Sandbox, c.watcher, c.product = world.Sandbox, world.Watcher, virtualProduct{world.Product, dayLog(dir)}
	return c, c.prepare(ctx)
}

// sayingWhyNodesStay puts the events that explain it into the day's log, since the API server of a day keeps none.
func (c *cluster) sayingWhyNodesStay(api http.Handler) http.Handler {
	return http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/events") {
			body, _ := io.ReadAll(r.Body) // It is in memory.
			r.Body = io.NopCloser(bytes.NewReader(body))
			var event corev1.Event
			if runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), body, &event) == nil && event.InvolvedObject.Kind == karpv1.KindNodeClaim &&
				slices.Contains([]string{"DisruptionBlocked", "Unconsolidatable"}, event.Reason) {
				c.say("NodeClaim %s: %s", event.InvolvedObject.Name, event.Message)
			}
		}
		api.ServeHTTP(out, r)
	})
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
