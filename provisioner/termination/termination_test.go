package termination_test

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

var daemon = fake.OwnedBy("DaemonSet")

func critical(pod *corev1.Pod) { pod.Spec.PriorityClassName = "system-node-critical" }

func removed(w *fake.World, pod *corev1.Pod) func() bool {
	return func() bool { return !w.Removal(pod).At.IsZero() }
}

func wantAt(w *fake.World, what string, got, want time.Time) {
	w.Helper()
	w.Check(!got.Before(want) && got.Sub(want) <= fake.Moment, "%s at %s, want %s", what, got.Format(time.TimeOnly), want.Format(time.TimeOnly))
}

// withVolume attaches a volume to the machine and has a pod use it.
func withVolume(w *fake.World, m fake.Machine, name string) (func(*corev1.Pod), *storagev1.VolumeAttachment) {
	fake.Add(w, &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: fake.Namespace, Name: name}, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "pv-" + name},
	})
	attachment := fake.Add(w, &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       storagev1.VolumeAttachmentSpec{NodeName: m.Node.Name, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new("pv-" + name)}},
	})
	return func(pod *corev1.Pod) {
		pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}}}
	}, attachment
}

func TestDrainGoesGroupByGroup(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool())
		groups := []*corev1.Pod{m.Pod("d"), m.Pod("c", daemon), m.Pod("b", critical), m.Pod("a", daemon, critical)}
		staying := []*corev1.Pod{
			m.Pod("static", fake.OwnedBy("Node")),
			m.Pod("tolerant", daemon, fake.TolerateAll),
			m.Pod("finished", func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded }),
		}
		w.Pass(fake.Moment)
		turn := time.Now()
		w.Delete(m.Node)
		w.Pass(fake.Moment)
		w.Check(m.Deleted() && m.Tainted(), "deleting the node did not delete its claim and taint it")
		w.Check(fake.Now(w, m.Node).Labels[corev1.LabelNodeExcludeBalancers] == "karpenter", "the node stays in load balancers")
		w.Within(time.Minute, "the machine is gone", m.Gone)

		for _, pod := range groups {
			w.Check(w.Removal(pod).Evicted, "pod %s was not evicted", pod.Name)
			wantAt(w, "pod "+pod.Name+" evicted", w.Removal(pod).At, turn)
			turn = turn.Add(fake.PodGrace)
		}
		wantAt(w, "instance terminated", m.TerminatedAt(), turn)
		for _, pod := range staying {
			w.Check(!removed(w, pod)(), "pod %s was removed", pod.Name)
		}
	})
}

// The reason decides how much care the first evictions take, and those begin as soon as the claim is deleted.
func TestNodeThatIsDeletedDuringAMoveLosesItsReasonBeforeItsClaimIsDeleted(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool())
		w.Pass(fake.Moment)
		w.Must(w.Executor.Start(w.Process, disruption.Move{Reason: karpv1.DisruptionReasonUnderutilized, Claims: []*karpv1.NodeClaim{fake.Now(w, m.Claim)}}))
		w.Check(w.Has(m.Claim, karpv1.ConditionDisruptionReason), "the move has not marked the claim")
		w.Delete(m.Node)
		for until := time.Now().Add(time.Second); !m.Deleted() && time.Now().Before(until); {
			w.Pass(time.Millisecond)
		}
		w.Check(m.Deleted() && !w.Has(m.Claim, karpv1.ConditionDisruptionReason), "the claim has the conditions %+v", fake.Now(w, m.Claim).Status.Conditions)
	})
}

func TestFinalizersOutliveTheInstance(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool())
		w.Cloud.Set(func(b *fake.Behaviour) { b.TerminateErr = errors.New("access denied") })
		w.Delete(m.Claim)
		w.Pass(time.Hour)
		w.WantEvent(m.Claim.Name, "FailedTermination", "access denied")
		w.Cloud.Set(func(b *fake.Behaviour) { b.TerminateErr = nil })
		w.Within(time.Minute, "the instance shuts down", func() bool { return !m.Running() })
		w.Check(w.Has(m.Claim, karpv1.ConditionInstanceTerminating) && fake.Now(w, m.Node) != nil, "the objects went before the instance")
		w.Within(10*time.Second, "the machine is gone", m.Gone)
	})
}

