package metrics

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/release"
)

var (
	buildInfo = prometheus.NewDesc("karpenter_build_info",
		"Always 1. Its labels name the build.", []string{"version", "goversion", "goarch", "commit"}, nil)
	leaderGauge = prometheus.NewDesc("karpenter_scheduler_leader",
		"1 on the replica that leads, and 0 on a standby.", nil, nil)
	syncedGauge = prometheus.NewDesc("karpenter_cluster_state_synced",
		"1 once the leader's caches are full. It stays 0, and no node is bought, while a CRD or a permission is missing.", nil, nil)
	unsyncedTime = prometheus.NewDesc("karpenter_cluster_state_unsynced_time_seconds",
		"How long the leader has been waiting for its caches, or 0.", nil, nil)

	leadingSince atomic.Pointer[time.Time]
	synced       atomic.Bool

	registerReplica = sync.OnceFunc(func() { register(replicaCollector{}) })
)

// SetLeading notes that this replica has become the leader, which it stays until the process ends.
func SetLeading() { leadingSince.Store(new(time.Now())) }

// SetCachesSynced notes that the leader is not waiting for its caches, whether or not it may act.
func SetCachesSynced() { synced.Store(true) }

// replicaCollector needs no cache, so it also reports when nothing else can.
type replicaCollector struct{}

func (replicaCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{buildInfo, leaderGauge, syncedGauge, unsyncedTime} {
		out <- desc
	}
}

func (replicaCollector) Collect(out chan<- prometheus.Metric) {
	s, since := scrape(out), leadingSince.Load()
	s.set(buildInfo, 1, release.Version, runtime.Version(), runtime.GOARCH, release.Commit)
	s.set(leaderGauge, oneIf(since != nil))
	if since != nil {
		isSynced := synced.Load()
		s.set(syncedGauge, oneIf(isSynced))
		s.set(unsyncedTime, oneIf(!isSynced)*time.Since(*since).Seconds())
	}
}
