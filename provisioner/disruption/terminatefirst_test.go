package disruption_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

var noRoom = fake.ReplicaBehaviour{Unschedulable: true}

// fullReservation starts the loops, and returns a pool whose machines fill a capacity reservation.
func fullReservation(w *fake.World, count int, changes ...func(*karpv1.NodePool)) (*karpv1.NodePool, []fake.Machine) {
	w.Helper()
	w.Cloud.Set(func(b *fake.Behaviour) { b.Reservation = "cr-1" })
	w.Room.Full.Store(true)
	w.Start()
	pool := w.Pool(changes...)
	return pool, w.Machines(pool, count)
}

func vacancyOf(w *fake.World, pool *karpv1.NodePool) string {
	return fake.Now(w, pool).Annotations[disruption.AnnotationTerminatedFirst]
}

func TestEachGateTerminatesFirstOnlyForItsReason(t *testing.T) {
	for _, gates := range []disruption.Options{{}, {TerminateFirstDrift: true}, {TerminateFirstRepair: true}} {
		for _, drifts := range []bool{true, false} {
			fake.Run(t, func(w *fake.World) {
				w.Options, w.Options.NodeRepair = gates, true
				pool, m := fullReservation(w, 1)
				pod := m[0].Pod("web")
				goes := gates.TerminateFirstRepair
				if drifts {
					w.EditPool(pool, relabel)
					goes = gates.TerminateFirstDrift
				} else {
					fake.Edit(w, m[0].Node, breakDown)
				}
				w.Pass(toleration + 5*time.Minute)
				w.Check(m[0].Gone() == goes && w.Removal(pod).Evicted == goes, "%+v, drift %t: gone: %t", gates, drifts, m[0].Gone())
				if goes {
					w.WantEvent(m[0].Claim.Name, "DisruptionTerminating", "its capacity reservation is full")
				}
			})
		}
	}
}

func TestNodeIsReplacedFirstWheneverItCanBe(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Options.TerminateFirstDrift = true
		pool, m := fullReservation(w, 1)
		pod := m[0].Pod("web")
		w.Room.Full.Store(false)
		w.EditPool(pool, relabel)
		w.Pass(fake.BootTime - time.Second)
		w.Check(w.Removal(pod).At.IsZero(), "the pod was evicted before the replacement was up")
		w.Within(time.Minute, "the node is gone", m[0].Gone)
		w.WantInstances(2, 1)
	})
}

func TestWhatKeepsANodeFromBeingTerminatedFirst(t *testing.T) {
	for name, c := range map[string]struct {
		grace   karpv1.Duration
		arrange func(*fake.World, fake.Machine)
		says    string
	}{
		"its going frees nothing": {says: "no type has enough memory", arrange: func(w *fake.World, m fake.Machine) {
			m.Pod("web")
			w.Room.Refusal.Store(new(errors.New("no type has enough memory")))
		}},
		"a PDB lets only some go": {grace: "1h", says: "2 of the node's pods would be down at once", arrange: func(w *fake.World, m fake.Machine) {
			w.PDB(1)
			w.ReplicaSet("web", []fake.Machine{m, m})
		}},
		"the brake lets only some go": {grace: "1h", says: "more than 1 of the 2 replicas", arrange: func(w *fake.World, m fake.Machine) {
			w.ReplicaSet("web", []fake.Machine{m, m})
		}},
		"a protected pod would keep another down": {grace: "1h", says: "pod shop/web would be down for as long as the drain waits", arrange: func(_ *fake.World, m fake.Machine) {
			m.Pod("web")
			m.Pod("job", fake.DoNotDisrupt("true"))
		}},
		"the brake would stop the drain halfway": {says: "stops all evictions before it is the turn of pod shop/dns", arrange: func(_ *fake.World, m fake.Machine) {
			for _, name := range []string{"a", "b", "c", "d"} {
				m.Pod(name)
			}
			m.Pod("dns", func(pod *corev1.Pod) { pod.Spec.PriorityClassName = "system-cluster-critical" })
		}},
		"another pod would take the room": {says: "pending pod shop/batch could take the room", arrange: func(w *fake.World, m fake.Machine) {
			m.Pod("web")
			w.Room.Rival.Store(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: fake.Namespace, Name: "batch"}})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			fake.Run(t, func(w *fake.World) {
				w.Options.TerminateFirstDrift = true
				pool, m := fullReservation(w, 1, fake.GracePeriod(c.grace))
				c.arrange(w, m[0])
				w.EditPool(pool, relabel)
				w.Pass(5 * time.Minute)
				w.Check(m[0].Untouched(), "the node was disrupted")
				w.WantEvent(m[0].Claim.Name, "DisruptionBlocked", c.says)
			})
		})
	}
}

func TestTerminatingFirstKeepsToTheBudgetsAndGoesAsFarAsAPDBAllows(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Options.TerminateFirstDrift = true
		pool, m := fullReservation(w, 1, fake.Budgets(only("0")))
		w.PDB(2)
		w.ReplicaSet("web", []fake.Machine{m[0], m[0]}).Set(noRoom)
		w.EditPool(pool, relabel)
		w.Pass(5 * time.Minute)
		w.Check(m[0].Untouched(), "the node was disrupted against a budget of zero")
		w.EditPool(pool, fake.Budgets(only("1")))
		w.Within(2*time.Minute, "the node is gone", m[0].Gone)
	})
}

