// Package meter holds the metrics of a node's life. Their names and labels are Karpenter's, so that
// dashboards and alerts carry over.
package meter

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/component-base/metrics/legacyregistry"
)

const (
	labelPool         = "nodepool"
	labelReason       = "reason"
	labelZone         = "zone"
	labelCapacityType = "capacity_type"
	labelResource     = "resource_type"
)

var all []prometheus.Collector

// Register adds the metrics to the scheduler's endpoint. It may be called more than once.
var Register = sync.OnceFunc(func() { legacyregistry.Registerer().MustRegister(all...) })

// What happens to claims and nodes.
var (
	ClaimsCreated = counter("karpenter_nodeclaims_created_total",
		"NodeClaims created, by whether for pending pods (provisioned) or to replace a node.", labelReason, labelPool, "min_values_relaxed")
	ClaimsDisrupted = counter("karpenter_nodeclaims_disrupted_total",
		"NodeClaims that the provisioner deleted, by why.", labelReason, labelPool, labelCapacityType)
	ClaimsTerminated = counter("karpenter_nodeclaims_terminated_total",
		"NodeClaims released after their instance was gone.", labelPool, labelCapacityType, labelZone)
	ClaimTermination = histogram("karpenter_nodeclaims_termination_duration_seconds",
		"Time from a NodeClaim's deletion to its release.", labelPool)
	NodesCreated    = counter("karpenter_nodes_created_total", "Nodes that registered for a NodeClaim.", labelPool, labelZone)
	NodesTerminated = counter("karpenter_nodes_terminated_total", "Nodes released after their instance was gone.", labelPool, labelZone)
	Evictions       = counter("karpenter_pods_eviction_requests_total", "Requests to the Eviction API, by HTTP status.", "code")
	PodsEvicted     = counter("karpenter_scheduler_evictions_total", "Pods evicted, by why their node went.", labelPool, labelReason)
	Surges          = counter("karpenter_scheduler_surges_total",
		"Surges that started, and those that then completed with an eviction, failed for want of a successor, or were cancelled.", "step")
)

// What goes through the executor.
var (
	Decisions = counter("karpenter_voluntary_disruption_decisions_total",
		"Voluntary disruptions begun.", "decision", labelReason, "consolidation_type")
	Abandoned = counter("karpenter_voluntary_disruption_queue_failures_total",
		"Voluntary disruptions rolled back.", "decision", labelReason, "consolidation_type")
	TerminatedFirst = counter("karpenter_voluntary_disruption_terminate_first_decisions_total",
		"Voluntary disruptions begun that remove a node before its replacement is launched, by why that cannot come first.", labelPool, labelReason, "terminate_first_reason")
	Reboots        = counter("karpenter_nodes_reboots_total", "Reboots that have ended: succeeded, provider_error or recovery_timeout.", "result")
	RebootDuration = histogram("karpenter_nodes_reboot_duration_seconds", "Time from the request for a reboot to its end, the drain included.", "result")
	RebootRecovery = histogram("karpenter_nodes_reboot_recovery_duration_seconds", "Time from asking the cloud for a reboot until the node is healthy.")
	Evaluation     = add(prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: "karpenter_voluntary_disruption_decision_evaluation_duration_seconds",
		Help: "How long a search for nodes that could go takes.", Buckets: prometheus.ExponentialBuckets(0.001, 3, 12)}, []string{labelReason, "consolidation_type"}))
	FailingWorkloads = add(prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "karpenter_scheduler_failing_workloads",
		Help: "Workloads whose pods were moved within the last day, and whose successors are not created or not Ready after a minute."}, nil))
	DisruptionStopped = add(prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "karpenter_scheduler_disruption_stopped",
		Help: "1 while so many workloads fail that no pod that serves is evicted by choice, and otherwise 0."}, nil))
	Eligible = add(prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "karpenter_voluntary_disruption_eligible_nodes",
		Help: "Nodes that should go for this reason, whether or not something holds them back."}, []string{labelReason}))
)

// What the cloud reports.
var (
	MessagesReceived = counter("karpenter_interruption_received_messages_total", "Messages taken from the interruption queue.", "message_type")
	Interruptions    = counter("karpenter_scheduler_interruptions_total",
		"EC2's notices about the pool's instances, by kind. Those that only report the end of a node that was being removed are left out.", labelPool, "kind")
	MessagesDeleted = counter("karpenter_interruption_deleted_messages_total", "Messages deleted from the interruption queue.")
	MessageDelay    = histogram("karpenter_interruption_message_queue_duration_seconds", "Time from an event to the receipt of its message.")
)

// Gauges of a pool. They are read off the caches at each scrape, so no series outlives its pool.
var (
	PoolUsage = prometheus.NewDesc("karpenter_nodepools_usage",
		"Capacity of the pool's nodes, in cores, bytes or pieces.", []string{labelPool, labelResource}, nil)
	PoolLimit = prometheus.NewDesc("karpenter_nodepools_limit",
		"The pool's spec.limits, in cores, bytes or pieces.", []string{labelPool, labelResource}, nil)
	PoolReplicas = prometheus.NewDesc("karpenter_scheduler_nodepools_replicas",
		"Nodes that a static pool is to have (desired), and those of them that are initialised (ready).", []string{labelPool, "state"}, nil)
	PoolAllowedDisruptions = prometheus.NewDesc("karpenter_nodepools_allowed_disruptions",
		"Nodes that the pool's budgets allow to be disrupted at once for this reason.", []string{labelPool, labelReason}, nil)
)

// Report gives one series of a gauge its value.
type Report func(value float64, labels ...string)

// Expose calls read at each scrape, until stop is called.
func Expose(gauge *prometheus.Desc, read func(Report)) (stop func()) {
	collector := &scraped{gauge, read}
	// This fails only while the gauge is exposed already, and the first reader then stays.
	if legacyregistry.Registerer().Register(collector) != nil {
		return func() {}
	}
	return func() { legacyregistry.Registerer().Unregister(collector) }
}

type scraped struct {
	gauge *prometheus.Desc
	read  func(Report)
}

func (s *scraped) Describe(out chan<- *prometheus.Desc) { out <- s.gauge }

func (s *scraped) Collect(out chan<- prometheus.Metric) {
	s.read(func(value float64, labels ...string) {
		if metric, err := prometheus.NewConstMetric(s.gauge, prometheus.GaugeValue, value, labels...); err == nil {
			out <- metric
		}
	})
}

func add[T prometheus.Collector](collector T) T {
	all = append(all, collector)
	return collector
}

func counter(name, help string, labels ...string) *prometheus.CounterVec {
	return add(prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels))
}

func histogram(name, help string, labels ...string) *prometheus.HistogramVec {
	return add(prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.25, 2, 15)}, labels))
}
