package plugin

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"

	coscheduling "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/scheduling/v1alpha1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

// waiter is a pod that waits at Permit.
type waiter struct {
	fwk.WaitingPod
	outcome string
}

func (w *waiter) Allow(string) { w.outcome = "allowed" }

func (w *waiter) Reject(string, string) bool {
	w.outcome = "rejected"
	return true
}

func (w *waiter) GetPendingPlugins() []string {
	if w.outcome != "" {
		return nil
	}
	return []string{Name}
}

type waiters map[types.UID]*waiter

func (all waiters) GetWaitingPod(uid types.UID) fwk.WaitingPod {
	if w := all[uid]; w != nil {
		return w
	}
	return nil
}

// gangOfThree returns a plugin that knows three pending members, and the function that takes one through Reserve and Permit.
func gangOfThree(t *testing.T) (p *Plugin, pods []*corev1.Pod, waiting waiters, permit func(*corev1.Pod) fwk.Code) {
	t.Helper()
	p, waiting = newPlugin(t, &slot.Slots{}), waiters{}
	p.waiting = waiting
	p.pending.Gangs.Enable(func() {})
	for range 3 {
		pod := newPod("train", "1", func(pod *corev1.Pod) { pod.Labels[coscheduling.LabelPodGroup] = "train" })
		p.pending.Observe(pod)
		pods = append(pods, pod)
	}
	return p, pods, waiting, func(pod *corev1.Pod) fwk.Code {
		p.Reserve(t.Context(), nil, pod, "node")
		status, _ := p.Permit(t.Context(), nil, pod, "node")
		if status.IsWait() {
			waiting[pod.UID] = &waiter{}
		}
		return status.Code()
	}
}

var bindThree = slot.GangAdmission{Mode: slot.GangBinds, Quorum: 3, Timeout: time.Minute}

func TestAGangIsBoundOnceAllOfItsMembersHaveANode(t *testing.T) {
	p, pods, waiting, permit := gangOfThree(t)
	if status := p.PreEnqueue(t.Context(), pods[0]); status.Message() != reasonAwaitsGang || p.pending.Demand()[p.pending.Key(pods[0])].Stuck {
		t.Errorf("before the gang is admitted, PreEnqueue says %v", status)
	}
	p.pending.Gangs.Admit(pods, bindThree)
	first := permit(pods[0])
	// Some room is lost while the second member is being placed.
	p.pending.Gangs.Admit(pods, slot.GangAdmission{Mode: slot.GangWaits})
	if second := permit(pods[1]); first != fwk.Wait || second != fwk.Wait || waiting[pods[0].UID].outcome != "" {
		t.Fatalf("two of three members got %v and %v", first, second)
	}
	p.pending.Gangs.Admit(pods, bindThree)
	if last := permit(pods[2]); last != fwk.Success || waiting[pods[0].UID].outcome != "allowed" || waiting[pods[1].UID].outcome != "allowed" {
		t.Errorf("the last member got %v, and the first %+v", last, waiting[pods[0].UID])
	}
}

func TestWaitingMembersLoseTheirNodesTogether(t *testing.T) {
	p, pods, waiting, permit := gangOfThree(t)
	p.pending.Gangs.Admit(pods, bindThree)
	permit(pods[0])
	permit(pods[1])
	p.Unreserve(t.Context(), nil, pods[1], "node")
	if got := waiting[pods[0].UID].outcome; got != "rejected" {
		t.Errorf("the other member is %q", got)
	}
}

func TestBoundMembersCountTowardsTheQuorum(t *testing.T) {
	p, pods, _, permit := gangOfThree(t)
	for _, pod := range pods[:2] {
		bound := *pod
		bound.Spec.NodeName = "other"
		p.pending.Observe(&bound)
	}
	p.pending.Gangs.Admit(pods, bindThree)
	if got := permit(pods[2]); got != fwk.Success {
		t.Errorf("the replacement got %v", got)
	}
}

func TestMembersAreOrdinaryPodsWithoutAProvisioner(t *testing.T) {
	p, pods, _, permit := gangOfThree(t)
	p.pending.Publish(nil)
	if status := p.PreEnqueue(t.Context(), pods[0]); !status.IsSuccess() || permit(pods[0]) != fwk.Success {
		t.Errorf("PreEnqueue says %v", status)
	}
}

func TestAGroupsMembersAreCountedWhileItIsTried(t *testing.T) {
	p, first := newPlugin(t, &slot.Slots{}), newPod("train", "1")
	s, node := &search{slots: p.pending.Slots(), inGroupCycle: true}, newNode("node")
	empty, tried := infoOf(node), infoOf(node, first)
	tried.Generation = empty.Generation
	if p.podsOn(s, empty); p.podsOn(s, tried).Groups[nodeless.KeyOf(first)] != 1 {
		t.Error("the second member does not see the first")
	}
}
