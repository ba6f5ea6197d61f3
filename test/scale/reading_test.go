package scale

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/prometheus/procfs"
)

const mebibyte = 1 << 20

// reading is what the product has spent so far, and what it holds. Memory is in MiB and CPU in seconds.
type reading struct {
	cpu, scrapeCPU    float64
	maxResident, heap float64
	goroutines        float64
	inSlots           float64
	// api has the scheduler's requests as well as the provisioner's. writes leaves out leases.
	aws, provisioner, api, writes calls
}

func (l *live) process() procfs.Proc {
	process, err := procfs.NewProc(l.Product().PID())
	must(l.B, err)
	return process
}

func (l *live) cpu() float64 {
	stat, err := l.process().Stat()
	must(l.B, err)
	return stat.CPUTime()
}

// readCollected is read with only the live objects in the heap. The second collection empties the pools of buffers.
func (l *live) readCollected() reading {
	l.fetchProfile("heap?gc=1")
	l.fetchProfile("heap?gc=1")
	return l.read()
}

func (l *live) read() reading {
	status, err := l.process().NewStatus()
	must(l.B, err)
	r := reading{cpu: l.cpu(), maxResident: float64(status.VmHWM) / mebibyte, aws: calls{}}
	product := l.parse(l.Product().Metrics(l.Context()))
	r.scrapeCPU = l.cpu() - r.cpu
	r.heap, r.goroutines = product.by("go_gc_heap_live_bytes")[""]/mebibyte, product.by("go_goroutines")[""]
	r.inSlots = product.by("karpenter_scheduler_pods_bound_total", "placement")["slot"]
	r.provisioner = product.by("client_go_request_duration_seconds", "verb", "kind", "subresource")
	r.api = product.by("rest_client_requests_total", "method", "code")
	for action, count := range l.AWS.Calls() {
		r.aws[action] = float64(count)
	}
	// Leases are renewed by PUT, which the scheduler otherwise sends only to bind volumes.
	r.writes = calls{}
	for request, count := range r.api {
		if !strings.HasPrefix(request, "GET") && !strings.HasPrefix(request, "PUT") {
			r.writes[request] = count
		}
	}
	for request, count := range r.provisioner {
		if strings.HasPrefix(request, "UPDATE") && request != "UPDATE leases" {
			r.writes[request] = count
		}
	}
	if r.heap == 0 || r.goroutines == 0 || len(r.provisioner) == 0 || len(r.api) == 0 || len(r.writes) == 0 {
		l.Fatalf("a series is missing from the metrics: %+v", r)
	}
	return r
}

type scrape map[string]*dto.MetricFamily

func (l *live) parse(text []byte, err error) scrape {
	must(l.B, err)
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	must(l.B, err)
	return families
}

// by sums a metric, or a histogram's count, by the values of some labels.
func (p scrape) by(name string, labels ...string) calls {
	sums := calls{}
	for _, metric := range p[name].GetMetric() {
		values := make([]string, len(labels))
		for _, pair := range metric.GetLabel() {
			if i := slices.Index(labels, pair.GetName()); i >= 0 {
				values[i] = pair.GetValue()
			}
		}
		sums[strings.TrimSpace(strings.Join(values, " "))] += metric.GetGauge().GetValue() + metric.GetCounter().GetValue() + float64(metric.GetHistogram().GetSampleCount())
	}
	return sums
}

// calls are counted by kind.
type calls map[string]float64

func (c calls) since(earlier calls) calls {
	made := calls{}
	for kind, count := range c {
		if count > earlier[kind] {
			made[kind] = count - earlier[kind]
		}
	}
	return made
}

// writesTo returns those of the provisioner's requests that change objects of a resource.
func (c calls) writesTo(resource string) calls {
	writes := maps.Clone(c)
	maps.DeleteFunc(writes, func(request string, _ float64) bool {
		words := strings.Fields(request)
		return len(words) < 2 || words[1] != resource || slices.Contains([]string{"GET", "LIST", "WATCH"}, words[0])
	})
	return writes
}

func (c calls) per(divisor int) (total float64, parts []string) {
	for _, kind := range slices.Sorted(maps.Keys(c)) {
		share := c[kind] / float64(divisor)
		total, parts = total+share, append(parts, fmt.Sprintf("%s %.3g", kind, share))
	}
	return total, parts
}
