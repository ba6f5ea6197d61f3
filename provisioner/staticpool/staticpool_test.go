package staticpool_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clienttesting "k8s.io/client-go/testing"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

const settle = 2 * time.Minute

func replicas(count int64) func(*karpv1.NodePool) {
	return func(pool *karpv1.NodePool) { pool.Spec.Replicas = &count }
}

func limit(nodes string) func(*karpv1.NodePool) {
	return func(pool *karpv1.NodePool) {
		pool.Spec.Limits = corev1.ResourceList{karpv1.ResourceNodes: resource.MustParse(nodes)}
	}
}

func relabel(pool *karpv1.NodePool) { pool.Spec.Template.Labels = map[string]string{"release": "2"} }

func run(t *testing.T, test func(w *fake.World)) {
	t.Helper()
	fake.Run(t, func(w *fake.World) {
		w.Options.StaticCapacity, w.Options.NodeRepair = true, true
		w.Start()
		test(w)
	})
}

func claims(w *fake.World) []*karpv1.NodeClaim { return fake.List[*karpv1.NodeClaim](w) }

// filled returns a static pool and its machines.
func filled(w *fake.World, count int, changes ...func(*karpv1.NodePool)) (*karpv1.NodePool, []fake.Machine) {
	w.Helper()
	pool := w.Pool(append(changes, replicas(int64(count)))...)
	w.Pass(fake.BootTime + fake.Moment)
	w.WantInstances(count, count)
	var machines []fake.Machine
	for _, claim := range claims(w) {
		machines = append(machines, w.MachineOf(claim))
	}
	return pool, machines
}

func TestCountIsHeldThroughScalingLagAndRestarts(t *testing.T) {
	run(t, func(w *fake.World) {
		w.Lag("nodeclaims", 5*time.Second)
		pool := w.Pool(replicas(3), fake.ConsolidateAfter("0s"))
		w.Pass(time.Second)
		w.Start()
		w.Pass(settle)
		w.WantInstances(3, 3)
		pool = fake.Now(w, pool)
		w.Check(condition.IsTrue(pool, karpv1.ConditionReady) && pool.Status.Nodes == 3, "the status is %+v", pool.Status)
		for _, step := range []struct{ replicas, launched int }{{5, 5}, {2, 5}, {0, 5}, {1, 6}} {
			w.EditPool(pool, replicas(int64(step.replicas)))
			w.Pass(settle)
			w.WantInstances(step.launched, step.replicas)
		}
	})
}

func TestShrinkingTakesTheLeastMissedAndHeedsNoBudget(t *testing.T) {
	run(t, func(w *fake.World) {
		pool, m := filled(w, 5, fake.Budgets(karpv1.Budget{Nodes: "0"}))
		m[1].Pod("one")
		m[2].Pod("two-a")
		m[2].Pod("two-b")
		m[3].Pod("dear", func(pod *corev1.Pod) { pod.Spec.Priority = new(int32(1e9)) })
		m[4].Pod("protected", fake.DoNotDisrupt("true"))
		w.Cloud.Set(func(b *fake.Behaviour) {
			b.Launch = func(context.Context, *karpv1.NodeClaim) error { return errors.New("throttled") }
		})
		w.EditPool(pool, replicas(6))
		w.Pass(fake.Moment)
		w.Check(len(claims(w)) == 6, "there are %d claims", len(claims(w)))
		for gone := range 6 {
			w.EditPool(pool, replicas(int64(5-gone)))
			w.Pass(time.Minute)
			for i := range m {
				w.Check(m[i].Deleted() == (i < gone), "at %d replicas, machine %d is deleted: %t", 5-gone, i, m[i].Deleted())
			}
		}
		w.Check(m[4].Running(), "the protected pod did not hold up its drain")
	})
}

