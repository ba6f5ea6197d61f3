package plugin

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

// PostFilter hands a pod that fits on no node to the provisioner, and returns at once.
//
// It runs just before DefaultPreemption, which its answer stops. The exception is a pod that may
// preempt: see [slot.PendingPods.AskToPreempt]. Nothing must be bought for one that finds victims, so
// preemption goes first, and the pod is handed over when the attempt ends.
func (p *Plugin) PostFilter(_ context.Context, state fwk.CycleState, pod *corev1.Pod, _ fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	victims, reason := p.allowedVictims(searchOf(state), pod)
	if victims == slot.NoVictims {
		p.pending.HandOver(pod)
		return nil, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reason)
	}
	p.prepareForPreemption(state, pod, victims)
	// With this code the framework goes on to the next PostFilter plugin.
	return nil, fwk.NewStatus(fwk.Unschedulable)
}

// allowedVictims returns whom the pod may preempt, and the reason to give if that is nobody.
func (p *Plugin) allowedVictims(s *search, pod *corev1.Pod) (victims slot.Victims, reason string) {
	switch {
	case s != nil && s.yielded.Load():
		return slot.NoVictims, reasonNoPreemptionAfterYield
	case s != nil && s.slotsOnly:
		// The pod is parked, so it has not been tried on the other nodes.
		return slot.NoVictims, reasonProvisionFirst
	default:
		return p.pending.AskToPreempt(pod), reasonProvisionFirst
	}
}
