package disruption_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	clienttesting "k8s.io/client-go/testing"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

// relabel drifts a pool's nodes.
func relabel(pool *karpv1.NodePool) { pool.Spec.Template.Labels = map[string]string{"release": "2"} }

// busyMachines adds machines that each run one pod, named after their node.
func busyMachines(w *fake.World, pool *karpv1.NodePool, count int) []fake.Machine {
	w.Helper()
	machines := w.Machines(pool, count)
	for _, m := range machines {
		m.Pod(m.Node.Name)
	}
	w.Pass(fake.Moment)
	return machines
}

func podOf(w *fake.World, m fake.Machine) *corev1.Pod {
	pod := &corev1.Pod{}
	pod.Namespace, pod.Name = fake.Namespace, m.Node.Name
	return fake.Now(w, pod)
}

func isBudgetError(err error) bool {
	var budget *disruption.BudgetError
	return errors.As(err, &budget)
}

func replacementOf(w *fake.World, m fake.Machine) *karpv1.NodeClaim {
	w.Helper()
	claims := fake.List[*karpv1.NodeClaim](w)
	w.Check(len(claims) == 2, "%d claims, want the node's and its replacement's", len(claims))
	if claims[0].Name == m.Claim.Name {
		return claims[1]
	}
	return claims[0]
}

// merge starts a move of the machines onto one new node, and returns a channel that gets its outcome.
func merge(w *fake.World, machines ...fake.Machine) <-chan error {
	w.Helper()
	outcome := make(chan error, 1)
	move := disruption.Move{Reason: underutilized, Why: "one node will do", Replacement: w.Room.Replacement(machines[0].Claim, 1), Done: func(err error) { outcome <- err }}
	for _, m := range machines {
		move.Claims = append(move.Claims, m.Claim)
	}
	w.Must(w.Executor.Start(w.Process, move))
	return outcome
}

func TestReplacementIsInitialisedBeforeTheFirstEviction(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool()
		m := busyMachines(w, pool, 1)[0]
		pod := podOf(w, m)
		starting := corev1.Taint{Key: "starting", Effect: corev1.TaintEffectNoSchedule}
		w.EditPool(pool, func(pool *karpv1.NodePool) { pool.Spec.Template.Spec.StartupTaints = []corev1.Taint{starting} })
		w.Pass(9 * time.Minute)
		replacement := replacementOf(w, m)
		w.Check(m.Tainted() && !m.Deleted() && w.Removal(pod).At.IsZero(), "the node is not closed, or did not wait")
		w.Check(strings.HasPrefix(replacement.Annotations["karpenter-scheduler/move.v1"], "drifted/"), "annotations: %v", replacement.Annotations)

		fake.Edit(w, w.NodeOf(replacement), func(node *corev1.Node) { provisioner.RemoveTaint(node, starting) })
		w.Within(time.Second, "the eviction", func() bool { return w.Removal(pod).Evicted })
		w.Pass(time.Hour)
		w.Check(m.Gone() && fake.Now(w, replacement).Annotations[cluster.AnnotationMove] == "", "the node stays, or its replacement is still provisional")
		w.WantInstances(2, 1)
		for _, reason := range []string{"DisruptionLaunching", "DisruptionWaitingReadiness", "DisruptionTerminating"} {
			w.WantEvent(m.Node.Name, reason, "")
		}
		w.WantEvent(pod.Name, "Evicted", "drifted")
	})
}

