package slot

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
)

// fail plays an attempt that finds no node, and reports whether the pod was let preempt any pod.
func (r *fixture) fail(pod *corev1.Pod, victims bool) bool {
	may, rejection := r.AskToPreempt(pod) == AnyVictims, Rejection{NoRoom: true}
	if may && victims {
		rejection.Nominated = "a"
	}
	r.Rejected(pod, rejection)
	return may
}

func TestOnlyPodsThatNoPoolHelpsPreempt(t *testing.T) {
	runFixture(t, func(r *fixture) {
		pods, key := r.addPods("vip", 2)
		if r.fail(pods[0], true) || r.fail(pods[1], true) {
			r.Fatal("a pod preempted before the planner had spoken")
		}
		r.publishGroup(key, GroupSlots{Open: 1, Since: time.Now(), Unschedulable: "limits"})
		r.wantWoken("vip-1")
		if r.Route(pods[0]).Unschedulable || r.fail(pods[0], true) {
			r.Error("the pod that a node was bought for preempted too")
		}
		if !r.Route(pods[1]).Unschedulable || !r.fail(pods[1], true) {
			r.Error("the pod beyond the limits did not preempt")
		}
		// The nomination has yet to reach the informer.
		if asked := r.BeginPlanning([]nodeless.Key{key})[key]; len(asked) != 1 || asked[0] != pods[0] {
			r.Errorf("the planner is asked about %d pods", len(asked))
		}
	})
}

func TestNobodyPreemptsWhileBeingPlannedFor(t *testing.T) {
	runFixture(t, func(r *fixture) {
		pods, key := r.addPods("vip", 1)
		r.publishGroup(key, GroupSlots{Unschedulable: "limits"})
		r.BeginPlanning([]nodeless.Key{key})
		if r.fail(pods[0], true) {
			r.Error("the pod preempted while a node might be bought for it")
		}
		r.EndPlanning()
		r.pass(time.Second)
		r.wantWoken("vip-0")
	})
}

func TestPodWithoutVictimsStillWantsANode(t *testing.T) {
	runFixture(t, func(r *fixture) {
		pods, key := r.addPods("web", 1)
		r.publishGroup(key, GroupSlots{Unschedulable: "limits"})
		if !r.fail(pods[0], false) || r.Demand()[key].Count != 1 {
			r.Errorf("demand is %+v", r.Demand())
		}
	})
}

func TestPreemptionAfterTheWaitGivesUpTheSlot(t *testing.T) {
	runFixture(t, func(r *fixture) {
		pods, key := r.addPods("vip", 1)
		r.fail(pods[0], true)
		r.publishGroup(key, GroupSlots{Open: 1, Since: time.Now()})
		r.pass(preemptionWait - time.Second)
		if r.fail(pods[0], true) {
			r.Fatal("the pod preempted early")
		}
		r.takeWoken()
		r.pass(time.Second)
		r.wantWoken("vip-0")
		if !r.fail(pods[0], true) || len(r.Demand()) != 0 {
			r.Errorf("demand is %+v", r.Demand())
		}
	})
}

func TestLostNominationBringsBackTheDemand(t *testing.T) {
	runFixture(t, func(r *fixture) {
		pods, key := r.addPods("vip", 1)
		r.publishGroup(key, GroupSlots{Unschedulable: "limits"})
		r.fail(pods[0], true)
		r.Observe(newPod("vip", 0, func(pod *corev1.Pod) { pod.Status.NominatedNodeName = "a" }))
		if len(r.Nominated()["a"]) != 1 {
			r.Error("the planner would give the pod's room away")
		}
		r.Observe(pods[0])
		if !r.Demand()[key].Stuck {
			r.Error("no node is wanted")
		}
	})
}

func TestNoWaitPreemptsFirstAndBuysSecond(t *testing.T) {
	runFixture(t, func(r *fixture) {
		r.mu.Lock()
		r.PreemptionWait = 0
		r.mu.Unlock()
		pods, key := r.addPods("vip", 1)
		if !r.fail(pods[0], false) {
			r.Fatal("the pod did not try to preempt")
		}
		r.publishGroup(key, GroupSlots{Open: 1, Since: time.Now()})
		if r.fail(pods[0], true) {
			r.Error("the pod preempted although its node is on its way")
		}
	})
}

func withPriority(priority int32) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Spec.Priority = &priority }
}

func boundTo(node string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Spec.NodeName = node }
}

func (r *fixture) wantVictims(pod *corev1.Pod, want Victims) {
	r.Helper()
	if got := r.AskToPreempt(pod); got != want {
		r.Errorf("%s may preempt the victims %d, want %d", pod.Name, got, want)
	}
}

func TestPlaceholdersArePreemptedAtOnceAndNobodyElse(t *testing.T) {
	runFixture(t, func(r *fixture) {
		pods, key := r.addPods("web", 2)
		r.wantVictims(pods[0], NoVictims)
		placeholders, _ := r.addPods("spare", 1, withPriority(-1), boundTo("a"))
		r.wantVictims(pods[0], Placeholders)
		r.Rejected(pods[0], Rejection{NoRoom: true, Nominated: "a"})
		if d := r.Demand()[key]; d.Stuck || d.Count != 1 {
			r.Errorf("a node is bought for a pod that has preempted, or on its word: %+v", d)
		}
		// Should the room be lost, the nomination gives no right to other victims.
		r.Forget(placeholders[0])
		r.wantVictims(pods[0], Placeholders)
		r.wantVictims(pods[1], NoVictims)
	})
}

func TestCriticalPodsNeverWait(t *testing.T) {
	runFixture(t, func(r *fixture) {
		pods, key := r.addPods("dns", 2, withPriority(systemCritical))
		r.publishGroup(key, GroupSlots{Open: 2, Since: time.Now()})
		r.BeginPlanning([]nodeless.Key{key})
		for _, pod := range pods {
			if route := r.Route(pod); route.AwaitsNode || route.Parked || !route.PlannedAt.IsZero() {
				r.Errorf("the route is %+v", route)
			}
			r.wantVictims(pod, AnyVictims)
		}
		highest, _ := r.addPods("vip", 1, withPriority(1_000_000_000))
		r.wantVictims(highest[0], NoVictims)
	})
}
