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
	runFixture(t, func(r *fixture) {
		daemon := func(pod *corev1.Pod) {
			pod.Spec.SchedulerName = corev1.DefaultSchedulerName
			pod.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", Controller: new(true)}}
		}
		r.addPods("agent", 1, daemon, nominatedFor("a"))
		pods, _ := r.addPods("web", 1)
		r.Rejected(pods[0], Rejection{NoRoom: true, RoomWasHeld: true})
		if len(r.Nominated()["a"]) != 1 {
			r.Fatal("the nomination holds no room")
		}
		r.Observe(newPod("agent", 0, daemon, boundTo("b")))
		r.pass(time.Second)
		r.wantWoken("web-0")
		if len(r.Nominated()) > 0 {
			r.Error("the room is still held")
		}
	})
}

func TestNominationStandsWhileVictimsEndAndForAWhileAfter(t *testing.T) {
	runFixture(t, func(r *fixture) {
		r.setNode("a", newPod("low", 0, withPriority(-1), func(pod *corev1.Pod) { terminate(pod, time.Hour) }))
		pods, key := r.addPods("vip", 1, nominatedFor("a"))
		r.pass(2 * slotWait)
		r.setNode("a")
		r.pass(slotWait - time.Second)
		if !r.NominationStands(pods[0]) || len(r.Demand()) > 0 {
			r.Fatal("the nomination has ended early")
		}
		r.pass(2 * time.Second)
		r.wantWoken("vip-0")
		if len(r.Nominated()) > 0 || r.Demand()[key].Count != 1 {
			r.Error("a nomination that nothing came of holds room, or keeps the pod from getting a node")
		}
	})
}

func TestNominationForANodeThatIsGoneCountsForNothing(t *testing.T) {
	runFixture(t, func(r *fixture) {
		_, never := r.addPods("never", 1, nominatedFor("gone"))
		_, later := r.addPods("later", 1, nominatedFor("a"))
		if demand := r.Demand(); demand[never].Count != 1 || demand[later].Count != 0 {
			r.Errorf("demand is %+v", demand)
		}
		r.nodes.Delete("a")
		r.pass(time.Second)
		if r.Demand()[later].Count != 1 {
			r.Error("the pod gets no node")
		}
	})
}

func TestOurNominationHoldsBeforeThePodShowsIt(t *testing.T) {
	runFixture(t, func(r *fixture) {
		pods, _ := r.addPods("vip", 1)
		r.Rejected(pods[0], Rejection{NoRoom: true, Nominated: "a"})
		r.Observe(pods[0])
		if len(r.Nominated()["a"]) != 1 {
			r.Error("an older version of the pod ended its nomination")
		}
		r.Rejected(pods[0], Rejection{NoRoom: true, LostNomination: true})
		if len(r.Nominated()) > 0 {
			r.Error("a lost nomination holds room")
		}
	})
}

func terminate(pod *corev1.Pod, grace time.Duration) {
	pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(metav1.NewTime(time.Now().Add(grace))), new(int64(grace.Seconds()))
}

func TestPodsThatEndLaterKeepNoNominationAlive(t *testing.T) {
	runFixture(t, func(r *fixture) {
		pods, _ := r.addPods("vip", 1, nominatedFor("a"))
		for n := range 4 {
			r.pass(slotWait / 2)
			r.setNode("a", newPod("job", n, withPriority(-1), func(pod *corev1.Pod) { terminate(pod, time.Minute) }))
		}
		r.pass(time.Second)
		if r.NominationStands(pods[0]) {
			r.Error("the pod never gets a node")
		}
	})
}

func TestOnlyOurPreemptionLastsThroughTheBinding(t *testing.T) {
	runFixture(t, func(r *fixture) {
		r.setNode("b")
		pods, _ := r.addPods("db", 2)
		r.Rejected(pods[0], Rejection{NoRoom: true, Nominated: "a"})
		for i, node := range []string{"a", "b"} {
			r.Assume(pods[i], true)
			r.Observe(newPod("db", i, nominatedFor(node)))
		}
		if !r.Preempting("a") || r.Preempting("b") {
			r.Errorf("preempting on a: %t, on b: %t", r.Preempting("a"), r.Preempting("b"))
		}
		r.Observe(newPod("db", 0, boundTo("a")))
		if r.Preempting("a") {
			r.Error("the preemption outlasts the binding")
		}
	})
}
