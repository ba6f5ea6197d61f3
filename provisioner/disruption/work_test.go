package disruption_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

func succeed(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded }

func TestDriftWaitsForWork(t *testing.T) {
	for name, c := range map[string]struct {
		pool func(*karpv1.NodePool)
		// ends is how long after the node's creation the work is ended, or zero if it never is.
		ends time.Duration
	}{
		"until it is done":       {fake.GracePeriod(""), 0},
		"up to the grace period": {fake.GracePeriod("30m"), 30*time.Minute + fake.BootTime},
		"up to expiry":           {fake.ExpireAfter("1h"), time.Hour},
	} {
		for kind, change := range map[string]func(*corev1.Pod){"Job": fake.OfJob, "bare pod": fake.Bare} {
			t.Run(kind+" "+name, func(t *testing.T) {
				fake.Run(t, func(w *fake.World) {
					w.Start()
					pool := w.Pool(c.pool)
					m := w.Machine(pool)
					pod := m.Pod("work", change)
					w.Pass(fake.Moment)
					w.EditPool(pool, relabel)
					w.Pass(80 * time.Minute)
					if c.ends > 0 {
						after := w.Removal(pod).At.Sub(m.Claim.CreationTimestamp.Time)
						w.Check((after-c.ends).Abs() < time.Minute && m.Gone(), "the work was ended after %s, want %s", after, c.ends)
						return
					}
					w.Check(m.Untouched() && w.Removal(pod).At.IsZero(), "the node did not wait")
					w.WantInstances(1, 1)
					w.WantEvent(m.Node.Name, "DisruptionBlocked", "pod shop/work")
					fake.Edit(w, pod, succeed)
					w.Within(time.Minute, "the node is gone", m.Gone)
				})
			})
		}
	}
}

func TestWorkThatArrivesDuringADrainByChoiceIsWaitedFor(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool(fake.GracePeriod("20s"), fake.ConsolidateAfter("0s")))
		w.Within(time.Minute, "the empty node is deleted", m.Deleted)
		pod := m.Pod("work", fake.OfJob, fake.TolerateAll)
		w.Pass(time.Hour)
		w.Check(m.Running() && w.Removal(pod).At.IsZero(), "the work was lost to save money")
		fake.Edit(w, pod, succeed)
		w.Within(time.Minute, "the node is gone", m.Gone)
	})
}

func TestUsersDeletionDuringAMoveIsNotByChoice(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool(fake.GracePeriod("10m")))
		m.Pod("web")
		w.Pass(fake.Moment)
		merge(w, m)
		w.PDB(0)
		w.Delete(m.Claim)
		w.Within(11*time.Minute, "the grace period ends the drain", m.Gone)
	})
}

func TestTerminatingWorkerGetsItsTime(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool(fake.GracePeriod("20s"), fake.ConsolidateAfter("5s")))
		worker := m.Pod("worker", fake.DoNotDisrupt("true"), func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = new(int64(600)) })
		w.Pass(fake.Moment)
		w.Delete(worker)
		w.Pass(599 * time.Second)
		w.Check(m.Untouched(), "the node went as empty")
		w.Within(time.Minute, "the node is gone", m.Gone)
	})
}

func takesAnHourToEnd(pod *corev1.Pod) {
	pod.Spec.TerminationGracePeriodSeconds = new(int64(time.Hour.Seconds()))
}

func TestPodThatIsSlowToEndKeepsItsNodeFromConsolidation(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := busyMachines(w, w.Pool(), 1)[0]
		w.Delete(m.Pod("web"))
		w.Delete(m.Pod("logs", fake.OwnedBy("DaemonSet"), takesAnHourToEnd))
		w.Pass(fake.Moment)
		w.Must(w.Executor.Check(underutilized, m.Claim))

		worker := m.Pod("worker", takesAnHourToEnd)
		w.Delete(worker)
		w.Pass(fake.Moment)
		until := fake.Now(w, worker).DeletionTimestamp.Add(-5 * time.Minute)
		blocked, is := errors.AsType[*workload.BlockedError](w.Executor.Check(underutilized, m.Claim))
		w.Check(is && blocked.Pod == "shop/worker" && blocked.Until.Equal(until), "consolidation is told %#v", blocked)
		w.Must(w.Executor.Check(karpv1.DisruptionReasonDrifted, m.Claim))
		w.Must(w.Executor.Check(workload.ReasonUndersized, m.Claim))
		w.Pass(time.Until(until))
		w.Must(w.Executor.Check(underutilized, m.Claim))
	})
}

func TestConsolidationWaitsBrieflyForAPodThatBeginsALongTermination(t *testing.T) {
	for _, endsEarly := range []bool{true, false} {
		fake.Run(t, func(w *fake.World) {
			w.Start()
			m := busyMachines(w, w.Pool(), 1)[0]
			worker := m.Pod("worker", takesAnHourToEnd)
			w.Pass(fake.Moment)
			outcome := merge(w, m)
			w.Delete(worker)
			w.Pass(fake.BootTime + time.Minute)
			w.Check(len(outcome) == 0, "the move did not wait")
			if endsEarly {
				fake.Edit(w, worker, succeed)
			}
			w.Within(2*time.Minute, "the move ends", func() bool { return len(outcome) > 0 })
			w.Check(m.Deleted() == endsEarly, "the pod ends early: %t, and the move ends with %v", endsEarly, <-outcome)
		})
	}
}

