package disruption_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
)

func everywhere(*corev1.Node) bool { return true }

func onRelease2(node *corev1.Node) bool { return node.Labels["release"] == "2" }

func TestDriftGoesInTurnsWithoutAPDB(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool()
		machines := w.Machines(pool, 2)
		web := w.ReplicaSet("web", slices.Repeat(machines, 4))
		w.EditPool(pool, relabel)
		w.Within(3*time.Minute, "the nodes are gone", func() bool { return fake.Count(machines, fake.Machine.Gone) == 2 })
		w.Pass(4 * time.Minute)
		w.Check(web.FewestReady() == 6 && web.Ready() == 8, "%d of 8 replicas were Ready at the worst, and %d are now", web.FewestReady(), web.Ready())
		w.Check(fake.Now(w, pool).Annotations[workload.Annotation] == "", "the record outlasts the recovery")
	})
}

func TestBrakeHoldsWhileSuccessorsFailAndAcrossRestarts(t *testing.T) {
	for name, c := range map[string]struct {
		behaviour fake.ReplicaBehaviour
		grace     karpv1.Duration
		budget    string
		left      int
		says      string
	}{
		"never created":               {fake.ReplicaBehaviour{Refused: true}, "", "100%", 7, "cannot be created: exceeded quota"},
		"never bound":                 {fake.ReplicaBehaviour{Unschedulable: true}, "", "100%", 6, "only 6 of the 8"},
		"never Ready":                 {fake.ReplicaBehaviour{FailsOn: everywhere}, "", "100%", 6, "only 6 of the 8"},
		"never Ready, a grace period": {fake.ReplicaBehaviour{FailsOn: everywhere}, "2m", "1", 6, "only 6 of the 8"},
	} {
		t.Run(name, func(t *testing.T) {
			fake.Run(t, func(w *fake.World) {
				w.Start()
				pool := w.Pool(fake.GracePeriod(c.grace), fake.Budgets(only(c.budget)))
				machines := w.Machines(pool, 8)
				web := w.ReplicaSet("web", machines)
				web.Set(c.behaviour)
				w.EditPool(pool, relabel)
				for range 3 {
					w.Pass(6 * time.Minute)
					w.Start()
				}
				w.Check(web.FewestReady() == c.left, "%d of 8 replicas were left, want %d", web.FewestReady(), c.left)
				kept := web.Pods()[slices.IndexFunc(web.Pods(), workload.Serves)]
				err := w.Env.Workloads.View().Brake(kept, workload.Drain{Motive: workload.Renewal})
				w.Check(err != nil && strings.Contains(err.Error(), c.says), "the brake says %v, want %q", err, c.says)

				web.Set(fake.ReplicaBehaviour{})
				w.Within(20*time.Minute, "the drift ends", func() bool { return fake.Count(machines, fake.Machine.Gone) == 8 })
			})
		})
	}
}

func TestUndoingABadChangeMendsTheWorkloadWithinABudgetOfOne(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool(fake.Budgets(only("1")))
		old := w.Machine(pool)
		web := w.ReplicaSet("web", slices.Repeat([]fake.Machine{old}, 4))
		web.Set(fake.ReplicaBehaviour{FailsOn: onRelease2})
		w.EditPool(pool, relabel)
		w.Pass(5 * time.Minute)
		w.Check(old.Deleted() && web.Ready() == 3, "%d replicas are Ready", web.Ready())
		w.WantEvent(old.Node.Name, "FailedDraining", "pods of shop/ReplicaSet/web were moved")

		w.EditPool(pool, func(pool *karpv1.NodePool) { pool.Spec.Template.Labels = nil })
		w.Within(5*time.Minute, "the old node is gone and all are Ready", func() bool { return old.Gone() && web.Ready() == 4 })
		w.Check(web.FewestReady() == 3, "%d replicas were Ready at the worst", web.FewestReady())
	})
}

