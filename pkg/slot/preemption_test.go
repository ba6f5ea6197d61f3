package slot

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
)

// fail plays an attempt that finds no node, and reports whether the pod was let preempt any pod.
func (f *fixture) fail(pod *corev1.Pod, victims bool) bool {
	may, rejection := f.AskToPreempt(pod) == AnyVictims, Rejection{NoRoom: true}
	if may && victims {
		rejection.Nominated = "a"
	}
	f.Rejected(pod, rejection)
	return may
}

func TestOnlyPodsThatNoPoolHelpsPreempt(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods, key := f.addPods("vip", 2)
		if f.fail(pods[0], true) || f.fail(pods[1], true) {
			f.Fatal("a pod preempted before the planner had spoken")
		}
		f.publishGroup(key, GroupSlots{Open: 1, Since: time.Now(), Unschedulable: "limits"})
		f.wantWoken("vip-1")
		if f.AssignRoute(pods[0]).Unschedulable || f.fail(pods[0], true) {
			f.Error("the pod that a node was bought for preempted too")
		}
		if !f.AssignRoute(pods[1]).Unschedulable || !f.fail(pods[1], true) {
			f.Error("the pod beyond the limits did not preempt")
		}
		// The nomination has yet to reach the informer.
		if asked := f.BeginPlanning([]nodeless.Key{key})[key]; len(asked) != 1 || asked[0] != pods[0] {
			f.Errorf("the planner is asked about %d pods", len(asked))
		}
	})
}

func TestNobodyPreemptsWhileBeingPlannedFor(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods, key := f.addPods("vip", 1)
		f.publishGroup(key, GroupSlots{Unschedulable: "limits"})
		f.BeginPlanning([]nodeless.Key{key})
		if f.fail(pods[0], true) {
			f.Error("the pod preempted while a node might be bought for it")
		}
		f.EndPlanning()
		f.pass(time.Second)
		f.wantWoken("vip-0")
	})
}

func TestPodWithoutVictimsStillWantsANode(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods, key := f.addPods("web", 1)
		f.publishGroup(key, GroupSlots{Unschedulable: "limits"})
		if !f.fail(pods[0], false) || f.Demand()[key].Count != 1 {
			f.Errorf("demand is %+v", f.Demand())
		}
	})
}

func TestPreemptionAfterTheWaitGivesUpTheSlot(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods, key := f.addPods("vip", 1)
		f.fail(pods[0], true)
		f.publishGroup(key, GroupSlots{Open: 1, Since: time.Now()})
		f.pass(preemptionWait - time.Second)
		if f.fail(pods[0], true) {
			f.Fatal("the pod preempted early")
		}
		f.takeWoken()
		f.pass(time.Second)
		f.wantWoken("vip-0")
		if !f.fail(pods[0], true) || len(f.Demand()) != 0 {
			f.Errorf("demand is %+v", f.Demand())
		}
	})
}

func TestLostNominationBringsBackTheDemand(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods, key := f.addPods("vip", 1)
		f.publishGroup(key, GroupSlots{Unschedulable: "limits"})
		f.fail(pods[0], true)
		f.Observe(newPod("vip", 0, func(pod *corev1.Pod) { pod.Status.NominatedNodeName = "a" }))
		if len(f.Nominations.ByNode()["a"]) != 1 {
			f.Error("the planner would give the pod's room away")
		}
		f.Observe(pods[0])
		if !f.Demand()[key].Stuck {
			f.Error("no node is wanted")
		}
	})
}

func TestNoWaitPreemptsFirstAndBuysSecond(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.mu.Lock()
		f.PreemptionWait = 0
		f.mu.Unlock()
		pods, key := f.addPods("vip", 1)
		if !f.fail(pods[0], false) {
			f.Fatal("the pod did not try to preempt")
		}
		f.publishGroup(key, GroupSlots{Open: 1, Since: time.Now()})
		if f.fail(pods[0], true) {
			f.Error("the pod preempted although its node is on its way")
		}
	})
}

func withPriority(priority int32) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Spec.Priority = &priority }
}

func boundTo(node string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Spec.NodeName = node }
}

func (f *fixture) wantVictims(pod *corev1.Pod, want Victims) {
	f.Helper()
	if got := f.AskToPreempt(pod); got != want {
		f.Errorf("%s may preempt the victims %d, want %d", pod.Name, got, want)
	}
}

func TestPlaceholdersArePreemptedAtOnceAndNobodyElse(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods, key := f.addPods("web", 2)
		f.wantVictims(pods[0], NoVictims)
		placeholders, _ := f.addPods("spare", 1, withPriority(-1), boundTo("a"))
		f.wantVictims(pods[0], Placeholders)
		f.Rejected(pods[0], Rejection{NoRoom: true, Nominated: "a"})
		if d := f.Demand()[key]; d.Stuck || d.Count != 1 {
			f.Errorf("a node is bought for a pod that has preempted, or on its word: %+v", d)
		}
		// Should the room be lost, the nomination gives no right to other victims.
		f.Forget(placeholders[0])
		f.wantVictims(pods[0], Placeholders)
		f.wantVictims(pods[1], NoVictims)
	})
}

func TestCriticalPodsNeverWait(t *testing.T) {
	runFixture(t, func(f *fixture) {
		pods, key := f.addPods("dns", 2, withPriority(systemCritical))
		f.publishGroup(key, GroupSlots{Open: 2, Since: time.Now()})
		f.BeginPlanning([]nodeless.Key{key})
		for _, pod := range pods {
			if route := f.AssignRoute(pod); route.AwaitsNode || route.Parked || !route.PlannedAt.IsZero() {
				f.Errorf("the route is %+v", route)
			}
			f.wantVictims(pod, AnyVictims)
		}
		highest, _ := f.addPods("vip", 1, withPriority(1_000_000_000))
		f.wantVictims(highest[0], NoVictims)
	})
}
