package contention

import (
	"iter"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
)

// fakeNode has two free CPUs, whatever pods it lists.
type fakeNode struct {
	node corev1.Node
	pods []*corev1.Pod
}

func (n *fakeNode) Node() *corev1.Node { return &n.node }

func (*fakeNode) Free(corev1.ResourceName) int64 { return 2000 }

func (n *fakeNode) Pods() iter.Seq[*corev1.Pod] { return slices.Values(n.pods) }

type fixture struct {
	*testing.T
	*Tracker
	node fakeNode
	now  time.Time
}

func newFixture(t *testing.T) *fixture {
	return &fixture{T: t, Tracker: New(func(name string) bool { return name == "ours" }), now: time.Now(),
		node: fakeNode{node: corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}}}}
}

func newPod(cpu string, edits ...func(*corev1.Pod)) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: uuid.NewUUID()}, Spec: corev1.PodSpec{Containers: []corev1.Container{{
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}}}}}}
	for _, edit := range edits {
		edit(pod)
	}
	return pod
}

func unschedulable(pod *corev1.Pod) {
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}
}

func (r *fixture) observe(pod *corev1.Pod) *corev1.Pod {
	r.Observe(pod, nodeless.KeyOf(pod), r.now)
	return pod
}

func (r *fixture) want(when string, want int) {
	r.Helper()
	var got int
	if view := r.View(r.now); view != nil {
		for c := range view.For(&r.node) {
			got += c.Count
		}
	}
	if got != want {
		r.Errorf("%s: %d pods contend, want %d", when, got, want)
	}
}

func TestUnschedulablePodsContendOnlyJustAfterRoomIsFreed(t *testing.T) {
	r := newFixture(t)
	r.observe(newPod("1", unschedulable))
	r.observe(newPod("1", unschedulable))
	r.want("at first", 0)
	r.Freed("b", r.now)
	r.want("after room was freed on another node", 0)
	r.Freed("a", r.now)
	r.want("after room was freed", 2)
	r.now = r.now.Add(Window)
	r.want("once they have had their chance", 0)
}

func TestNewPodContendsUntilItIsTried(t *testing.T) {
	r := newFixture(t)
	pod := r.observe(newPod("1"))
	r.observe(newPod("1", func(pod *corev1.Pod) { pod.Spec.SchedulerName = "not-running" }))
	r.want("at first", 2)
	unschedulable(pod)
	r.observe(pod)
	r.want("after one has failed", 1)
	r.now = r.now.Add(Window)
	r.want("later", 0)
}

func TestPodsThatCannotComeDoNotContend(t *testing.T) {
	for name, pod := range map[string]*corev1.Pod{
		"too large":      newPod("3"),
		"for other node": newPod("1", func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{"pool": "gpu"} }),
		"gated":          newPod("1", func(pod *corev1.Pod) { pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "wait"}} }),
		"ours by now":    newPod("1", func(pod *corev1.Pod) { pod.Spec.SchedulerName = "ours" }),
	} {
		r := newFixture(t)
		r.observe(pod)
		r.want(name, 0)
	}
	r := newFixture(t)
	r.node.node.Spec.Taints = []corev1.Taint{{Key: "reserved", Effect: corev1.TaintEffectNoSchedule}}
	r.observe(newPod("1"))
	r.want("kept off by a taint", 0)
}

func TestBoundPodContendsUntilTheSnapshotShowsIt(t *testing.T) {
	r := newFixture(t)
	pod := r.observe(newPod("1", unschedulable))
	pod.Spec.NodeName = "a"
	r.observe(pod)
	r.want("just bound", 1)
	r.node.pods = []*corev1.Pod{pod}
	r.want("in the snapshot", 0)
	r.node.pods = nil
	r.Forget(pod)
	r.want("deleted", 0)
}

func TestDaemonsRoomIsLeftToItsSuccessor(t *testing.T) {
	daemon := func(pod *corev1.Pod) {
		pod.Spec.NodeName, pod.OwnerReferences = "a", []metav1.OwnerReference{{Kind: "DaemonSet", UID: "agent", Controller: new(true)}}
	}
	r := newFixture(t)
	gone := newPod("1", daemon)
	r.DaemonGone(gone, r.now)
	r.Forget(gone)
	r.want("before the successor is created", 1)
	r.node.pods = []*corev1.Pod{newPod("1", daemon)}
	r.want("once it has come", 0)
	r.node.pods, r.now = nil, r.now.Add(Window)
	r.want("if none comes", 0)
	if len(r.incoming) > 0 {
		t.Error("the pod is remembered")
	}
}

func TestPreemptorContendsBeforeItsNominationShows(t *testing.T) {
	r := newFixture(t)
	victim := newPod("1", func(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) })
	r.node.pods = []*corev1.Pod{victim}
	r.observe(newPod("3"))
	r.want("beside a pod that merely ends", 0)
	victim.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Reason: corev1.PodReasonPreemptionByScheduler}}
	r.want("beside its victim", 1)
}

func TestNewDaemonThatMustPreemptContendsUntilItIsTried(t *testing.T) {
	r := newFixture(t)
	pod := r.observe(newPod("3", func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", UID: "agent", Controller: new(true)}}
	}))
	r.want("before its scheduler has tried it", 1)
	unschedulable(pod)
	r.observe(pod)
	r.Freed("a", r.now)
	r.want("once it has failed, and has no nomination", 0)
}
