package lifecycle_test

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

func TestInstanceWithoutAClaimIsTerminated(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		owned := w.Machine(w.Pool())
		w.Pass(70 * time.Second)
		stray, awaited := w.Cloud.Stray(false), w.Cloud.Stray(true)
		w.Pass(time.Minute)
		w.Check(w.Cloud.TerminatedAt(stray).IsZero(), "an instance under 30s old was collected")
		w.Pass(2 * time.Minute)
		w.Check(!w.Cloud.TerminatedAt(stray).IsZero(), "the stray instance runs on")
		w.Check(w.Cloud.TerminatedAt(awaited).IsZero() && owned.Untouched(), "an instance that is not garbage was collected")
	})
}

func TestInstanceOfAClaimThatTheCacheLacksIsKept(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		w.Lag("nodeclaims", time.Hour)
		providerID := w.Cloud.Stray(false)
		w.Claim(nil, func(claim *karpv1.NodeClaim) { claim.Status.ProviderID = providerID })
		w.Pass(10 * time.Minute)
		w.WantInstances(1, 1)
	})
}

func TestNodeWhoseClaimWasForcedAwayIsDrainedBeforeItGoes(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool())
		pdb := w.PDB(0)
		m.Pod("web")
		w.Stop()
		fake.Edit(w, m.Claim, provisioner.RemoveFinalizer)
		w.Delete(m.Claim)
		w.Start()
		w.Pass(10 * time.Minute)
		w.Check(m.Tainted() && m.Running(), "the node is not waiting for its PodDisruptionBudget")
		fake.Edit(w, pdb, fake.Allow(1))
		w.Within(time.Minute, "the node is gone", m.Gone)
	})
}

func TestClaimWithoutAnInstanceIsDeleted(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool())
		m.Pod("job", fake.DoNotDisrupt("true"))
		w.Must(w.Cloud.Terminate(w.Context(), m.Claim.Status.ProviderID))
		w.Pass(5 * time.Minute)
		w.Check(!m.Deleted(), "the claim of a Ready node was collected")
		fake.Edit(w, m.Node, fake.Ready(corev1.ConditionUnknown))
		w.Within(2*time.Minute+fake.Moment, "the claim and the node are gone", m.Gone)
	})
}

func TestFailedOrLaggingListCollectsNoClaim(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool())
		fake.Edit(w, m.Node, fake.Ready(corev1.ConditionUnknown))
		w.Cloud.Set(func(b *fake.Behaviour) { b.ListErr = errors.New("unavailable") })
		w.Pass(5 * time.Minute)
		w.Cloud.Set(func(b *fake.Behaviour) { b.ListErr, b.Unlisted = nil, true })
		w.Pass(5 * time.Minute)
		w.Check(m.Untouched(), "a claim whose instance runs was collected")
	})
}

// The field case no-leaks: a dead instance's successor gets its address, and so its node name.
func TestNamesakeOfADeadNodeIsMatchedByProviderID(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool()
		dead := w.Machine(pool)
		w.Cloud.Set(func(b *fake.Behaviour) {
			b.Boot = func(node *corev1.Node) bool { node.Name = dead.Node.Name; return true }
		})
		successor := w.Claim(pool)
		w.Pass(fake.Moment)
		w.Stop()
		w.Must(w.Cloud.Terminate(w.Context(), dead.Claim.Status.ProviderID))
		fake.Edit(w, dead.Node, provisioner.RemoveFinalizer)
		w.Delete(dead.Node)
		w.Pass(time.Minute)

		w.Start()
		w.Pass(10 * time.Minute)
		w.Check(gone(w, dead.Claim)() && w.Has(successor, karpv1.ConditionReady), "the dead claim stays or its successor is not Ready")
		node := w.NodeOf(successor)
		w.Check(node.Name == dead.Node.Name && node.DeletionTimestamp == nil && len(node.Spec.Taints) == 0, "the successor's node was harmed: %+v", node)
		w.WantInstances(2, 1)
	})
}
