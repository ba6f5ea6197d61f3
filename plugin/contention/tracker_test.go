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

func (f *fixture) observe(pod *corev1.Pod) *corev1.Pod {
	f.Observe(pod, nodeless.KeyOf(pod), f.now)
	return pod
}

func (f *fixture) want(when string, want int) {
	f.Helper()
	var got int
	if view := f.View(f.now); view != nil {
		for c := range view.For(&f.node) {
			got += c.Count
		}
	}
	if got != want {
		f.Errorf("%s: %d pods contend, want %d", when, got, want)
	}
}

func TestUnschedulablePodsContendOnlyJustAfterRoomIsFreed(t *testing.T) {
	f := newFixture(t)
	f.observe(newPod("1", unschedulable))
	f.observe(newPod("1", unschedulable))
	f.want("at first", 0)
	f.Freed("b", f.now)
	f.want("after room was freed on another node", 0)
	f.Freed("a", f.now)
	f.want("after room was freed", 2)
	f.now = f.now.Add(Window)
	f.want("once they have had their chance", 0)
}

func TestNewPodContendsUntilItIsTried(t *testing.T) {
	f := newFixture(t)
	pod := f.observe(newPod("1"))
	f.observe(newPod("1", func(pod *corev1.Pod) { pod.Spec.SchedulerName = "not-running" }))
	f.want("at first", 2)
	unschedulable(pod)
	f.observe(pod)
	f.want("after one has failed", 1)
	f.now = f.now.Add(Window)
	f.want("later", 0)
}

func TestPodsThatCannotComeDoNotContend(t *testing.T) {
	for name, pod := range map[string]*corev1.Pod{
		"too large":      newPod("3"),
		"for other node": newPod("1", func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{"pool": "gpu"} }),
		"gated":          newPod("1", func(pod *corev1.Pod) { pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "wait"}} }),
		"ours by now":    newPod("1", func(pod *corev1.Pod) { pod.Spec.SchedulerName = "ours" }),
	} {
		f := newFixture(t)
		f.observe(pod)
		f.want(name, 0)
	}
	f := newFixture(t)
	f.node.node.Spec.Taints = []corev1.Taint{{Key: "reserved", Effect: corev1.TaintEffectNoSchedule}}
	f.observe(newPod("1"))
	f.want("kept off by a taint", 0)
}

func TestBoundPodContendsUntilTheSnapshotShowsIt(t *testing.T) {
	f := newFixture(t)
	pod := f.observe(newPod("1", unschedulable))
	pod.Spec.NodeName = "a"
	f.observe(pod)
	f.want("just bound", 1)
	f.node.pods = []*corev1.Pod{pod}
	f.want("in the snapshot", 0)
	f.node.pods = nil
	f.Forget(pod)
	f.want("deleted", 0)
}

func TestDaemonsRoomIsLeftToItsSuccessor(t *testing.T) {
	daemon := func(pod *corev1.Pod) {
		pod.Spec.NodeName, pod.OwnerReferences = "a", []metav1.OwnerReference{{Kind: "DaemonSet", UID: "agent", Controller: new(true)}}
	}
	f := newFixture(t)
	gone := newPod("1", daemon)
	f.AwaitSuccessor(gone, f.now)
	f.Forget(gone)
	f.want("before the successor is created", 1)
	f.node.pods = []*corev1.Pod{newPod("1", daemon)}
	f.want("once it has come", 0)
	f.node.pods, f.now = nil, f.now.Add(Window)
	f.want("if none comes", 0)
	if len(f.incoming) > 0 {
		t.Error("the pod is remembered")
	}
}

func TestPreemptorContendsBeforeItsNominationShows(t *testing.T) {
	f := newFixture(t)
	victim := newPod("1", func(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) })
	f.node.pods = []*corev1.Pod{victim}
	f.observe(newPod("3"))
	f.want("beside a pod that merely ends", 0)
	victim.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Reason: corev1.PodReasonPreemptionByScheduler}}
	f.want("beside its victim", 1)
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

func TestAnEvictedPodsSuccessorContendsBeforeItIsSeen(t *testing.T) {
	replica := func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", UID: "web", Controller: new(true)}}
	}
	deleted := func(pod *corev1.Pod) { pod.Spec.NodeName, pod.DeletionTimestamp = "b", new(metav1.Now()) }
	evicted := func(pod *corev1.Pod) {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue}}
	}
	f := newFixture(t)
	f.observe(newPod("1", replica, deleted))
	f.observe(newPod("1", replica, deleted, evicted, func(pod *corev1.Pod) { pod.Spec.SchedulerName = "ours" }))
	f.want("after a scale-down, and an eviction of ours", 0)

	old := f.observe(newPod("1", replica, deleted, evicted))
	f.want("after an eviction", 1)
	successor := f.observe(newPod("1", replica))
	f.observe(old)
	f.want("once the successor has come", 1)
	f.Forget(successor)
	f.want("once it has gone", 0)

	f.observe(newPod("1", replica, deleted, evicted))
	f.now = f.now.Add(Window)
	f.want("when none comes", 0)

	victim := newPod("1", replica, func(pod *corev1.Pod) { pod.Spec.NodeName = "b" })
	f.Preempting(victim, f.now)
	f.want("before our victim is deleted", 1)
	f.now = f.now.Add(Window)
	f.want("when the preemption has failed", 0)
	victim = victim.DeepCopy()
	deleted(victim)
	evicted(victim)
	f.observe(victim)
	f.want("when it is evicted after all", 1)
}

func TestAStatefulSetsPodKeepsItsRoomForItsNamesake(t *testing.T) {
	named := func(name string) func(*corev1.Pod) {
		return func(pod *corev1.Pod) { pod.Name, pod.Spec.NodeName = name, "a" }
	}
	f := newFixture(t)
	f.AwaitSuccessor(newPod("1", named("db-0")), f.now)
	f.node.pods = []*corev1.Pod{newPod("1", named("db-1"))}
	f.want("beside another replica", 1)
	f.node.pods = append(f.node.pods, newPod("1", named("db-0")))
	f.want("once its namesake is there", 0)
}

func TestANominatedPodWithAVolumeIsBeingBoundUnlessItsVictimsAreStillThere(t *testing.T) {
	priority := func(value int32) func(*corev1.Pod) { return func(pod *corev1.Pod) { pod.Spec.Priority = &value } }
	withVolume := func(pod *corev1.Pod) {
		pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}}}
	}
	victimOf := func(scheduler string) *corev1.Pod {
		return newPod("1", priority(-10), func(pod *corev1.Pod) {
			pod.DeletionTimestamp = new(metav1.Now())
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: corev1.PodReasonPreemptionByScheduler,
				Message: scheduler + ": preempting to accommodate a higher priority pod"}}
		})
	}
	victim := victimOf(corev1.DefaultSchedulerName)
	for name, c := range map[string]struct {
		nominated *corev1.Pod
		onNode    []*corev1.Pod
		want      bool
	}{
		"no victim":            {newPod("1", withVolume), nil, true},
		"no volume":            {newPod("1"), nil, false},
		"its victim":           {newPod("1", withVolume), []*corev1.Pod{victim}, false},
		"our victim":           {newPod("1", withVolume), []*corev1.Pod{victimOf("karpenter-scheduler")}, true},
		"another pod's victim": {newPod("1", withVolume, priority(-10)), []*corev1.Pod{victim}, true},
	} {
		c.nominated.Spec.SchedulerName = corev1.DefaultSchedulerName
		if got := IsBeingBound(c.nominated, slices.Values(c.onNode)); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
