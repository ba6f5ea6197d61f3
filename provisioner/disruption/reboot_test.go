package disruption_test

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

const gpuToleration = 10 * time.Minute

func gpuFails(reason string) func(*corev1.Node) {
	return func(node *corev1.Node) {
		mend(node)
		node.Status.Conditions = append(node.Status.Conditions,
			corev1.NodeCondition{Type: fake.GPUReady, Status: corev1.ConditionFalse, Reason: reason, LastTransitionTime: metav1.Now()})
	}
}

// runWithReboots has a reboot clear every fault, unless the test says otherwise.
func runWithReboots(t *testing.T, test func(w *fake.World)) {
	t.Helper()
	fake.Run(t, func(w *fake.World) {
		w.Options.NodeRepair, w.Options.RebootForRepair = true, true
		w.Cloud.Set(func(b *fake.Behaviour) { b.Rebooted = func(node *corev1.Node) bool { mend(node); return true } })
		w.Start()
		test(w)
	})
}

// makeDue gives a machine a fault that a reboot may clear, and that is tolerated no longer.
func makeDue(w *fake.World, m fake.Machine) {
	fake.Edit(w, m.Node, func(node *corev1.Node) {
		gpuFails("Transient")(node)
		node.CreationTimestamp = metav1.NewTime(time.Now().Add(-gpuToleration))
		node.Status.Conditions[1].LastTransitionTime = node.CreationTimestamp
	})
}

func rebootStage(w *fake.World, m fake.Machine) string {
	if claim := fake.Now(w, m.Claim); claim != nil && condition.Get(claim, karpv1.ConditionRebooting) != nil {
		return condition.Get(claim, karpv1.ConditionRebooting).Reason
	}
	return ""
}

func backInService(w *fake.World, m fake.Machine) bool {
	return m.Untouched() && len(fake.Now(w, m.Node).Spec.Taints) == 0 && !w.Has(m.Claim, karpv1.ConditionRebooting)
}

func TestOnlyAFaultThatMayClearIsRebootedAndOnlyWithTheGateOn(t *testing.T) {
	for _, c := range []struct {
		gate, alsoNotReady bool
		reason             string
		reboots            int
	}{{true, false, "Transient", 1}, {false, false, "Transient", 0}, {true, false, "Fatal", 0}, {true, true, "Transient", 0}} {
		runWithReboots(t, func(w *fake.World) {
			w.Options.RebootForRepair = c.gate
			w.Start()
			m := busyMachines(w, w.Pool(), 1)[0]
			fake.Edit(w, m.Node, func(node *corev1.Node) {
				if gpuFails(c.reason)(node); c.alsoNotReady {
					node.Status.Conditions[0].Status = corev1.ConditionFalse
				}
			})
			w.Pass(gpuToleration - time.Second)
			w.Check(m.Untouched(), "%+v: the node was not given its time", c)
			w.Pass(5 * time.Minute)
			w.Check(w.Cloud.Reboots() == c.reboots && m.Gone() == (c.reboots == 0), "%+v: %d reboots, gone: %t", c, w.Cloud.Reboots(), m.Gone())
			w.WantInstances(2-c.reboots, 1)
		})
	}
}

func TestRebootMendsANodeWhereverTheProcessDies(t *testing.T) {
	for n, crashed := 1, true; crashed && !t.Failed(); n++ {
		runWithReboots(t, func(w *fake.World) {
			m := w.Machine(w.Pool())
			pod, daemon := m.Pod("web"), m.Pod("agent", fake.OwnedBy("DaemonSet"))
			w.Pass(fake.Moment)
			hasCrashed := w.CrashBefore(n)
			makeDue(w, m)
			mended := func() bool {
				if w.Cloud.Reboots() > 0 && len(fake.Now(w, m.Node).Status.Conditions) > 1 {
					w.Check(fake.Now(w, pod) == nil, "crash %d: the node was rebooted under its pod", n)
					w.Check(m.Tainted() && provisioner.HasTaint(fake.Now(w, m.Node), karpv1.TaintRebooting), "crash %d: the node takes pods while it reboots", n)
				}
				return rebootStage(w, m) == karpv1.ReasonRebootSucceeded && backInService(w, m)
			}
			w.Within(2*time.Minute, "the crash or the recovery", func() bool { return hasCrashed() || mended() })
			if crashed = hasCrashed(); crashed {
				w.Start()
				w.Within(2*time.Minute, "the recovery", mended)
			}
			w.Pass(fake.Moment)
			claim := fake.Now(w, m.Claim)
			_, hasBootID := claim.Annotations[karpv1.AnnotationRebootPreBootID]
			w.Check(!hasBootID && len(provisioner.Reboots(claim)) == 1 && w.Cloud.Reboots() <= 2, "crash %d: %d reboots, and the annotations %v", n, w.Cloud.Reboots(), claim.Annotations)
			w.Check(w.Removal(pod).Evicted && w.Removal(daemon).At.IsZero(), "crash %d: the wrong pods were evicted", n)
			w.Check(crashed || n > 8 && w.Cloud.Reboots() == 1, "%d reboots took %d writes", w.Cloud.Reboots(), n-1)
			w.WantInstances(1, 1)
		})
	}
}

