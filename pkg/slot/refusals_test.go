package slot

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// denied has admission deny the binding of a pending pod, and then has the scheduler find it no other node.
func (f *fixture) denied(node string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web", UID: "web"}, Spec: corev1.PodSpec{SchedulerName: ours}}
	f.Observe(pod)
	f.Assume(pod, node)
	f.Unassume(pod, node)
	f.Rejected(pod, Rejection{Denial: "no"})
	f.Rejected(pod, Rejection{NoRoom: true, RoomWasHeld: true})
	return pod
}

func TestDenialIsForgottenEverMoreSlowly(t *testing.T) {
	runFixture(t, func(f *fixture) {
		wantFor := func(length time.Duration) {
			t.Helper()
			key := f.Key(f.denied("a"))
			time.Sleep(length - time.Second)
			if f.takeWoken(); !f.Refusals.Denying(key).Has("a") || f.Refusals.By("a")[key].Reason != "no" {
				t.Fatalf("the denial did not last for %s", length)
			}
			time.Sleep(2 * time.Second)
			if f.wantWoken("web"); f.Refusals.Denying(key) != nil || f.Refusals.By("a") != nil {
				t.Fatalf("the denial is still there after %s", length)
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
	runFixture(t, func(f *fixture) {
		f.denied("a")
		pod := f.denied("b")
		f.Refusals.ForgetNode("a")
		time.Sleep(time.Second)
		if f.wantWoken("web"); f.Refusals.By("a") != nil || f.Refusals.By("b") == nil {
			t.Errorf("the group is denied %v", f.Refusals.Denying(f.Key(pod)))
		}
		bound := pod.DeepCopy()
		bound.Spec.NodeName = "b"
		if f.Observe(bound); f.Refusals.By("b") != nil {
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
