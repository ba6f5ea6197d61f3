package scheduler

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/contention"
)

func TestAPodIsNotBoundToRoomThatAnotherSchedulerHasTaken(t *testing.T) {
	cpus := func(amount string) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(amount)}
	}
	pod := func(cpu string) *corev1.Pod {
		return &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: cpus(cpu)}}}}}
	}
	sent := errors.New("the binding was sent")
	for name, c := range map[string]struct {
		ours, theirs string
		// nominated has theirs wait for a volume, and not be on the node yet.
		nominated, bound bool
	}{
		"both fit":              {"1", "3", false, true},
		"theirs took the room":  {"1", "3500m", false, false},
		"theirs is being bound": {"1", "3500m", true, false},
		"ours needs none":       {"0", "5", false, true},
	} {
		ours := pod(c.ours)
		node := cluster.Node{Node: &corev1.Node{Status: corev1.NodeStatus{Allocatable: cpus("4")}}, Pods: []*corev1.Pod{ours, pod(c.theirs)}}
		var nominated []*corev1.Pod
		if c.nominated {
			node.Pods, nominated = node.Pods[:1], node.Pods[1:]
			nominated[0].UID, nominated[0].Spec.Volumes = "theirs", []corev1.Volume{{VolumeSource: corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}}}
		}
		binder := recheckingBinder{failingBinder{err: sent}, func(string) (cluster.Node, bool) { return node, true },
			func() map[string][]*corev1.Pod { return map[string][]*corev1.Pod{"chosen": nominated} }, func(string) bool { return true }, nil}
		if status := binder.RunBindPlugins(t.Context(), nil, ours, "chosen"); errors.Is(status.AsError(), sent) != c.bound || status.IsRejected() == c.bound {
			t.Errorf("%s: the binding ended with %v", name, status)
		}
	}
}

func TestABindingWaitsForOneThatAnotherSchedulerMakesAtTheSameMoment(t *testing.T) {
	oneCPU := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}
	allocatable := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1"), corev1.ResourcePods: resource.MustParse("10")}
	pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: oneCPU}}}}}
	for name, c := range map[string]struct {
		taints []corev1.Taint
		// pending has their pod created 90 ms after ours was assumed, and bound 250 ms after.
		pending, replacing, yields bool
		// tolerant has their pod pending from the start, and tolerate every taint.
		tolerant, preempted bool
	}{
		"a shared node":                   {yields: true},
		"a pod that is yet to be bound":   {pending: true, yields: true},
		"a taint that they have not seen": {taints: []corev1.Taint{slot.TaintReserved}, yields: true},
		"a pod that tolerates the taint":  {taints: []corev1.Taint{slot.TaintReserved}, tolerant: true, yields: true},
		"the same, after preemption":      {taints: []corev1.Taint{slot.TaintReserved}, tolerant: true, preempted: true, yields: true},
		"the replacement mode":            {replacing: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			theirsShowsAt, others := time.Now().Add(20*time.Millisecond), contention.New(func(string) bool { return false })
			if c.pending {
				theirsShowsAt = time.Now().Add(250 * time.Millisecond)
				time.AfterFunc(90*time.Millisecond, func() { others.Observe(pod, "theirs", time.Now()) })
			}
			if c.tolerant {
				theirs := pod.DeepCopy()
				theirs.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
				others.Observe(theirs, "theirs", time.Now())
			}
			read := func(string) (cluster.Node, bool) {
				node := cluster.Node{Node: &corev1.Node{Spec: corev1.NodeSpec{Taints: c.taints}, Status: corev1.NodeStatus{Allocatable: allocatable}}, Pods: []*corev1.Pod{pod}}
				if time.Now().After(theirsShowsAt) {
					node.Pods = append(node.Pods, pod)
				}
				return node, true
			}
			binder := recheckingBinder{failingBinder{err: errors.New("the binding was sent")}, read, func() map[string][]*corev1.Pod { return nil }, func(string) bool { return c.replacing }, others}
			ours := pod.DeepCopy()
			if c.preempted {
				ours.Status.NominatedNodeName = "chosen"
			}
			if status := binder.RunBindPlugins(t.Context(), nil, ours, "chosen"); status.IsRejected() != c.yields {
				t.Errorf("%s: the binding ended with %v", name, status)
			}
		})
	}
}

