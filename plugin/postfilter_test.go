package plugin

import (
	"context"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

func TestPostFilterHandsThePodToTheProvisioner(t *testing.T) {
	yielded := &search{}
	yielded.yielded.Store(true)
	for name, s := range map[string]*search{"fits nowhere": {}, "is parked": {slotsOnly: true}, "has yielded": yielded} {
		p, pod := newPlugin(t, &slot.Slots{}), newPod("web", "1")
		p.pending.Observe(pod)
		_, status := p.PostFilter(t.Context(), stateOf(s), pod, nil)
		if demand := p.pending.Demand()[p.pending.Key(pod)]; !demand.Stuck || status.Code() != fwk.UnschedulableAndUnresolvable {
			t.Errorf("a pod that %s: the demand is %+v, and the status %v", name, demand, status)
		}
		select {
		case <-p.pending.Changed():
		default:
			t.Errorf("a pod that %s: the provisioner is not woken", name)
		}
	}
}

// endAttempt calls the wrapped failure handler, over a stock one that does nothing.
func endAttempt(t *testing.T, p *Plugin, pod *corev1.Pod, err error) {
	sched := &scheduler.Scheduler{
		FailureHandler: func(context.Context, framework.Framework, *framework.QueuedPodInfo, *fwk.Status, *fwk.NominatingInfo, time.Time) {
		},
	}
	p.wrapFailureHandler(sched)
	info := &framework.QueuedPodInfo{PodInfo: &framework.PodInfo{Pod: pod}}
	sched.FailureHandler(t.Context(), nil, info, fwk.NewStatus(fwk.Unschedulable).WithError(err), nil, time.Now())
}

func TestPodThatMayPreemptIsHandedOverOnlyAfterItHasTried(t *testing.T) {
	placeholder := newPod("placeholder", "1", func(pod *corev1.Pod) { pod.Spec.NodeName, pod.Spec.Priority = "a", new(int32(-1)) })
	for _, pod := range []*corev1.Pod{newPod("web", "1"), newPod("dns", "1", critical)} {
		p := newPlugin(t, &slot.Slots{})
		p.pending.Observe(placeholder)
		p.pending.Observe(pod)
		if _, status := p.PostFilter(t.Context(), stateOf(&search{}), pod, nil); status.Code() != fwk.Unschedulable || p.pending.Demand()[p.pending.Key(pod)].Stuck {
			t.Errorf("%s: preemption is stopped, or a node is bought while it runs: %v", pod.Name, status)
		}
		endAttempt(t, p, pod, &framework.FitError{Pod: pod, Diagnosis: framework.Diagnosis{NodeToStatus: framework.NewDefaultNodeToStatus()}})
		if !p.pending.Demand()[p.pending.Key(pod)].Stuck {
			t.Errorf("%s found no victims, and gets no node", pod.Name)
		}
	}
}

func TestPodIsHandedOverInAClusterWithoutNodes(t *testing.T) {
	p, pod := newPlugin(t, &slot.Slots{}), newPod("web", "1")
	p.pending.Observe(pod)
	endAttempt(t, p, pod, scheduler.ErrNoNodesAvailable)
	if demand := p.pending.Demand()[p.pending.Key(pod)]; !demand.Stuck {
		t.Errorf("the demand is %+v", demand)
	}
}
