package plugin

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

var (
	_ fwk.PermitPlugin             = (*Plugin)(nil)
	_ fwk.PodGroupPostFilterPlugin = (*Plugin)(nil)
)

// waitingPods is the part of the framework that holds the pods which wait at Permit. All profiles share them.
type waitingPods interface {
	GetWaitingPod(uid types.UID) fwk.WaitingPod
}

// Permit has a member of a gang wait until enough members have a node, and then lets them all be bound.
// Room is held for every one of them, so the wait is long only if a node has failed at the last moment.
func (p *Plugin) Permit(_ context.Context, _ fwk.CycleState, pod *corev1.Pod, _ string) (*fwk.Status, time.Duration) {
	wait, assumed := p.pending.Gangs.Permit(pod)
	if wait > 0 {
		return fwk.NewStatus(fwk.Wait, reasonAwaitsGang), wait
	}
	for _, uid := range assumed {
		if member := p.waiting.GetWaitingPod(uid); member != nil {
			member.Allow(Name)
		}
	}
	return nil, 0
}

// rejectWaitingMembers ends the wait of the other members of a pod's gang, once the pod has lost its node.
func (p *Plugin) rejectWaitingMembers(pod *corev1.Pod) {
	if cluster.GangOf(pod).IsZero() {
		return
	}
	for _, uid := range p.pending.Gangs.AssumedMembers(pod) {
		if member := p.waiting.GetWaitingPod(uid); member != nil && slices.Contains(member.GetPendingPlugins(), Name) {
			member.Reject(Name, reasonGangIncomplete)
		}
	}
}

// PodGroupPostFilter is PostFilter for the pods that kube-scheduler places as one group. It runs just before
// DefaultPreemption, and stops that for as long as nodes can be bought. The failure handler hands the pods over.
func (p *Plugin) PodGroupPostFilter(_ context.Context, _ fwk.PodGroupCycleState, group fwk.PodGroupInfo, _ fwk.PodGroupSchedulingFunc) (*fwk.PodGroupPostFilterResult, *fwk.Status) {
	if !p.pending.AskGangToPreempt(group.GetUnscheduledPods()) {
		return nil, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonProvisionFirst)
	}
	p.placeholdersOnly.Store(nil)
	return nil, fwk.NewStatus(fwk.Unschedulable)
}

// podsOn counts a node's pods for the pod that is being placed. While kube-scheduler tries a group, it adds the
// members to their nodes without changing the nodes' generation, by which the cache goes.
func (p *Plugin) podsOn(s *search, info fwk.NodeInfo) slot.PodCounts {
	if s.inGroupCycle {
		return p.pending.CountPods(podsOf(info))
	}
	return p.podCounts.of(s.slots, info, p.pending)
}
