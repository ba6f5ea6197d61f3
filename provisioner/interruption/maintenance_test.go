package interruption_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

func maintenanceOf(m fake.Machine, after time.Duration) []cloud.Interruption {
	return []cloud.Interruption{{Kind: cloud.ScheduledChange, InstanceID: cloud.InstanceID(m.Claim.Status.ProviderID), Due: time.Now().Add(after)}}
}

func scheduleMaintenance(w *fake.World, m fake.Machine, after time.Duration) {
	w.Cloud.Set(func(b *fake.Behaviour) { b.StatusChecks = maintenanceOf(m, after) })
}

func TestDistantMaintenanceReplacesTheNodeOnceItsJobHasEnded(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool())
		job := m.Pod("job", func(pod *corev1.Pod) { pod.OwnerReferences[0].Kind = "Job" })
		m.Pod("web")
		scheduleMaintenance(w, m, 14*24*time.Hour)
		w.Pass(20 * time.Minute)
		w.Check(w.Has(m.Claim, karpv1.ConditionDrifted) && w.Removal(job).At.IsZero(), "the node has not drifted, or the Job has lost its pod")
		w.WantEvent(m.Node.Name, "InstanceUnhealthy", "counts as drifted")
		w.Delete(job)
		w.Within(5*time.Minute, "the node is replaced", m.Gone)
	})
}

func TestMaintenanceThatIsAboutToBeginEndsTheNodeWhateverItsBudget(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool(fake.Budgets(karpv1.Budget{Nodes: "0"})))
		m.Pod("job", func(pod *corev1.Pod) { pod.OwnerReferences[0].Kind = "Job" })
		w.Cloud.Queue.Send(cloud.Message{Interruptions: maintenanceOf(m, 80*time.Minute)})
		w.Pass(2 * time.Minute)
		// A notice from the queue comes only once, so the next leader has nothing but the claim to go by.
		w.Start()
		w.Pass(17 * time.Minute)
		w.Check(!m.Deleted(), "the node goes more than an hour early")
		w.Within(5*time.Minute, "the node is gone", m.Gone)
	})
}

func TestMaintenanceThatIsCalledOffEndsTheDrift(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool(fake.Budgets(karpv1.Budget{Nodes: "0"})))
		scheduleMaintenance(w, m, 24*time.Hour)
		w.Within(2*time.Minute, "the node drifts", func() bool { return w.Has(m.Claim, karpv1.ConditionDrifted) })
		w.Cloud.Set(func(b *fake.Behaviour) { b.StatusChecks = nil })
		w.Within(2*time.Minute, "the drift ends", func() bool { return !w.Has(m.Claim, karpv1.ConditionDrifted) })
	})
}

func TestMaintenanceThatIsCalledOffWhileNoReplicaLeadsEndsTheDrift(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool(fake.Budgets(karpv1.Budget{Nodes: "0"})))
		scheduleMaintenance(w, m, 24*time.Hour)
		w.Within(2*time.Minute, "the node drifts", func() bool { return w.Has(m.Claim, karpv1.ConditionDrifted) })
		// The queue tells of the same maintenance later.
		w.Cloud.Queue.Send(cloud.Message{Interruptions: maintenanceOf(m, 24*time.Hour)})
		w.Pass(time.Second)
		w.Stop()
		w.Cloud.Set(func(b *fake.Behaviour) { b.StatusChecks = nil })
		w.Start()
		w.Within(2*time.Minute, "the drift ends", func() bool { return !w.Has(m.Claim, karpv1.ConditionDrifted) })
	})
}