func TestTheWaitForContendersDoesNotEndJustAsTheyAreTriedAgain(t *testing.T) {
	oneCPU := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}
	allocatable := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1"), corev1.ResourcePods: resource.MustParse("10")}
	ours := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: oneCPU}}}}}
	theirs := ours.DeepCopy()
	theirs.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}
	// Room is freed a second time at each moment of the wait in turn. Their pod is then bound 20 ms later, or never.
	for again := 5 * time.Millisecond; again < contention.Window+otherBindingDelay; again += 10 * time.Millisecond {
		for _, theirsIsBound := range []bool{true, false} {
			synctest.Test(t, func(t *testing.T) {
				start, others := time.Now(), contention.New(func(string) bool { return false })
				others.Observe(theirs, "theirs", start)
				others.Freed("chosen", start.Add(otherBindingDelay+time.Millisecond))
				time.AfterFunc(again, func() { others.Freed("chosen", time.Now()) })
				read := func(name string) (cluster.Node, bool) {
					node := cluster.Node{Node: &corev1.Node{Status: corev1.NodeStatus{Allocatable: allocatable}}, Pods: []*corev1.Pod{ours}}
					if node.Node.Name = name; theirsIsBound && time.Since(start) > again+20*time.Millisecond {
						node.Pods = append(node.Pods, theirs)
					}
					return node, true
				}
				binder := recheckingBinder{failingBinder{err: errors.New("the binding was sent")}, read, func() map[string][]*corev1.Pod { return nil }, func(string) bool { return false }, others}
				status := binder.RunBindPlugins(t.Context(), nil, ours, "chosen")
				if status.IsRejected() != theirsIsBound || time.Since(start) > contention.Window+3*otherBindingDelay {
					t.Errorf("with room freed after %s and their pod bound (%t), the binding ended after %s with %v", again, theirsIsBound, time.Since(start), status)
				}
			})
		}
	}
}

func TestAStreamOfNewContendersDoesNotHoldABindingForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		oneCPU := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}
		ours := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: oneCPU}}}}}
		node := cluster.Node{Node: &corev1.Node{Status: corev1.NodeStatus{Allocatable: corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse("1"), corev1.ResourcePods: resource.MustParse("10")}}}, Pods: []*corev1.Pod{ours}}
		start, others := time.Now(), contention.New(func(string) bool { return false })
		for after := time.Duration(0); after < time.Minute; after += 50 * time.Millisecond {
			theirs := ours.DeepCopy()
			theirs.UID = types.UID(after.String())
			defer time.AfterFunc(after, func() { others.Observe(theirs, "theirs", time.Now()) }).Stop()
		}
		binder := recheckingBinder{node: func(string) (cluster.Node, bool) { return node, true }, contention: others}
		if err := binder.awaitContenders(t.Context(), ours, "chosen"); err != nil || time.Since(start) != contention.Window+otherBindingDelay {
			t.Errorf("the wait ended after %s with %v", time.Since(start), err)
		}
	})
}

// throttledBinder is a profile whose binding takes effect after a second, unless it has been withdrawn by then.
type throttledBinder struct {
	framework.Framework
	bound *bool
}

func (b throttledBinder) RunBindPlugins(ctx context.Context, _ fwk.CycleState, _ *corev1.Pod, _ string) *fwk.Status {
	*b.bound = reconcile.Sleep(ctx, time.Second)
	return fwk.AsStatus(ctx.Err())
}

func TestAThrottledBindingIsWithdrawnIfItsRoomIsTaken(t *testing.T) {
	oneCPU := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}
	pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: oneCPU}}}}}
	for _, taken := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			takenAt := time.Now().Add(450 * time.Millisecond)
			read := func(string) (cluster.Node, bool) {
				node := cluster.Node{Node: &corev1.Node{Status: corev1.NodeStatus{Allocatable: oneCPU}}, Pods: []*corev1.Pod{pod}}
				if taken && time.Now().After(takenAt) {
					node.Pods = append(node.Pods, pod)
				}
				return node, true
			}
			var bound bool
			binder := recheckingBinder{throttledBinder{bound: &bound}, read, func() map[string][]*corev1.Pod { return nil }, func(string) bool { return false },
				contention.New(func(string) bool { return false })}
			if status := binder.RunBindPlugins(t.Context(), nil, pod, "chosen"); bound == taken || status.IsSuccess() == taken {
				t.Errorf("with the room taken (%t), the pod was bound (%t), and the binding ended with %v", taken, bound, status)
			}
		})
	}
}

func TestAPodIsNotBoundIfAnotherHasTakenItsHostPort(t *testing.T) {
	withPort := func(uid types.UID, port int32) *corev1.Pod {
		pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Ports: []corev1.ContainerPort{{HostPort: port}}}}}}
		pod.UID = uid
		return pod
	}
	sent, ours := errors.New("the binding was sent"), withPort("ours", 80)
	for theirs, bound := range map[int32]bool{80: false, 443: true} {
		node := cluster.Node{Node: &corev1.Node{}, Pods: []*corev1.Pod{ours, withPort("theirs", theirs)}}
		binder := recheckingBinder{failingBinder{err: sent}, func(string) (cluster.Node, bool) { return node, true },
			func() map[string][]*corev1.Pod { return nil }, func(string) bool { return true }, nil}
		if status := binder.RunBindPlugins(t.Context(), nil, ours, "chosen"); errors.Is(status.AsError(), sent) != bound {
			t.Errorf("beside port %d, the binding ended with %v", theirs, status)
		}
	}
}
