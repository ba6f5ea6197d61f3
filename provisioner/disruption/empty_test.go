package disruption_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

const confirmation = 15 * time.Second

func TestEmptyNodeGoesAfterConsolidateAfter(t *testing.T) {
	for _, restart := range []bool{false, true} {
		fake.Run(t, func(w *fake.World) {
			w.Start()
			m := w.Machine(w.Pool(fake.ConsolidateAfter("5m")))
			m.Pod("logs", fake.OwnedBy("DaemonSet"))
			m.Pod("static", fake.OwnedBy("Node"))
			web := m.Pod("web")
			w.Pass(time.Hour)
			w.Check(m.Untouched() && w.Has(m.Claim, karpv1.ConditionConsolidatable), "a quiet node with a pod is touched, or not Consolidatable")

			w.Delete(web)
			w.Pass(4 * time.Minute)
			job := m.Pod("job")
			w.Pass(3 * time.Second)
			fake.Edit(w, job, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded })
			due := time.Now().Add(5*time.Minute + confirmation)
			if w.Pass(time.Minute); restart {
				w.Start()
			}
			w.Check(!w.Has(m.Claim, karpv1.ConditionConsolidatable), "the node is Consolidatable a minute after a pod ended")
			w.Pass(time.Until(due) - time.Second)
			w.Check(m.Untouched(), "restart %t: the node was taken early", restart)
			w.Within(2*fake.Moment, "the node is deleted", m.Deleted)
			w.WantInstances(1, 1)
		})
	}
}

func TestEmptyNodesThatStay(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		w.Room.Busy.Store(true)
		never, awaited := w.Machine(w.Pool()), w.Machine(w.Pool(fake.ConsolidateAfter("0s")))
		starting := w.Claim(w.Pool(fake.ConsolidateAfter("0s")), func(claim *karpv1.NodeClaim) {
			// A slot gives the node an hour to initialise in.
			claim.Annotations["karpenter-scheduler/slots"] = `{"version":1,"slots":[{"group":"web","count":1}]}`
			claim.Spec.StartupTaints = []corev1.Taint{{Key: "starting", Effect: corev1.TaintEffectNoSchedule}}
		})
		w.Pass(10 * time.Minute)
		w.Check(awaited.Untouched(), "a node that pods are on their way to was taken")
		w.Room.Busy.Store(false)
		w.Pass(10 * time.Minute)
		w.Check(awaited.Gone(), "the node stays although its pods never came")
		w.Check(never.Untouched() && fake.Now(w, starting) != nil, "a node under Never, or one that is not initialised, was taken")
	})
}