func TestShrinkingAfterAFailedSurgeKeepsThePodThatServes(t *testing.T) {
	for name, released := range map[string]bool{"still released": true, "just put back": false} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *fake.World) {
				pool, m := filled(w, 2)
				w.Intercept(func(action clienttesting.Action) error {
					if action.Matches("patch", "pods") {
						return errors.New("the API server is slow")
					}
					return nil
				})
				set := fake.Add(w, &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{
					Namespace: fake.Namespace, Name: "web-5d4f", Annotations: map[string]string{surge.Annotation: "true"}}})
				ofTheSet := func(pod *corev1.Pod) {
					pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey] = "5d4f"
					pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}
				}
				// Of two nodes that are alike, the first would go.
				m[0].Pod("old", ofTheSet, func(pod *corev1.Pod) {
					if released {
						out, err := surge.Release(pod, 1, time.Now(), time.Now())
						w.Must(err)
						*pod = *out
					}
				})
				m[1].Pod("successor", ofTheSet, func(pod *corev1.Pod) { pod.Status.Conditions = nil })
				w.Pass(fake.Moment)
				w.EditPool(pool, replicas(1))
				w.Pass(settle)
				w.Check(m[0].Untouched() && m[1].Gone(), "the old node is deleted: %t, and its replacement: %t", m[0].Deleted(), m[1].Deleted())
			})
		})
	}
}

func TestLimitCapsTheCountAndHoldsBackDrift(t *testing.T) {
	run(t, func(w *fake.World) {
		pool, m := filled(w, 2, limit("2"))
		w.EditPool(pool, replicas(3))
		w.Pass(settle)
		w.WantEvent(pool.Name, "ReplicasMissing", "has 2 of its 3 replicas; limits.nodes allows 2")
		w.EditPool(pool, replicas(2), relabel)
		w.Pass(settle)
		w.WantEvent(m[0].Claim.Name, "DisruptionBlocked", "is at its limits.nodes of 2")
		w.WantInstances(2, 2)
	})
}

func TestDriftReplacesFirstAndWithinTheBudget(t *testing.T) {
	run(t, func(w *fake.World) {
		pool, m := filled(w, 3, fake.Budgets(karpv1.Budget{Nodes: "1"}))
		m[0].Pod("web")
		w.EditPool(pool, relabel)
		w.Within(10*time.Minute, "all are replaced", func() bool {
			all := claims(w)
			serving := slices.DeleteFunc(slices.Clone(all), func(c *karpv1.NodeClaim) bool { return c.DeletionTimestamp != nil || !provisioner.Initialized(c) })
			w.Check(len(serving) >= 3 && len(serving) <= 4, "%d of %d claims serve", len(serving), len(all))
			return fake.Count(m, fake.Machine.Gone) == 3
		})
		w.Pass(settle)
		w.WantInstances(6, 3)
	})
}

func TestCrashAtEveryStepOfAReplacement(t *testing.T) {
	for _, stillDrifted := range []bool{true, false} {
		for n, crashed := 1, true; crashed && !t.Failed(); n++ {
			run(t, func(w *fake.World) {
				pool, m := filled(w, 1)
				pod := m[0].Pod("web")
				hasCrashed := w.CrashBefore(n)
				w.EditPool(pool, relabel)
				w.Within(settle, "the crash or the deletion", func() bool { return hasCrashed() || m[0].Deleted() })
				if crashed = hasCrashed() && !m[0].Deleted(); !crashed {
					w.Check(n > 10, "a replacement took only %d writes", n-1)
					return
				}
				if !stillDrifted {
					w.EditPool(pool, func(pool *karpv1.NodePool) { pool.Spec.Template.Labels = nil })
				}
				w.Start()
				w.Pass(2 * settle)
				launched, running := w.Cloud.Counts()
				left := claims(w)
				w.Check(len(left) == 1 && running == 1 && launched <= 3, "crash %d: %d claims, %d launched, %d running", n, len(left), launched, running)
				w.Check(left[0].Annotations[cluster.AnnotationMove] == "", "crash %d: the claim is left provisional", n)
				w.Check(m[0].Gone() == stillDrifted && w.Removal(pod).Evicted == stillDrifted, "crash %d: the old node is gone: %t", n, m[0].Gone())
			})
		}
	}
}