func TestWhatKeepsANode(t *testing.T) {
	const unhealthy = karpv1.DisruptionReasonUnhealthy
	all := []karpv1.DisruptionReason{empty, underutilized, drifted, unhealthy}
	type stage = func(*fake.World, fake.Machine)
	pod := func(changes ...func(*corev1.Pod)) stage {
		return func(_ *fake.World, m fake.Machine) { m.Pod("web", changes...) }
	}
	node := func(key string) stage {
		return func(w *fake.World, m fake.Machine) { fake.Edit(w, m.Node, fake.Annotate(key)) }
	}
	pdb := func(allowed int32, changes ...func(*corev1.Pod)) stage {
		return func(w *fake.World, m fake.Machine) { w.PDB(allowed); m.Pod("web", changes...) }
	}
	for name, c := range map[string]struct {
		grace karpv1.Duration
		stage stage
		keeps []karpv1.DisruptionReason
		says  string
	}{
		"plain pod":                     {"", pdb(1), nil, ""},
		"annotated node":                {"1h", node(karpv1.AnnotationDoNotDisrupt), all[:3], "do-not-disrupt"},
		"do-not-repair":                 {"1h", node(karpv1.AnnotationDoNotRepair), all[3:], "do-not-repair"},
		"annotated pod":                 {"", pod(fake.DoNotDisrupt("true")), all, "pod shop/web has the annotation"},
		"annotated DaemonSet pod":       {"", pod(fake.DoNotDisrupt("true"), fake.OwnedBy("DaemonSet")), all, "pod shop/web has the annotation"},
		"annotated pod, grace period":   {"1h", pod(fake.DoNotDisrupt("true")), all[:2], "pod shop/web has the annotation"},
		"duration running":              {"", pod(fake.DoNotDisrupt("1m")), all, "pod shop/web has the annotation"},
		"duration over":                 {"", pod(fake.DoNotDisrupt("1s")), nil, ""},
		"invalid annotation":            {"", pod(fake.DoNotDisrupt("always")), nil, ""},
		"spent PDB":                     {"", pdb(0), all, "PodDisruptionBudget shop/web"},
		"spent PDB, grace period":       {"1h", pdb(0), all[:2], "PodDisruptionBudget shop/web"},
		"spent PDB, tolerant pod":       {"", pdb(0, fake.TolerateAll), all, "PodDisruptionBudget shop/web"},
		"spent PDB, tolerant DaemonSet": {"", pdb(0, fake.TolerateAll, fake.OwnedBy("DaemonSet")), nil, ""},
		"pods on their way":             {"", func(w *fake.World, _ fake.Machine) { w.Room.Busy.Store(true) }, all[:3], "busy"},
	} {
		t.Run(name, func(t *testing.T) {
			fake.Run(t, func(w *fake.World) {
				w.Start()
				m := w.Machine(w.Pool(fake.GracePeriod(c.grace)))
				c.stage(w, m)
				w.Pass(fake.Moment)
				var keeps []karpv1.DisruptionReason
				for _, reason := range all {
					if err := w.Executor.Check(reason, m.Claim); err != nil {
						keeps = append(keeps, reason)
						w.Check(strings.Contains(err.Error(), c.says), "%s: %q does not say %q", reason, err, c.says)
					}
				}
				w.Check(fmt.Sprint(keeps) == fmt.Sprint(c.keeps), "the node is kept from %v, want %v", keeps, c.keeps)
			})
		})
	}
}

func TestDriftWaitsOutAPodsProtectionAndSaysSo(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool()
		m := w.Machine(pool)
		m.Pod("job", fake.DoNotDisrupt("30m"))
		w.EditPool(pool, relabel)
		w.Pass(30*time.Minute - time.Second)
		w.Check(m.Untouched(), "the node did not wait")
		w.WantInstances(1, 1)
		w.WantEvent(m.Node.Name, "DisruptionBlocked", "pod shop/job has the annotation")
		w.Within(2*time.Minute, "the node is gone", m.Gone)
	})
}