func TestDriftTakesANodeLastWhosePodIsSlowToEnd(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool(fake.Budgets(only("1")))
		slow, busy := w.Machine(pool), busyMachines(w, pool, 1)[0]
		w.Delete(slow.Pod("worker", takesAnHourToEnd))
		w.EditPool(pool, frozen, relabel)
		w.Pass(fake.Moment)
		w.EditPool(pool, fake.Budgets(only("1")))
		w.Within(5*time.Minute, "the other node is gone", busy.Gone)
		w.Within(time.Minute, "the slow node is deleted", slow.Deleted)
	})
}

func TestBlockedAndNotReadyNodesKeepNoEmptyNode(t *testing.T) {
	for budget, goes := range map[string]bool{"10%": true, "0": false} {
		fake.Run(t, func(w *fake.World) {
			w.Start()
			pool := w.Pool(fake.Budgets(only(budget)))
			machines := w.Machines(pool, 5)
			machines[0].Pod("train", fake.DoNotDisrupt("true"))
			w.Pass(fake.Moment)
			w.Delete(machines[0].Claim)
			for _, m := range machines[1:3] {
				fake.Edit(w, m.Node, fake.Ready(corev1.ConditionFalse))
			}
			w.EditPool(pool, fake.ConsolidateAfter("0s"))
			w.Pass(2 * time.Minute)
			gone := fake.Count(machines, fake.Machine.Gone)
			w.Check(machines[0].Running() && (gone == 4) == goes && (gone == 0) != goes, "with a budget of %s, %d of the 4 empty nodes are gone", budget, gone)
		})
	}
}

func TestSlowPoolFinishesItsDriftWithOneReplacement(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool()
		m := busyMachines(w, pool, 1)[0]
		starting := corev1.Taint{Key: "starting", Effect: corev1.TaintEffectNoSchedule}
		w.EditPool(pool, func(pool *karpv1.NodePool) { pool.Spec.Template.Spec.StartupTaints = []corev1.Taint{starting} })
		w.Pass(40 * time.Minute)
		fake.Edit(w, w.NodeOf(replacementOf(w, m)), func(node *corev1.Node) { provisioner.RemoveTaint(node, starting) })
		w.Within(time.Minute, "the node is gone", m.Gone)
		w.WantInstances(2, 1)
	})
}

func TestMoveEndsIfAReplacementThatRunsPodsNeverInitializes(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool()
		m := busyMachines(w, pool, 1)[0]
		w.EditPool(pool, func(pool *karpv1.NodePool) {
			pool.Spec.Template.Spec.StartupTaints = []corev1.Taint{{Key: "starting", Effect: corev1.TaintEffectNoSchedule}}
		})
		w.Pass(5 * time.Minute)
		replacement := replacementOf(w, m)
		m.Pod("tolerant", func(pod *corev1.Pod) { pod.Spec.NodeName = w.NodeOf(replacement).Name })
		w.Within(provisioner.MaxInitializationTime+10*time.Minute, "the move is rolled back", m.Untouched)
		w.WantEvent(m.Node.Name, "DisruptionBlocked", "is not ready")
		w.Pass(20 * time.Minute)
		w.WantInstances(2, 2)
		w.WantEvent(m.Node.Name, "DisruptionBlocked", "a replacement might not either")
	})
}

func TestOtherSchedulersTolerantPodsAreNotConsolidatedBeyondTheirLimit(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		machines := w.Machines(w.Pool(), 3)
		w.ReplicaSet("theirs", []fake.Machine{machines[0], machines[0], machines[1]}, fake.TolerateAll)
		w.ReplicaSet("ours", []fake.Machine{machines[2], machines[2]}, fake.TolerateAll, func(pod *corev1.Pod) { pod.Spec.SchedulerName = "ours" })
		err := w.Executor.Check(underutilized, machines[0].Claim)
		w.Check(err != nil && strings.Contains(err.Error(), "its successor could come back"), "two pods of three may go at once: %v", err)
		w.Must(w.Executor.Check(underutilized, machines[1].Claim))
		w.Must(w.Executor.Check(underutilized, machines[2].Claim))
	})
}

func TestZoneIsLeftByAllOfItsNodesTogether(t *testing.T) {
	for budget, goes := range map[string]bool{"2": true, "1": false} {
		fake.Run(t, func(w *fake.World) {
			w.Start()
			pool := w.Pool(fake.Budgets(only(budget)))
			machines := busyMachines(w, pool, 2)
			w.Room.FewestNodes.Store(2)
			w.EditPool(pool, func(pool *karpv1.NodePool) {
				pool.Spec.Template.Spec.Requirements = []karpv1.Requirement{{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpNotIn, Values: []string{fake.Zone}}}
			})
			if goes {
				w.Within(2*time.Minute, "both nodes go", func() bool { return fake.Count(machines, fake.Machine.Deleted) == 2 })
				return
			}
			w.Pass(2 * time.Minute)
			w.WantEvent(machines[0].Node.Name, "DisruptionBlocked", "only if all 2 nodes there go at once")
			w.WantInstances(2, 2)
		})
	}
}
