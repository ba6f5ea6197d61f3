package plugin

import (
	"k8s.io/kubernetes/pkg/scheduler"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/contention"
)

// Attach puts the plugin to work in a scheduler that is set up and not yet running. It also wraps the
// steps that no extension point reaches, which package plugin/scheduler lists.
func (p *Plugin) Attach(sched *scheduler.Scheduler, pending *slot.PendingPods, others *contention.Tracker) {
	registerMetrics()
	p.pending, p.contention = pending, others
	p.wrapSchedulePod(sched)
	p.wrapFailureHandler(sched)
	for _, profile := range sched.Profiles {
		p.wrapPreemption(profile)
	}
}