func TestMoveIsRolledBackWhole(t *testing.T) {
	behave := func(change func(*fake.Behaviour)) func(*fake.World, fake.Machine) {
		return func(w *fake.World, _ fake.Machine) { w.Cloud.Set(change) }
	}
	for name, c := range map[string]struct {
		// before happens before the move, and during while its replacement boots.
		before, during func(*fake.World, fake.Machine)
		within         time.Duration
		says           string
	}{
		"replacement sold out": {before: behave(func(b *fake.Behaviour) {
			b.Launch = func(context.Context, *karpv1.NodeClaim) error { return &cloud.CapacityError{} }
		}), within: time.Second, says: "failed"},
		"replacement never joins": {before: behave(func(b *fake.Behaviour) { b.Boot = func(*corev1.Node) bool { return false } }),
			within: 15 * time.Minute, says: "failed"},
		"node annotated": {during: func(w *fake.World, m fake.Machine) {
			fake.Edit(w, m.Node, fake.Annotate(karpv1.AnnotationDoNotDisrupt))
		}, within: time.Second, says: "do-not-disrupt"},
		"pod annotated": {during: func(w *fake.World, m fake.Machine) { fake.Edit(w, podOf(w, m), fake.DoNotDisrupt("true")) },
			within: time.Second, says: "do-not-disrupt"},
		"pod annotated, unknown to the cache": {during: func(w *fake.World, m fake.Machine) {
			w.Lag("pods", time.Hour)
			fake.Edit(w, podOf(w, m), fake.DoNotDisrupt("true"))
		}, within: fake.BootTime, says: "do-not-disrupt"},
		"pod arrives": {during: func(_ *fake.World, m fake.Machine) { m.Pod("late") }, within: time.Second, says: "shop/late has arrived"},
		"room lost": {during: func(w *fake.World, _ fake.Machine) { w.Room.Refusal.Store(new(errors.New("the room is gone"))) },
			within: time.Second, says: "the room is gone"},
		"taint lifted": {during: func(w *fake.World, m fake.Machine) {
			fake.Edit(w, m.Node, func(node *corev1.Node) { provisioner.RemoveTaint(node, karpv1.TaintDisrupted) })
		}, within: time.Second, says: "lost its taint"},
		"PDB spent for good": {during: func(w *fake.World, _ fake.Machine) { w.PDB(0) }, within: fake.BootTime + 2*time.Minute, says: "PodDisruptionBudget shop/web"},
	} {
		t.Run(name, func(t *testing.T) {
			fake.Run(t, func(w *fake.World) {
				w.Start()
				machines := busyMachines(w, w.Pool(), 2)
				if c.before != nil {
					c.before(w, machines[1])
				}
				outcome := merge(w, machines...)
				if w.Pass(fake.Moment); c.during != nil {
					c.during(w, machines[1])
				}
				w.Within(c.within, "the move ends", func() bool { return len(outcome) > 0 })
				err := <-outcome
				w.Check(err != nil && strings.Contains(err.Error(), c.says), "the move ended with %v, want %q", err, c.says)
				w.Within(time.Second, "the marks are gone", func() bool { return fake.Count(machines, fake.Machine.Untouched) == 2 })
				w.Within(time.Minute, "the replacement is gone", func() bool { return len(fake.List[*karpv1.NodeClaim](w)) == 2 })
				_, running := w.Cloud.Counts()
				w.Check(running == 2 && w.Room.Held.Load() == 0, "%d instances run, and %d reservations are held", running, w.Room.Held.Load())
				w.WantEvent(machines[0].Node.Name, "DisruptionBlocked", c.says)
			})
		})
	}
}

func TestPaidReplacementWaitsForABudgetThatOthersHold(t *testing.T) {
	for name, spend := range map[string]func(*fake.World, fake.Machine) (giveBack func()){
		"PDB": func(w *fake.World, _ fake.Machine) func() {
			pdb := w.PDB(0)
			return func() { fake.Edit(w, pdb, fake.Allow(1)) }
		},
		"pool's budget": func(w *fake.World, other fake.Machine) func() {
			fake.Edit(w, other.Node, fake.Ready(corev1.ConditionFalse))
			return func() { fake.Edit(w, other.Node, fake.Ready(corev1.ConditionTrue)) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			fake.Run(t, func(w *fake.World) {
				w.Start()
				machines := busyMachines(w, w.Pool(fake.Budgets(only("1"))), 2)
				outcome := merge(w, machines[0])
				giveBack := spend(w, machines[1])
				w.Pass(fake.BootTime + time.Minute)
				w.Check(!machines[0].Deleted() && len(outcome) == 0, "the move did not wait")
				giveBack()
				w.Within(fake.Moment, "the move ends", func() bool { return len(outcome) > 0 })
				w.Must(<-outcome)
				w.Check(machines[0].Deleted(), "the node stays")
			})
		})
	}
}

