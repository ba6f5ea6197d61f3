package consolidation

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/component-base/metrics/legacyregistry"
)

var (
	moves = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "karpenter_scheduler_consolidation_moves_total",
		Help: "Consolidations that have ended, by decision (delete or replace) and outcome (made or dropped).",
	}, []string{"nodepool", "decision", "outcome"})
	saved = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "karpenter_scheduler_consolidation_saved_dollars_per_hour_total",
		Help: "Sum of the planned savings of the consolidations that were made.",
	}, []string{"nodepool"})
	podsMoved = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "karpenter_scheduler_consolidation_pods_moved_total",
		Help: "Pods on the nodes that consolidation has removed.",
	}, []string{"nodepool"})
	queuedSavings = prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "karpenter_scheduler_consolidation_awaited_dollars_per_hour",
		Help: "What the consolidations that wait their turn are expected to save.",
	})
	blockedNodes = prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "karpenter_scheduler_consolidation_staying_nodes",
		Help: "Nodes that the last search left in place, by cause.",
	}, []string{"nodepool", "cause"})
	misplaced = prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "karpenter_scheduler_spot_share_misplaced_pods",
		Help: "Pods that their workload's spot share wants on the other side, by the side that they are on.",
	}, []string{"capacity_type"})
	backfires = prometheus.NewCounter(prometheus.CounterOpts{
		Name: "karpenter_scheduler_consolidation_backfires_total",
		Help: "Times that a node had to be bought for pods that consolidation had moved.",
	})
	costWrites = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "karpenter_pod_deletion_cost_pod_annotation_writes_total",
		Help: "Writes of a pod's deletion cost, by result (success or error).",
	}, []string{"result"})
	timeouts = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "karpenter_voluntary_disruption_consolidation_timeouts_total",
		Help: "Searches that were given up after three minutes.",
	}, []string{"consolidation_type"})

	registerMetrics = sync.OnceFunc(func() {
		legacyregistry.Registerer().MustRegister(moves, saved, podsMoved, queuedSavings, blockedNodes, misplaced, backfires, costWrites, timeouts)
		timeouts.WithLabelValues("multi")
	})
)

// savings feeds the counter saved. A counter cannot fall, so a move that raises the cost, as the first of
// several may, is set off against later savings.
type savings struct {
	mu sync.Mutex
	// deficit is, by pool, what later moves have yet to make up for.
	deficit map[string]float64
}

func (s *savings) add(pool string, change float64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.deficit == nil {
		s.deficit = map[string]float64{}
	}
	net := change - s.deficit[pool]
	s.deficit[pool] = max(-net, 0)
	saved.WithLabelValues(pool).Add(max(net, 0))
}