func TestWorkloadThatWasBrokenHoldsUpNoDrift(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool(fake.Budgets(only("1")))
		machines := w.Machines(pool, 2)
		web := w.ReplicaSet("web", slices.Repeat(machines, 2))
		web.Set(fake.ReplicaBehaviour{FailsOn: func(node *corev1.Node) bool { return !onRelease2(node) }})
		// Each node has one replica that is Ready and one that is not.
		for _, pod := range web.Pods()[:2] {
			fake.Edit(w, pod, func(pod *corev1.Pod) { pod.Status.Conditions = nil })
		}
		w.Pass(2 * time.Minute)
		err := w.Executor.Check(underutilized, machines[0].Claim)
		w.Check(err != nil && strings.Contains(err.Error(), "2 of 4 replicas unavailable"), "consolidation is told %v", err)
		w.EditPool(pool, relabel)
		w.Within(5*time.Minute, "the drift has mended it", func() bool { return fake.Count(machines, fake.Machine.Gone) == 2 && web.Ready() == 4 })
		w.Check(web.FewestReady() > 0, "%d replicas were Ready at the worst", web.FewestReady())
	})
}

func TestEverythingStopsWhileManyWorkloadsFail(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool, other := w.Pool(), w.Pool(fake.ConsolidateAfter("0s"))
		first := w.Machine(pool)
		var failing []*fake.ReplicaSet
		for i := range 5 {
			failing = append(failing, w.ReplicaSet(fmt.Sprint("app-", i), []fake.Machine{first}))
			failing[i].Set(fake.ReplicaBehaviour{Unschedulable: true})
		}
		w.EditPool(pool, relabel)
		w.Pass(3 * time.Minute)
		w.Start()
		machines := w.Machines(other, 2)
		healthy := w.ReplicaSet("healthy", machines[:1])
		w.EditPool(other, relabel)
		w.Pass(5 * time.Minute)
		w.Check(machines[0].Untouched() && healthy.FewestReady() == 1 && machines[1].Gone(), "a pod was moved, or an empty node was kept")
		w.WantEvent(other.Name, "DisruptionStopped", "fail in 5 workloads")
		w.Check(testutil.ToFloat64(meter.DisruptionStopped) == 1 && testutil.ToFloat64(meter.FailingWorkloads) == 5, "the metrics do not show the stop")

		for _, set := range failing {
			set.Set(fake.ReplicaBehaviour{})
		}
		w.Within(5*time.Minute, "the drift goes on", machines[0].Gone)
		w.Check(testutil.ToFloat64(meter.DisruptionStopped) == 0, "the metric still shows the stop")
	})
}

// Kubernetes deletes a namespace's pods before its ReplicaSets, and refuses their successors.
func TestWorkloadsOfANamespaceThatIsBeingDeletedDoNotFail(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool()
		m := w.Machine(pool)
		for i := range 5 {
			w.ReplicaSet(fmt.Sprint("app-", i), []fake.Machine{m}).Set(fake.ReplicaBehaviour{Unschedulable: true})
		}
		w.EditPool(pool, relabel)
		w.Within(5*time.Minute, "the stop", func() bool { return len(w.Env.Workloads.View().Failing) == 5 })
		fake.Add(w, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: fake.Namespace, DeletionTimestamp: new(metav1.Now()), Finalizers: []string{"example.com/slow"}}})
		w.Within(15*time.Second, "the end of the stop", func() bool { return len(w.Env.Workloads.View().Failing) == 0 })
	})
}

func TestDamagedRecordsAreReportedAndRemoved(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool(func(pool *karpv1.NodePool) { pool.Annotations = map[string]string{workload.Annotation: "{"} })
		w.Pass(15 * time.Second)
		w.WantEvent(pool.Name, "InvalidEvictionRecords", workload.Annotation)
		w.Check(fake.Now(w, pool).Annotations[workload.Annotation] == "", "the annotation stays")
	})
}