func TestFailingMovesSlowDown(t *testing.T) {
	for name, fail := range map[string]func(*fake.World){
		"sold out": func(w *fake.World) {
			w.Cloud.Set(func(b *fake.Behaviour) {
				b.Launch = func(context.Context, *karpv1.NodeClaim) error { return &cloud.CapacityError{} }
			})
		},
		"no room": func(w *fake.World) { w.Room.Refusal.Store(new(errors.New("pod shop/web has nowhere to go"))) },
	} {
		t.Run(name, func(t *testing.T) {
			fake.Run(t, func(w *fake.World) {
				w.Start()
				pool := w.Pool()
				m := busyMachines(w, pool, 1)[0]
				fail(w)
				w.EditPool(pool, relabel)
				w.Pass(time.Hour)
				plans := w.Room.Plans.Load()
				w.Check(m.Untouched() && plans >= 6 && plans <= 12, "untouched: %t, after %d attempts in an hour", m.Untouched(), plans)
				w.WantEvent(m.Node.Name, "DisruptionBlocked", "stays")
				w.Room.Refusal.Store(nil)
				w.Cloud.Set(func(b *fake.Behaviour) { b.Launch = nil })
				w.Within(12*time.Minute, "the node is gone", m.Gone)
			})
		})
	}
}

func TestNodeThatBecomesEmptyGoesSoonHoweverOftenItsMovesHaveFailed(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool(func(pool *karpv1.NodePool) { pool.Spec.Disruption.ConsolidateAfter = "0s" })
		m := busyMachines(w, pool, 1)[0]
		w.Room.Refusal.Store(new(errors.New("pod shop/web has nowhere to go")))
		w.EditPool(pool, relabel)
		w.Pass(time.Hour)
		plans := w.Room.Plans.Load()
		w.Within(11*time.Minute, "another move fails", func() bool { return w.Room.Plans.Load() > plans })
		w.Delete(podOf(w, m))
		w.Within(3*time.Minute, "the empty node is gone", m.Gone)
	})
}

func TestMovesThatRaceShareOneBudget(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		machines := busyMachines(w, w.Pool(fake.Budgets(only("2"))), 6)
		var started atomic.Int32
		var racing sync.WaitGroup
		for _, m := range append(machines, machines...) {
			racing.Go(func() {
				move := disruption.Move{Reason: underutilized, Claims: []*karpv1.NodeClaim{m.Claim}, Replacement: w.Room.Replacement(m.Claim, 1)}
				if w.Executor.Start(w.Process, move) == nil {
					started.Add(1)
				}
			})
		}
		racing.Wait()
		tainted := fake.Count(machines, fake.Machine.Tainted)
		w.Check(started.Load() == 2 && tainted == 2 && w.Executor.Moving() == 2, "%d moves started on %d nodes", started.Load(), tainted)
	})
}

func TestReplacementStaysForANodeThatIsInterruptedMeanwhile(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := busyMachines(w, w.Pool(), 1)[0]
		merge(w, m)
		w.Cloud.Queue.Notify(cloud.SpotInterrupted, m.Claim.Status.ProviderID)
		w.Pass(10 * time.Minute)
		w.Check(m.Gone() && w.Room.Held.Load() == 1, "the node stays, or its pods' room was released")
		w.WantInstances(2, 1)
	})
}

