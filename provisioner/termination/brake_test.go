package termination_test

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

func TestSpotWarningWaitsForTheBrakeOnlyWhileThePodsCanStillEnd(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool())
		web := w.ReplicaSet("web", slices.Repeat([]fake.Machine{m}, 4))
		last, warned := web.Pods()[3], time.Now()
		w.Cloud.Queue.Notify(cloud.SpotInterrupted, m.Claim.Status.ProviderID)
		w.Pass(time.Minute)
		w.Check(web.Ready() == 3, "%d replicas are Ready", web.Ready())
		w.Within(time.Minute, "the last eviction", removed(w, last))
		wantAt(w, "the last pod evicted", w.Removal(last).At, warned.Add(90*time.Second-fake.PodGrace).Truncate(time.Second))
	})
}

func TestPodsThatTolerateEveryTaintKeepTheirPDB(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		machines := w.Machines(w.Pool(), 2)
		pdb := w.PDB(1)
		web := w.ReplicaSet("web", slices.Repeat(machines[:1], 3), fake.TolerateAll)
		w.Delete(machines[0].Claim)
		for turn := range 3 {
			w.Pass(time.Minute)
			moved := len(slices.DeleteFunc(web.Pods(), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != machines[1].Node.Name }))
			w.Check(moved == turn+1 && machines[0].Running() == (turn < 2), "after %d evictions were allowed, %d pods have moved", turn+1, moved)
			fake.Edit(w, pdb, fake.Allow(1))
		}
		w.Check(web.FewestReady() == 2, "%d replicas were Ready at the worst", web.FewestReady())
	})
}

func TestSuccessorsThatComeBackAreNotEvictedInALoopNorBeyondTheirPDB(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool())
		pdb := w.PDB(2)
		web := w.ReplicaSet("web", []fake.Machine{m, m}, fake.TolerateAll)
		web.Set(fake.ReplicaBehaviour{Node: m.Node.Name})
		w.Delete(m.Claim)
		w.Pass(20 * time.Second)
		fake.Edit(w, pdb, fake.Allow(1))
		w.Pass(10 * time.Minute)
		pods := web.Pods()
		w.Check(m.Running() && web.Ready() == 2 && pods[0].Name == "web-3" && pods[1].Name == "web-4", "the first successors do not both serve")
		w.WantEvent(m.Node.Name, "FailedDraining", "must all go at once")
		fake.Edit(w, pdb, fake.Allow(2))
		w.Within(10*time.Second, "the instance is terminated", func() bool { return !m.Running() })
		w.Check(w.Removal(pods[0]).Evicted && w.Removal(pods[1]).Evicted, "the pods were not evicted")
	})
}

func TestSuccessorsThatComeBackAreNotEvictedBeyondTheBrakeToSaveMoney(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool())
		web := w.ReplicaSet("web", []fake.Machine{m, m}, fake.TolerateAll)
		web.Set(fake.ReplicaBehaviour{Node: m.Node.Name})
		w.Stop()
		fake.Edit(w, m.Claim, func(claim *karpv1.NodeClaim) {
			condition.Set(claim, karpv1.ConditionDisruptionReason, metav1.ConditionTrue, string(karpv1.DisruptionReasonUnderutilized), "", time.Now())
		})
		w.Delete(m.Claim)
		w.Start()
		w.Pass(10 * time.Minute)
		w.Check(m.Running() && web.Ready() == 2, "both successors have gone at once")
		w.WantEvent(m.Node.Name, "FailedDraining", "must all go at once")
	})
}