func TestRoomIsPlannedBeforeTheFirstEviction(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		machines := w.Machines(w.Pool(), 3)
		first, second, third := machines[0].Pod("first"), machines[1].Pod("second"), machines[2].Pod("third")
		w.Room.Slow.Store(true)
		w.Delete(machines[0].Claim)
		w.Pass(time.Second)
		w.Check(machines[0].Tainted() && !removed(w, first)(), "the drain did not wait for the plan")
		w.Room.Slow.Store(false)
		w.Within(200*time.Millisecond, "the eviction follows the plan", removed(w, first))

		w.Room.Slow.Store(true)
		w.Delete(machines[1].Claim)
		w.Cloud.Queue.Notify(cloud.SpotInterrupted, machines[2].Claim.Status.ProviderID)
		w.Within(2500*time.Millisecond, "an interrupted node's drain goes on without a plan", removed(w, third))
		w.Pass(10 * time.Second)
		w.Check(!removed(w, second)(), "a drain with time to spare did not wait for the plan")
		w.Within(5*time.Second, "the drain goes on without a plan", removed(w, second))
		w.WantEvent(third.Name, "Evicted", "spot_interrupted")
	})
}

func TestRoomIsPlannedBeforeTheEvictionOfAPodThatWasBlocked(t *testing.T) {
	for _, plans := range []bool{true, false} {
		fake.Run(t, func(w *fake.World) {
			w.Start()
			m := w.Machine(w.Pool())
			pod, pdb := m.Pod("web"), w.PDB(0)
			fake.Edit(w, pdb, func(pdb *policyv1.PodDisruptionBudget) { pdb.Status.DesiredHealthy = 1 })
			w.Delete(m.Claim)
			// The budget changes between two passes of the drain, which come at whole seconds.
			w.Pass(time.Minute + time.Second/2)
			w.Room.Slow.Store(true)
			fake.Edit(w, pdb, fake.Allow(1))
			w.Pass(5 * time.Second)
			w.Check(!removed(w, pod)(), "the drain did not wait for the plan")
			if plans {
				w.Room.Slow.Store(false)
				w.Within(2*time.Second, "the eviction follows the plan", removed(w, pod))
			}
			w.Within(12*time.Second, "the drain goes on without a plan", removed(w, pod))
		})
	}
}

// The field case drain-deadline.
func TestGracePeriodBoundsADrain(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool(fake.GracePeriod("30m")))
		w.PDB(0)
		pod := m.Pod("web", func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = new(int64(300)) })
		slow := m.Pod("slow", fake.DoNotDisrupt("true"), func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = new(int64(7200)) })
		withVolume(w, m, "stuck")
		start := time.Now()
		w.Delete(m.Claim)
		w.Pass(10 * time.Minute)
		w.Check(fake.Now(w, m.Claim).Annotations[karpv1.AnnotationTerminationTimestamp] == start.Add(30*time.Minute).UTC().Format(time.RFC3339), "the deadline is not recorded")
		w.Start()
		w.Within(21*time.Minute, "the machine is gone", m.Gone)

		wantAt(w, "pod deleted", w.Removal(pod).At, start.Add(25*time.Minute))
		wantAt(w, "instance terminated", m.TerminatedAt(), start.Add(30*time.Minute))
		wantAt(w, "pod with too long a grace period deleted", w.Removal(slow).At, start)
		w.Check(w.Removal(slow).Grace == 30*time.Minute, "it was given %s", w.Removal(slow).Grace)
		w.WantEvent(pod.Name, "Disrupted", m.Node.Name)
	})
}

// The field case drain-deadline, without the field.
func TestPDBHoldsUpADrainForEver(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool())
		pdb, pod := w.PDB(0), m.Pod("web-1")
		w.Pass(fake.Moment)
		w.Delete(m.Claim)
		w.Pass(fake.Moment)
		writes := w.Writes()
		w.Pass(time.Hour)
		w.Check(m.Running() && !removed(w, pod)(), "the budget was broken")
		w.Check(w.Writes()-writes <= 360, "%d requests in an hour of waiting", w.Writes()-writes)
		w.WantEvent(m.Node.Name, "FailedDraining", "PodDisruptionBudget shop/web allows no eviction of pod web-1")
		fake.Edit(w, pdb, fake.Allow(1))
		w.Within(100*time.Millisecond, "the eviction", removed(w, pod))
		w.Within(time.Minute, "the machine is gone", m.Gone)
	})
}