func TestRestartAtEachWriteOfAMove(t *testing.T) {
	for _, stillDrifted := range []bool{true, false} {
		for n, crashed := 1, true; crashed && !t.Failed(); n++ {
			fake.Run(t, func(w *fake.World) {
				w.Start()
				pool := w.Pool()
				m := busyMachines(w, pool, 1)[0]
				pod := podOf(w, m)
				hasCrashed := w.CrashBefore(n)
				w.EditPool(pool, relabel)
				w.Within(2*time.Minute, "the crash or the deletion", func() bool { return hasCrashed() || m.Deleted() })
				if crashed = hasCrashed() && !m.Deleted(); !crashed {
					w.Check(n > 10, "a move took only %d writes", n-1)
					return
				}
				w.Pass(time.Second)
				if !stillDrifted {
					w.EditPool(pool, func(pool *karpv1.NodePool) { pool.Spec.Template.Labels = nil })
				}
				w.Start()
				w.Pass(10 * time.Minute)
				claims := fake.List[*karpv1.NodeClaim](w)
				w.Check(m.Gone() == stillDrifted && m.Untouched() != stillDrifted && w.Removal(pod).Evicted == stillDrifted, "crash %d: gone: %t", n, m.Gone())
				for _, claim := range claims {
					w.Check(claim.Annotations[cluster.AnnotationMove] == "", "crash %d: %s is left provisional", n, claim.Name)
				}
				_, running := w.Cloud.Counts()
				w.Check(running == len(claims), "crash %d: %d instances run for %d claims", n, running, len(claims))
				// A replacement that had been made an ordinary node stays, as consolidateAfter says.
				w.Check(len(claims) == 1 || n > 10 && len(claims) == 2, "crash %d: %d claims are left", n, len(claims))
			})
		}
	}
}

// launchReplacement starts a leader, drifts a node, and returns the replacement as soon as that is launched.
func launchReplacement(w *fake.World) *karpv1.NodeClaim {
	w.Start()
	pool := w.Pool()
	m := busyMachines(w, pool, 1)[0]
	w.EditPool(pool, relabel)
	w.Within(time.Minute, "the launch", func() bool { launched, _ := w.Cloud.Counts(); return launched == 2 })
	return replacementOf(w, m)
}

func TestNewLeaderKeepsTheReplacementOfAMoveInFlight(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		replacement := launchReplacement(w)
		plans := w.Room.Plans.Load()

		// The replacement still has the slots that the last leader gave it.
		w.Room.Awaits.Store(&replacement.Name)
		w.Start()
		w.Pass(fake.BootTime / 2)
		kept := fake.Now(w, replacement)
		w.Check(kept != nil && kept.DeletionTimestamp == nil, "the replacement was deleted")
		w.Check(w.Room.Plans.Load() == plans, "a move was planned while the replacement seemed full")

		w.Room.Awaits.Store(nil)
		w.Within(time.Minute, "a new plan", func() bool { return w.Room.Plans.Load() > plans })
	})
}

func TestNewLeaderKeepsAStartedReplacementUntilItCanPlan(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		replacement := launchReplacement(w)
		plans := w.Room.Plans.Load()
		w.Cloud.Set(func(b *fake.Behaviour) { b.Class.Pending = true })
		w.Start()
		w.Pass(fake.BootTime + time.Minute)
		w.Cloud.Set(func(b *fake.Behaviour) { b.Class.Pending = false })
		w.Within(time.Minute, "a new plan", func() bool { return w.Room.Plans.Load() > plans })
		kept := fake.Now(w, replacement)
		w.Check(kept != nil && !provisioner.Leaving(kept), "the replacement went before a move could use it")
	})
}

// A plan that is made before every class is resolved might buy from a pool of lower weight.
func TestNoMoveIsPlannedWhileAClassIsPending(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool()
		m := busyMachines(w, pool, 1)[0]
		w.Cloud.Set(func(b *fake.Behaviour) { b.Class.Pending = true })
		w.EditPool(pool, relabel)
		w.Pass(time.Minute)
		w.Check(w.Has(m.Claim, karpv1.ConditionDrifted) && w.Room.Plans.Load() == 0, "the node has not drifted, or a move was planned")
		w.Cloud.Set(func(b *fake.Behaviour) { b.Class.Pending = false })
		w.Within(5*time.Minute, "the node is replaced", m.Gone)
	})
}