func TestSuccessorsThatCrashAfterTheyWereReadyStopTheDrift(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool(fake.Budgets(only("1")))
		machines := w.Machines(pool, 4)
		web := w.ReplicaSet("web", machines)
		w.EditPool(pool, relabel)
		w.Within(2*time.Minute, "the first eviction", machines[slices.IndexFunc(machines, func(m fake.Machine) bool {
			return !slices.ContainsFunc(machines, func(other fake.Machine) bool { return other.Claim.Name < m.Claim.Name })
		})].Deleted)
		// No other node is chosen while the successor is Ready.
		w.EditPool(pool, fake.Budgets(only("0")))
		w.Pass(time.Minute)
		web.Set(fake.ReplicaBehaviour{FailsOn: everywhere})
		fake.Edit(w, web.Pods()[3], func(pod *corev1.Pod) { pod.Status.Conditions[0].Status = corev1.ConditionFalse })
		w.Pass(2 * time.Minute)
		w.EditPool(pool, fake.Budgets(only("1")))
		w.Pass(15 * time.Minute)
		w.Check(web.FewestReady() == 3, "%d of 4 replicas were left", web.FewestReady())
	})
}

func TestDeletingThePoolForcesADrainThatTheBrakeHolds(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool()
		m := w.Machine(pool)
		w.ReplicaSet("web", slices.Repeat([]fake.Machine{m}, 4)).Set(fake.ReplicaBehaviour{Unschedulable: true})
		w.EditPool(pool, relabel)
		w.Pass(10 * time.Minute)
		w.Check(m.Deleted() && m.Running(), "the brake does not hold the drain")
		w.Delete(pool)
		w.Within(time.Minute, "the node is gone", m.Gone)
	})
}

func TestBrakeStillHoldsOnceThePoolThatBeganTheEvictionsIsDeleted(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		first, second := w.Pool(), w.Pool()
		web := w.ReplicaSet("web", append(w.Machines(second, 3), w.Machine(first)))
		web.Set(fake.ReplicaBehaviour{FailsOn: everywhere})
		w.EditPool(first, relabel)
		w.Within(5*time.Minute, "a replica is lost", func() bool { return web.Ready() == 3 })
		w.Delete(first)
		w.Pass(5 * time.Minute)
		w.Start()
		w.EditPool(second, relabel)
		w.Pass(10 * time.Minute)
		w.Check(web.FewestReady() == 3, "%d of 4 replicas were left, want 3", web.FewestReady())

		web.Set(fake.ReplicaBehaviour{})
		w.Within(30*time.Minute, "the record ends", func() bool { return fake.Now(w, second).Annotations[workload.Annotation] == "" })
	})
}

func TestMoveWaitsForAPDBThatAnOperatorTightensAfterAnEviction(t *testing.T) {
	for _, disrupted := range []bool{true, false} {
		fake.Run(t, func(w *fake.World) {
			w.Start()
			machines := w.Machines(w.Pool(), 3)
			w.ReplicaSet("web", machines)
			pdb := w.PDB(1)
			w.Pass(fake.Moment)
			if disrupted {
				merge(w, machines[0])
				w.Pass(fake.BootTime / 2)
			}
			outcome := merge(w, machines[1])
			w.Within(time.Minute, "the first eviction", func() bool { return !disrupted || fake.Now(w, pdb).Status.DisruptionsAllowed == 0 })
			fake.Edit(w, pdb, func(pdb *policyv1.PodDisruptionBudget) {
				pdb.Status.ExpectedPods, pdb.Status.DesiredHealthy, pdb.Status.DisruptionsAllowed = 3, 3, 0
				pdb.Status.Conditions = []metav1.Condition{{Type: policyv1.DisruptionAllowedCondition, Status: metav1.ConditionFalse, LastTransitionTime: metav1.Now()}}
			})
			w.Pass(fake.BootTime + time.Minute)
			w.Check((len(outcome) == 0) == disrupted, "after an eviction: %t, but %d moves have ended", disrupted, len(outcome))
			fake.Edit(w, pdb, fake.Allow(1))
			w.Pass(time.Minute)
			w.Check(machines[1].Deleted() == disrupted, "after an eviction: %t, but the move ends with %v", disrupted, <-outcome)
		})
	}
}