func TestDoNotDisruptHoldsUpADrain(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool())
		start := time.Now()
		timed, invalid := m.Pod("timed", fake.DoNotDisrupt("20m")), m.Pod("invalid", fake.DoNotDisrupt("yes"))
		tolerant, logs := m.Pod("tolerant", fake.DoNotDisrupt("true"), fake.TolerateAll), m.Pod("logs", daemon)
		w.Delete(m.Claim)
		w.Pass(time.Hour)
		wantAt(w, "pod with a bad annotation evicted", w.Removal(invalid).At, start)
		wantAt(w, "pod with a duration evicted", w.Removal(timed).At, start.Add(20*time.Minute))
		w.Check(m.Running() && !removed(w, tolerant)() && !removed(w, logs)(), "protected work lost its node or its daemons")
		w.WantEvent(invalid.Name, "InvalidDoNotDisruptAnnotation", `"yes"`)
		w.WantEvent(timed.Name, "DoNotDisruptUntil", "00:20:32")
		w.WantEvent(m.Claim.Name, "FailedDraining", "pod shop/tolerant has the annotation karpenter.sh/do-not-disrupt")
		fake.Edit(w, tolerant, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded })
		w.Within(time.Minute, "the machine is gone", m.Gone)
	})
}

// The field case detach-first.
func TestVolumesDetachBeforeTheirDriverAndTheInstanceGo(t *testing.T) {
	for name, driverTraits := range map[string]func(*corev1.Pod){"tolerant driver": fake.TolerateAll, "intolerant driver": critical} {
		t.Run(name, func(t *testing.T) {
			fake.Run(t, func(w *fake.World) {
				w.Start()
				m := w.Machine(w.Pool())
				data, attachment := withVolume(w, m, "data")
				scratch, _ := withVolume(w, m, "scratch")
				database, driver := m.Pod("db-0", fake.OwnedBy("StatefulSet"), data), m.Pod("csi", daemon, driverTraits)
				m.Pod("stays", daemon, fake.TolerateAll, scratch)
				w.Delete(m.Claim)
				w.Within(time.Minute, "the pod exits", func() bool { return fake.Now(w, database) == nil })
				w.Pass(20 * time.Second)
				w.Check(m.Running() && !removed(w, driver)(), "the instance or the driver went before the volume")
				w.Delete(attachment)
				w.Within(fake.PodGrace+fake.Moment, "the instance is terminated", func() bool { return !m.Running() })
			})
		})
	}
}

func TestPodOfADeadKubeletIsNotWaitedForLong(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool())
		m.Pod("web")
		fake.Edit(w, m.Node, fake.Ready(corev1.ConditionUnknown))
		start := time.Now()
		w.Delete(m.Claim)
		w.Within(2*time.Minute, "the machine is gone", m.Gone)
		wantAt(w, "instance terminated", m.TerminatedAt(), start.Add(fake.PodGrace+time.Minute))
	})
}

func TestPodThatTheCacheLacksKeepsItsInstance(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool())
		w.Lag("pods", time.Minute)
		w.Delete(m.Claim)
		w.Pass(4 * time.Second)
		m.Pod("late", fake.DoNotDisrupt("true"))
		w.Pass(10 * time.Minute)
		w.Check(m.Running(), "the instance was terminated under a protected pod")
	})
}

func TestOthersNodesAreLeftAlone(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		node := fake.Add(w, &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: "auto", Finalizers: []string{karpv1.FinalizerTermination}, Labels: map[string]string{"eks.amazonaws.com/nodeclass": "default"}},
			Spec:       corev1.NodeSpec{ProviderID: "aws:///us-east-1a/i-auto"},
		})
		w.Delete(node)
		w.Pass(10 * time.Minute)
		w.Check(w.Writes() == 0, "another provider's node was written to")
	})
}

func TestCrashAtEachWriteOfATermination(t *testing.T) {
	for n, crashed := 1, true; crashed && !t.Failed(); n++ {
		fake.Run(t, func(w *fake.World) {
			w.Start()
			m := w.Machine(w.Pool(fake.GracePeriod("1h")))
			pod := m.Pod("web")
			w.Pass(time.Minute)
			hasCrashed := w.CrashBefore(n)
			w.Delete(m.Node)
			w.Pass(time.Minute)
			if crashed = hasCrashed(); !crashed {
				w.Check(n > 8, "a termination took only %d writes", n-1)
				w.CrashBefore(-1)
			}
			w.Start()
			w.Within(time.Minute, "the machine is gone", m.Gone)
			w.Check(w.Removal(pod).Evicted && m.TerminatedAt().Sub(w.Removal(pod).At) > fake.PodGrace-time.Second, "crash %d: the pod was not drained", n)
		})
	}
}