// Its pods would all be moved to other pools, for a mistake in one edit.
func TestDriftWaitsWhileThePoolsClassIsNotReady(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool()
		m := busyMachines(w, pool, 1)[0]
		w.Cloud.Set(func(b *fake.Behaviour) { b.Class.Ready, b.Class.Message = false, "its user data is invalid" })
		w.EditPool(pool, relabel)
		w.Pass(time.Minute)
		w.Check(m.Untouched() && w.Room.Plans.Load() == 0, "a move was planned")
		w.WantEvent(m.Node.Name, "DisruptionBlocked", "its user data is invalid")
		w.Cloud.Set(func(b *fake.Behaviour) { b.Class.Ready = true })
		w.Within(5*time.Minute, "the node is replaced", m.Gone)
	})
}

// The field case late-arrival: a protected pod is bound at each step of an empty node's removal.
func TestLateArrivalKeepsItsInstance(t *testing.T) {
	for _, lag := range []time.Duration{0, time.Hour} {
		var abandoned, drained int
		for n, arrived := int32(1), true; arrived && !t.Failed(); n++ {
			fake.Run(t, func(w *fake.World) {
				w.Start()
				m := w.Machine(w.Pool(fake.ConsolidateAfter("0s")))
				w.Lag("pods", lag)
				var requests atomic.Int32
				var late atomic.Pointer[corev1.Pod]
				w.Intercept(func(action clienttesting.Action) error {
					resource := action.GetResource().Resource
					if resource != "events" && resource != "nodepools" && m.Running() && requests.Add(1) == n {
						late.Store(m.Pod("late-"+strconv.Itoa(int(n)), fake.DoNotDisrupt("true")))
					}
					return nil
				})
				w.Pass(2 * time.Minute)
				if arrived = late.Load() != nil; !arrived {
					return
				}
				w.Check(m.Running() && w.Removal(late.Load()).At.IsZero(), "lag %s: the pod bound before request %d lost its node", lag, n)
				if m.Deleted() {
					drained++
				} else {
					abandoned++
				}
			})
		}
		if abandoned < 4 || drained < 2 {
			t.Errorf("lag %s: %d orderings ended the removal and %d held up the drain, so not all were tried", lag, abandoned, drained)
		}
	}
}

func TestMarksOfAnotherControllerAreCleared(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool())
		w.Stop()
		fake.Edit(w, m.Node, func(node *corev1.Node) { provisioner.AddTaint(node, karpv1.TaintDisrupted) })
		w.Start()
		w.Within(fake.Moment, "the taint is lifted", m.Untouched)
	})
}

func TestOtherSchedulersPodsStayWhileTheirReplacementIsKeptFromThem(t *testing.T) {
	for scheduler, waits := range map[string]bool{"": true, "ours": false} {
		fake.Run(t, func(w *fake.World) {
			w.Start()
			pool := w.Pool()
			m := w.Machine(pool)
			pod := m.Pod("web", func(pod *corev1.Pod) { pod.Spec.SchedulerName = scheduler })
			starting := corev1.Taint{Key: "starting", Effect: corev1.TaintEffectNoSchedule}
			w.EditPool(pool, func(pool *karpv1.NodePool) { pool.Spec.Template.Spec.StartupTaints = []corev1.Taint{starting} })
			w.Pass(2 * time.Minute)
			replacement := w.NodeOf(replacementOf(w, m))
			fake.Edit(w, replacement, func(node *corev1.Node) { node.Spec.Taints = []corev1.Taint{slot.TaintReserved} })
			w.Pass(10 * time.Second)
			w.Check(w.Removal(pod).Evicted != waits, "a pod of the scheduler %q was evicted: %t", scheduler, w.Removal(pod).Evicted)
			fake.Edit(w, replacement, func(node *corev1.Node) { node.Spec.Taints = nil })
			w.Within(time.Second, "the eviction", func() bool { return w.Removal(pod).Evicted })
		})
	}
}
