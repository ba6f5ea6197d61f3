package takeover

import (
	"sync"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

// State is whether the provisioner acts, and if not, why. The values appear in a metric.
type State string

// The states of a leader, and that of a replica that only reports.
const (
	Active           State = "active"
	AwaitingTakeOver State = "awaiting_take_over"
	AwaitingLease    State = "awaiting_lease"
	DryRun           State = "dry_run"
)

var (
	stateGauge = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Name: "karpenter_scheduler_provisioner_state",
		Help: "1 for the provisioner's state: active, awaiting_take_over (Karpenter manages the nodes), awaiting_lease (Karpenter's lease cannot be taken yet) or dry_run. While feature gates that are off prevent a takeover, gate names them.",
	}, []string{"state", "gate"})

	registerMetrics = sync.OnceFunc(func() { legacyregistry.MustRegister(stateGauge) })
)

// reported is the label of the gates that the gauge has just now.
var reported struct {
	sync.Mutex
	gates string
}

// Report publishes the state.
func Report(current State) { report(current, "") }

// report puts the names of the gates that prevent a takeover on the series of AwaitingLease.
func report(current State, gates string) {
	registerMetrics()
	reported.Lock()
	defer reported.Unlock()
	for _, state := range []State{Active, AwaitingTakeOver, AwaitingLease, DryRun} {
		var value float64
		var label string
		if state == current {
			value, label = 1, gates
		}
		stateGauge.WithLabelValues(string(state), label).Set(value)
	}
	if reported.gates != gates {
		stateGauge.DeleteLabelValues(string(AwaitingLease), reported.gates)
		reported.gates = gates
	}
}