func TestSuccessorThatComesBackWaitsForAReplicaThatIsUnavailableElsewhere(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		machines := w.Machines(w.Pool(), 2)
		web := w.ReplicaSet("web", machines, fake.TolerateAll)
		web.Set(fake.ReplicaBehaviour{Node: machines[0].Node.Name, FailsOn: func(node *corev1.Node) bool { return node.Name == machines[1].Node.Name }})
		// It keeps the drain from its last step until the other replica is unready.
		protected := machines[0].Pod("protected", fake.DoNotDisrupt("true"))
		w.Delete(machines[0].Claim)
		w.Pass(time.Minute)
		elsewhere := web.Pods()[slices.IndexFunc(web.Pods(), func(pod *corev1.Pod) bool { return pod.Spec.NodeName == machines[1].Node.Name })]
		fake.Edit(w, elsewhere, func(pod *corev1.Pod) {
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse, LastTransitionTime: metav1.Now()}}
		})
		w.Delete(protected)
		w.Pass(time.Minute)
		w.Check(machines[0].Running() && web.Ready() == 1, "the last Ready replica has gone")
		w.Within(5*time.Minute, "the forced drain stops waiting", func() bool { return !machines[0].Running() })
	})
}

func TestSuccessorsThatComeBackAreTriedAgainOneByOne(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		machines := w.Machines(w.Pool(), 2)
		web := w.ReplicaSet("web", slices.Repeat(machines[:1], 2), fake.TolerateAll)
		web.Set(fake.ReplicaBehaviour{Node: machines[0].Node.Name})
		pdb := w.PDB(2)
		w.Delete(machines[0].Claim)
		w.Pass(20 * time.Second)
		fake.Edit(w, pdb, fake.Allow(1))
		w.Pass(10 * time.Minute)
		w.Check(machines[0].Running(), "both successors have gone at once")

		web.Set(fake.ReplicaBehaviour{Node: machines[1].Node.Name})
		w.Pass(6 * time.Minute)
		fake.Edit(w, pdb, fake.Allow(1))
		w.Within(time.Minute, "the instance is terminated", func() bool { return !machines[0].Running() })
		w.Check(!slices.ContainsFunc(web.Pods(), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != machines[1].Node.Name }), "a pod has not moved")
	})
}

func TestSuccessorThatCameBackCountsAgainstTheBrakeBeforeTheCacheShowsItsEviction(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		machines := w.Machines(w.Pool(), 3)
		web := w.ReplicaSet("web", machines, fake.TolerateAll)
		web.Set(fake.ReplicaBehaviour{Node: machines[0].Node.Name})
		// It keeps the drain from its last step until the successor is Ready.
		protected := machines[0].Pod("protected", fake.DoNotDisrupt("true"))
		w.Delete(machines[0].Claim)
		w.Pass(time.Minute)
		cameBack := web.Pods()[slices.IndexFunc(web.Pods(), func(pod *corev1.Pod) bool { return pod.Spec.NodeName == machines[0].Node.Name })]
		web.Set(fake.ReplicaBehaviour{Node: machines[2].Node.Name})
		w.Lag("pods", 10*time.Second)
		w.Delete(protected)
		w.Within(time.Minute, "the successor is evicted", removed(w, cameBack))
		w.Delete(machines[1].Claim)
		w.Within(3*time.Minute, "the second node goes", machines[1].Gone)
		w.Check(web.FewestReady() == 2, "%d replicas were Ready at the worst", web.FewestReady())
	})
}

func TestBlockedPodDoesNotKeepACriticalPodOnAnInstanceThatIsTakenAway(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool())
		protected := m.Pod("protected", fake.DoNotDisrupt("true"))
		dns := m.Pod("dns", func(pod *corev1.Pod) { pod.Spec.PriorityClassName = "system-cluster-critical" })
		warned := time.Now()
		w.Cloud.Queue.Notify(cloud.SpotInterrupted, m.Claim.Status.ProviderID)
		w.Within(100*time.Second, "the critical pod is evicted", removed(w, dns))
		wantAt(w, "the critical pod evicted", w.Removal(dns).At, warned.Add(90*time.Second-fake.PodGrace))
		w.Check(w.Removal(protected).At.IsZero(), "the protected pod was removed")
	})
}