// The nodes' workloads differ, so neither the brake nor a budget of 100% stands in the way of the second.
func TestNoSecondNodeGoesWhileTheFirstOnesPodsHaveNoRoomWhereverTheProcessDies(t *testing.T) {
	for n, crashed := 1, true; crashed && !t.Failed(); n++ {
		fake.Run(t, func(w *fake.World) {
			w.Options.TerminateFirstDrift = true
			pool, m := fullReservation(w, 2)
			sets := []*fake.ReplicaSet{w.ReplicaSet("a", m[:1]), w.ReplicaSet("b", m[1:])}
			sets[0].Set(noRoom)
			sets[1].Set(noRoom)
			hasCrashed := w.CrashBefore(n)
			w.EditPool(pool, relabel)
			w.Within(2*time.Minute, "the crash or a node's end", func() bool { return hasCrashed() || fake.Count(m, fake.Machine.Gone) > 0 })
			crashed = hasCrashed()
			w.CrashBefore(0)
			w.Start()
			w.Pass(2 * time.Minute)
			w.Check(fake.Count(m, fake.Machine.Gone) == 1 && fake.Count(m, fake.Machine.Untouched) == 1, "crash %d: not exactly one node went", n)
			if crashed {
				return
			}
			w.Check(n > 8, "it took only %d writes", n-1)
			w.WantEvent(pool.Name, "DisruptionBlocked", "only 0 of the 1 pods of")

			// A replacement for the second node could now be launched, into the room that the pending pod needs.
			w.Room.Full.Store(false)
			w.Pass(time.Minute)
			w.WantInstances(2, 1)

			w.Room.Full.Store(true)
			first := slices.IndexFunc(m, fake.Machine.Gone)
			sets[first].Set(fake.ReplicaBehaviour{Node: w.Machine(pool).Node.Name})
			w.Within(2*time.Minute, "the second node is gone", m[1-first].Gone)
			sets[1-first].Set(fake.ReplicaBehaviour{})
			w.Within(time.Minute, "the record is removed", func() bool { return vacancyOf(w, pool) == "" })
		})
	}
}

func TestNodeWaitsForRoomThatAnotherIsAboutToFree(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Options.TerminateFirstDrift = true
		pool, m := fullReservation(w, 1)
		m[0].Pod("web")
		other := w.Machine(w.Pool())
		other.Pod("slow", func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = new(int64(120)) })
		w.Delete(other.Claim)
		w.EditPool(pool, relabel)
		w.Within(3*time.Minute, "the other node is gone", other.Gone)
		w.Pass(time.Minute)
		w.Check(m[0].Untouched(), "the node went before the reservation was counted again")
		w.Within(2*time.Minute, "the node is gone", m[0].Gone)
	})
}

func TestStaticPoolAtItsLimitLosesOneNodeAtATime(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Options.StaticCapacity, w.Options.TerminateFirstDrift = true, true
		w.Start()
		pool := w.Pool(func(pool *karpv1.NodePool) {
			pool.Spec.Replicas, pool.Spec.Limits = new(int64(3)), corev1.ResourceList{karpv1.ResourceNodes: resource.MustParse("3")}
		})
		w.Pass(fake.BootTime + fake.Moment)
		var m []fake.Machine
		for _, claim := range fake.List[*karpv1.NodeClaim](w) {
			m = append(m, w.MachineOf(claim))
		}
		w.Cloud.Set(func(b *fake.Behaviour) { b.Boot = func(*corev1.Node) bool { return false } })
		w.EditPool(pool, relabel)
		w.Pass(10 * time.Minute)
		w.Check(fake.Count(m, fake.Machine.Untouched) == 2, "not exactly one node went, although no new one joins")

		w.Cloud.Set(func(b *fake.Behaviour) { b.Boot = nil })
		w.Within(20*time.Minute, "all are replaced", func() bool {
			claims := fake.List[*karpv1.NodeClaim](w)
			serving := slices.DeleteFunc(slices.Clone(claims), func(c *karpv1.NodeClaim) bool { return c.DeletionTimestamp != nil || !w.Has(c, karpv1.ConditionReady) })
			w.Check(len(claims) <= 3 && len(serving) >= 2, "%d of %d claims serve", len(serving), len(claims))
			return fake.Count(m, fake.Machine.Gone) == 3 && len(serving) == 3
		})
		w.WantEvent(m[0].Claim.Name, "DisruptionTerminating", "its static pool is at its limits.nodes")
	})
}

func TestStoredVacancy(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Options.TerminateFirstDrift = true
		pool, m := fullReservation(w, 1)
		w.ReplicaSet("web", m).Set(noRoom)
		w.EditPool(pool, relabel)
		w.Within(time.Minute, "the node is gone", m[0].Gone)
		want := `{"nodeClaim":"` + m[0].Claim.Name + `","node":"node-i-0","placed":{"shop/ReplicaSet/web":1}}`
		w.Check(vacancyOf(w, pool) == want, "stored %s, want %s", vacancyOf(w, pool), want)

		fake.Edit(w, pool, func(pool *karpv1.NodePool) { pool.Annotations[disruption.AnnotationTerminatedFirst] = "{" })
		next := busyMachines(w, pool, 1)[0]
		w.EditPool(pool, func(pool *karpv1.NodePool) { pool.Spec.Template.Labels = nil })
		w.Pass(5 * time.Minute)
		w.Check(next.Untouched(), "a node went although the record cannot be read")
		w.WantEvent(pool.Name, "DisruptionBlocked", "cannot be read")
	})
}