func TestNodeIsReplacedOnceARebootHasFailed(t *testing.T) {
	for says, c := range map[string]struct {
		arrange func(*fake.Behaviour)
		after   time.Duration
	}{
		"its condition GPUReady has been False": {func(b *fake.Behaviour) { b.Rebooted = nil }, 20 * time.Minute},
		"it has not booted again":               {func(b *fake.Behaviour) { b.Rebooted = func(*corev1.Node) bool { return false } }, 20 * time.Minute},
		"throttled":                             {func(b *fake.Behaviour) { b.RebootErr = errors.New("throttled") }, 5 * time.Minute},
		"refused":                               {func(b *fake.Behaviour) { b.RebootErr = cloud.ErrRebootRefused }, 0},
	} {
		t.Run(says, func(t *testing.T) {
			runWithReboots(t, func(w *fake.World) {
				w.Cloud.Set(c.arrange)
				m := busyMachines(w, w.Pool(), 1)[0]
				makeDue(w, m)
				w.Pass(c.after)
				w.Check(!m.Deleted() && m.Tainted() == (c.after > 0), "the node was given up early, or takes pods")
				w.Within(2*time.Minute, "the node is gone", m.Gone)
				w.Check(w.Cloud.Reboots() <= 1, "%d reboots", w.Cloud.Reboots())
				w.WantEvent(m.Claim.Name, "RebootFailed", says)
			})
		})
	}
}

func TestThirdFaultInADayIsNotRebootedEvenAfterARestart(t *testing.T) {
	runWithReboots(t, func(w *fake.World) {
		m := w.Machine(w.Pool())
		fake.Edit(w, m.Claim, func(claim *karpv1.NodeClaim) {
			claim.Annotations[provisioner.AnnotationReboots] = "1999-12-30T01:00:00Z,1999-12-30T02:00:00Z"
		})
		for reboots := range 2 {
			makeDue(w, m)
			w.Pass(2 * time.Minute)
			w.Check(backInService(w, m) && w.Cloud.Reboots() == reboots+1, "%d reboots, want %d", w.Cloud.Reboots(), reboots+1)
			w.Start()
		}
		makeDue(w, m)
		w.Within(2*time.Minute, "the node is gone", m.Gone)
		w.Check(w.Cloud.Reboots() == 2, "%d reboots", w.Cloud.Reboots())
	})
}

func TestRebootSpendsTheBudgetAndOutlastsFailedStatusChecks(t *testing.T) {
	runWithReboots(t, func(w *fake.World) {
		w.Cloud.Set(func(b *fake.Behaviour) { b.Rebooted = func(*corev1.Node) bool { return false } })
		m := w.Machines(w.Pool(fake.Budgets(only("1"))), 6)
		makeDue(w, m[0])
		w.Pass(time.Minute)
		makeDue(w, m[1])
		w.Cloud.Set(func(b *fake.Behaviour) {
			b.StatusChecks = []cloud.Interruption{{Kind: cloud.StatusCheckFailed, InstanceID: cloud.InstanceID(m[0].Claim.Status.ProviderID)}}
		})
		w.Pass(5 * time.Minute)
		w.Check(rebootStage(w, m[0]) == karpv1.ReasonRebootIssued && !m[0].Deleted() && m[1].Untouched(), "the first node was removed, or the second did not wait")
	})
}

func TestProtectedPodKeepsANodeFromRebootingUntilAnyGracePeriodEnds(t *testing.T) {
	for _, grace := range []karpv1.Duration{"", "15m"} {
		runWithReboots(t, func(w *fake.World) {
			m := w.Machine(w.Pool(fake.GracePeriod(grace)))
			pod := m.Pod("job", fake.DoNotDisrupt("true"))
			w.Pass(fake.Moment)
			makeDue(w, m)
			w.Pass(14 * time.Minute)
			w.Check(w.Cloud.Reboots() == 0, "grace %q: rebooted early", grace)
			w.Pass(5 * time.Minute)
			w.Check((w.Cloud.Reboots() == 1) == (grace != "") && backInService(w, m) && w.Removal(pod).At.IsZero(), "grace %q: %d reboots", grace, w.Cloud.Reboots())
		})
	}
}

func TestRebootIsCalledOffWhileItDrains(t *testing.T) {
	for says, change := range map[string]func(*fake.World, fake.Machine){
		"not all pods are evicted": func(*fake.World, fake.Machine) {},
		"the node has recovered":   func(w *fake.World, m fake.Machine) { fake.Edit(w, m.Node, mend) },
		"do-not-repair":            func(w *fake.World, m fake.Machine) { fake.Edit(w, m.Node, fake.Annotate(karpv1.AnnotationDoNotRepair)) },
		"turned off":               func(w *fake.World, _ fake.Machine) { w.Options.NodeRepair = false; w.Start() },
	} {
		t.Run(says, func(t *testing.T) {
			runWithReboots(t, func(w *fake.World) {
				m := w.Machine(w.Pool())
				web := w.ReplicaSet("web", []fake.Machine{m, m})
				web.Set(noRoom)
				makeDue(w, m)
				w.Within(time.Minute, "the first eviction", func() bool { return web.Ready() == 1 })
				change(w, m)
				w.Within(11*time.Minute, "the node takes pods again", func() bool { return backInService(w, m) })
				w.Check(w.Cloud.Reboots() == 0 && web.Ready() == 1, "%d reboots, and %d replicas are Ready", w.Cloud.Reboots(), web.Ready())
				w.WantEvent(m.Claim.Name, "DisruptionBlocked", says)
			})
		})
	}
}

func TestRebootThatCouldNeverFinishItsDrainIsNotBegun(t *testing.T) {
	runWithReboots(t, func(w *fake.World) {
		_, m := fullReservation(w, 1)
		web := w.ReplicaSet("web", []fake.Machine{m[0], m[0]})
		makeDue(w, m[0])
		w.Pass(5 * time.Minute)
		w.Check(m[0].Untouched() && web.FewestReady() == 2, "a pod was evicted")
		w.WantEvent(m[0].Claim.Name, "DisruptionBlocked", "is not rebooted: more than 1 of the 2 replicas")
	})
}