func TestBootingReplacementsAreNotLaunchedAgainAfterARestart(t *testing.T) {
	for _, down := range []time.Duration{0, 2 * fake.BootTime} {
		run(t, func(w *fake.World) {
			pool, m := filled(w, 2, limit("4"))
			pod := m[0].Pod("web")
			w.EditPool(pool, relabel)
			w.Pass(fake.BootTime / 2)
			w.WantInstances(4, 4)
			w.Stop()
			w.Pass(down)
			w.Start()
			w.Within(settle, "the eviction", func() bool { return w.Removal(pod).Evicted })
			ready := slices.DeleteFunc(claims(w), func(c *karpv1.NodeClaim) bool { return c.DeletionTimestamp != nil || !provisioner.Initialized(c) })
			w.Check(len(ready) >= 2, "the pod was evicted while %d nodes were ready", len(ready))
			w.Pass(settle)
			w.Check(fake.Count(m, fake.Machine.Gone) == 2, "an old node is left")
			w.WantInstances(4, 2)
		})
	}
}

func TestLostNodesAreMadeGood(t *testing.T) {
	for name, lose := range map[string]func(*fake.World, fake.Machine){
		"deleted": func(w *fake.World, m fake.Machine) { w.Delete(m.Node) },
		"expired": func(w *fake.World, m fake.Machine) {
			fake.Edit(w, m.Claim, func(claim *karpv1.NodeClaim) { claim.Spec.ExpireAfter = "1m" })
		},
		"unhealthy": func(w *fake.World, m fake.Machine) { fake.Edit(w, m.Node, fake.Ready(corev1.ConditionFalse)) },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *fake.World) {
				_, m := filled(w, 2)
				lose(w, m[0])
				w.Within(time.Hour, "the node goes", m[0].Gone)
				w.Pass(settle)
				w.WantInstances(3, 2)
			})
		})
	}
}

func TestFailingLaunchesAreTriedEverMoreSlowly(t *testing.T) {
	run(t, func(w *fake.World) {
		var tries atomic.Int32
		w.Cloud.Set(func(b *fake.Behaviour) {
			b.Launch = func(context.Context, *karpv1.NodeClaim) error { tries.Add(1); return &cloud.CapacityError{} }
		})
		w.Pool(replicas(1))
		w.Pass(10 * time.Minute)
		w.Check(tries.Load() >= 8 && tries.Load() <= 20, "%d launches were tried", tries.Load())
		w.Cloud.Set(func(b *fake.Behaviour) { b.Launch = nil })
		w.Pass(settle)
		w.WantInstances(1, 1)
	})
}

func TestPoolSaysWhyItIsShort(t *testing.T) {
	run(t, func(w *fake.World) {
		w.Room.Refusal.Store(new(errors.New("all is sold out")))
		pool := w.Pool(replicas(2))
		w.Pass(settle)
		w.WantEvent(pool.Name, "ReplicasMissing", "all is sold out")

		w.Cloud.Set(func(b *fake.Behaviour) { b.Boot = func(*corev1.Node) bool { return false } })
		w.Room.Refusal.Store(nil)
		w.Pass(18 * time.Minute)
		w.WantEvent(pool.Name, "ReplicasMissing", "timed out before a node registered")
		w.WantInstances(2, 0)
	})
}

func TestNothingHappensWithTheGateOff(t *testing.T) {
	run(t, func(w *fake.World) {
		pool, m := filled(w, 2)
		w.Options.StaticCapacity = false
		w.Start()
		w.EditPool(pool, replicas(1), relabel)
		w.Pass(settle)
		w.Check(fake.Count(m, fake.Machine.Untouched) == 2, "a node was disrupted")
		w.WantEvent(pool.Name, karpv1.ConditionValidationSucceeded, "--feature-gates=StaticCapacity=true")
	})
}
