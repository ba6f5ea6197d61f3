package slot

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// denied has admission deny the binding of a pending pod, and then has the scheduler find it no other node.
func (r *fixture) denied(node string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web", UID: "web"}, Spec: corev1.PodSpec{SchedulerName: ours}}
	r.Observe(pod)
	r.Assume(pod, true)
	r.Unassume(pod, node)
	r.Rejected(pod, Rejection{Denial: "no"})
	r.Rejected(pod, Rejection{NoRoom: true, RoomWasHeld: true})
	return pod
}

func TestDenialIsForgottenEverMoreSlowly(t *testing.T) {
	runFixture(t, func(r *fixture) {
		wantFor := func(length time.Duration) {
			t.Helper()
			key := r.Key(r.denied("a"))
			time.Sleep(length - time.Second)
			if r.takeWoken(); !r.Refusals.Denying(key).Has("a") || r.Refusals.By("a")[key].Reason != "no" {
				t.Fatalf("the denial did not stand for %s", length)
			}
			time.Sleep(2 * time.Second)
			if r.wantWoken("web"); r.Refusals.Denying(key) != nil || r.Refusals.By("a") != nil {
				t.Fatalf("the denial stands after %s", length)
			}
		}
		for _, minutes := range []int{5, 10, 20, 30, 30} {
			wantFor(time.Duration(minutes) * time.Minute)
		}
		time.Sleep(maxRefusalTime + time.Second)
		wantFor(minRefusalTime)
	})
}

func TestRefusalEndsWhenTheNodeChangesOrTakesAPod(t *testing.T) {
	runFixture(t, func(r *fixture) {
		r.denied("a")
		pod := r.denied("b")
		r.ForgetRefusalsBy("a")
		time.Sleep(time.Second)
		if r.wantWoken("web"); r.Refusals.By("a") != nil || r.Refusals.By("b") == nil {
			t.Errorf("the group is denied %v", r.Refusals.Denying(r.Key(pod)))
		}
		bound := pod.DeepCopy()
		bound.Spec.NodeName = "b"
		if r.Observe(bound); r.Refusals.By("b") != nil {
			t.Error("a node that has taken a pod still counts as refusing it")
		}
	})
}

func TestOnlyADenialKeepsTheSchedulerOffANode(t *testing.T) {
	var refusals Refusals
	refusals.Add("web", "a", Refusal{Certainty: Confirmed})
	refusals.Add("web", "b", Refusal{Certainty: Tentative})
	refusals.Add("web", "b", Refusal{Certainty: Denied})
	refusals.Add("web", "b", Refusal{Certainty: Tentative})
	if nodes := refusals.Denying("web"); len(nodes) != 1 || !nodes.Has("b") {
		t.Errorf("got %v", nodes)
	}
}

func TestIsDenial(t *testing.T) {
	for message, want := range map[string]bool{
		`admission webhook "licence.example.com" denied the request: no licence`:                           true,
		`pods "web" is forbidden: ValidatingAdmissionPolicy 'p' with binding 'b' denied request: not here`: true,
		`admission webhook "licence.example.com" does not support dry run`:                                 false,
		`pods "web" is forbidden: User "us" cannot create resource "pods/binding"`:                         false,
		`Internal error occurred: failed calling webhook "licence.example.com": connection refused`:        false,
	} {
		if IsDenial(errors.New(message)) != want {
			t.Errorf("%s: want %t", message, want)
		}
	}
}
