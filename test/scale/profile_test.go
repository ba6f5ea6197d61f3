package scale

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/pprof/profile"
)

// stockPlugins begins the names of the functions of kube-scheduler's own filters and scores.
const stockPlugins = "k8s.io/kubernetes/pkg/scheduler/framework/plugins/"

func (l *live) fetchProfile(query string) []byte {
	data, err := l.Product().Profile(l.Context(), query)
	must(l.B, err)
	return data
}

// profile saves the product's CPU profile piece by piece, until end is called. That returns the share of the samples that
// were in kube-scheduler's own plugins, whether they ran for a pod or for a plan.
func (l *live) profile(phase string) (end func() (stockShare float64)) {
	const piece = 15 * time.Second
	ctx, cancel := context.WithCancel(l.Context())
	var running sync.WaitGroup
	var stock, all int64
	running.Go(func() {
		for n := 0; ctx.Err() == nil; n++ {
			data, err := l.Product().Profile(ctx, fmt.Sprint("profile?seconds=", piece.Seconds()))
			if err != nil {
				time.Sleep(time.Second)
				continue
			}
			l.save(fmt.Sprintf("%s-%03d.prof", phase, n), data)
			parsed, err := profile.ParseData(data)
			if err != nil {
				l.Error(err)
				continue
			}
			for _, sample := range parsed.Sample {
				if all += sample.Value[0]; slices.ContainsFunc(sample.Location, isInStockPlugin) {
					stock += sample.Value[0]
				}
			}
		}
	})
	return func() float64 {
		cancel()
		running.Wait()
		return float64(stock) / float64(max(all, 1))
	}
}

func isInStockPlugin(location *profile.Location) bool {
	return slices.ContainsFunc(location.Line, func(line profile.Line) bool { return strings.HasPrefix(line.Function.Name, stockPlugins) })
}

func (l *live) save(name string, content []byte) {
	if err := os.WriteFile(filepath.Join(string(l.Dir), name), content, 0o600); err != nil {
		l.Error(err)
	}
}
