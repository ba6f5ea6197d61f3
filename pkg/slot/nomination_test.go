package slot

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func nominatedFor(node string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Status.NominatedNodeName = node }
}

func TestAnotherSchedulersDaemonHoldsRoomUntilItIsBound(t *testing.T) {
	runFixture(t, func(f *fixture) {
		daemon := func(pod *corev1.Pod) {
			pod.Spec.SchedulerName = corev1.DefaultSchedulerName
			pod.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", Controller: new(true)}}
		}
		f.addPods("agent", 1, daemon, nominatedFor("a"))
		pods, _ := f.addPods("web", 1)
		f.Rejected(pods[0], Rejection{NoRoom: true, RoomWasHeld: true})
		if len(f.Nominations.ByNode()["a"]) != 1 {
			f.Fatal("the nomination holds no room")
		}
		f.Observe(newPod("agent", 0, daemon, boundTo("b")))
		f.pass(time.Second)
		f.wantWoken("web-0")
		if len(f.Nominations.ByNode()) > 0 {
			f.Error("the room is still held")
		}
	})
}

func TestNominationStandsWhileVictimsEndAndForAWhileAfter(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.setNode("a", newPod("low", 0, withPriority(-1), func(pod *corev1.Pod) { terminate(pod, time.Hour) }))
		pods, key := f.addPods("vip", 1, nominatedFor("a"))
		f.pass(2 * slotWait)
		f.setNode("a")
		f.pass(slotWait - time.Second)
		if !f.Nominations.Stands(pods[0]) || len(f.Demand()) > 0 {
			f.Fatal("the nomination has ended early")
		}
		f.pass(2 * time.Second)
		f.wantWoken("vip-0")
		if len(f.Nominations.ByNode()) > 0 || f.Demand()[key].Count != 1 {
			f.Error("a nomination that nothing came of holds room, or keeps the pod from getting a node")
		}
	})
}

func TestNominationForANodeThatIsGoneCountsForNothing(t *testing.T) {
	runFixture(t, func(f *fixture) {
		_, never := f.addPods("never", 1, nominatedFor("gone"))
		_, later := f.addPods("later", 1, nominatedFor("a"))
		if demand := f.Demand(); demand[never].Count != 1 || demand[later].Count != 0 {
			f.Errorf("demand is %+v", demand)
		}
		f.nodes.Delete("a")
		f.pass(time.Second)
		if f.Demand()[later].Count != 1 {
			f.Error("the pod gets no node")
		}
	})
}

func TestOurNominationHoldsBeforeThePodShowsIt(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods, _ := f.addPods("vip", 1)
		f.Rejected(pods[0], Rejection{NoRoom: true, Nominated: "a"})
		f.Observe(pods[0])
		if len(f.Nominations.ByNode()["a"]) != 1 {
			f.Error("an older version of the pod ended its nomination")
		}
		f.Rejected(pods[0], Rejection{NoRoom: true, LostNomination: true})
		if len(f.Nominations.ByNode()) > 0 {
			f.Error("a lost nomination holds room")
		}
	})
}

func terminate(pod *corev1.Pod, grace time.Duration) {
	pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(metav1.NewTime(time.Now().Add(grace))), new(int64(grace.Seconds()))
}

func TestPodsThatEndLaterKeepNoNominationAlive(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods, _ := f.addPods("vip", 1, nominatedFor("a"))
		for n := range 4 {
			f.pass(slotWait / 2)
			f.setNode("a", newPod("job", n, withPriority(-1), func(pod *corev1.Pod) { terminate(pod, time.Minute) }))
		}
		f.pass(time.Second)
		if f.Nominations.Stands(pods[0]) {
			f.Error("the pod never gets a node")
		}
	})
}

func TestOnlyOurPreemptionLastsThroughTheBinding(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.setNode("b")
		pods, _ := f.addPods("db", 2)
		f.Rejected(pods[0], Rejection{NoRoom: true, Nominated: "a"})
		for i, node := range []string{"a", "b"} {
			f.Assume(pods[i], node)
			f.Observe(newPod("db", i, nominatedFor(node)))
		}
		if !f.Nominations.Preempting("a") || f.Nominations.Preempting("b") {
			f.Errorf("preempting on a: %t, on b: %t", f.Nominations.Preempting("a"), f.Nominations.Preempting("b"))
		}
		f.Observe(newPod("db", 0, boundTo("a")))
		if f.Nominations.Preempting("a") {
			f.Error("the preemption outlasts the binding")
		}
	})
}
