package termination_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

func TestClaimOutlivesANodeThatAnotherFinalizerHolds(t *testing.T) {
	for name, remove := range map[string]func(*fake.World, fake.Machine){
		"the claim is deleted": func(w *fake.World, m fake.Machine) { w.Delete(m.Claim) },
		"the Node is deleted":  func(w *fake.World, m fake.Machine) { w.Delete(m.Node) },
		"the instance ends first": func(w *fake.World, m fake.Machine) {
			w.Must(w.Cloud.Terminate(w.Context(), m.Claim.Status.ProviderID))
			w.Pass(fake.ShutdownTime)
			w.Delete(m.Claim)
		},
	} {
		t.Run(name, func(t *testing.T) {
			fake.Run(t, func(w *fake.World) {
				const theirs = "example.com/inventory"
				w.Start()
				m := w.Machine(w.Pool())
				fake.Edit(w, m.Node, func(node *corev1.Node) { node.Finalizers = append(node.Finalizers, theirs) })
				remove(w, m)
				w.Pass(time.Minute)
				w.Check(!m.Running() && !provisioner.HasFinalizer(fake.Now(w, m.Node)), "the instance or our finalizer waits for another's")
				w.Check(w.Has(m.Claim, karpv1.ConditionInstanceTerminating), "the claim has gone before its Node, or does not say that its instance has ended")
				w.WantEvent(m.Claim.Name, "AwaitingNodeFinalizers", theirs)

				writes := w.Writes()
				w.Pass(time.Hour)
				w.Check(w.Writes() == writes, "%d writes while waiting", w.Writes()-writes)
				w.Start()
				w.Pass(time.Hour)
				w.Check(fake.Now(w, m.Claim) != nil, "a new process let the claim go before its Node")
				fake.Edit(w, m.Node, func(node *corev1.Node) { node.Finalizers = nil })
				w.Within(fake.Moment, "the machine is gone", m.Gone)
			})
		})
	}
}

func TestWarningHurriesADrainThatHasBegun(t *testing.T) {
	for name, restarts := range map[string]bool{"in one process": false, "across a failover": true} {
		t.Run(name, func(t *testing.T) {
			fake.Run(t, func(w *fake.World) {
				w.Start()
				m := w.Machine(w.Pool())
				pod := m.Pod("web", fake.OwnedBy("ReplicaSet"))
				w.Room.Slow.Store(true)
				w.Delete(m.Claim)
				w.Pass(time.Second / 2)
				w.Cloud.Queue.Notify(cloud.SpotInterrupted, m.Claim.Status.ProviderID)
				w.Pass(time.Second / 2)
				w.Check(w.Cloud.Queue.Len() == 0 && w.Removal(pod).At.IsZero(), "the message is still queued, or the drain did not wait for its plan")
				if restarts {
					w.Start()
				}
				w.Within(3*time.Second, "the drain goes on without a plan", func() bool { return w.Removal(pod).Evicted })
			})
		})
	}
}
