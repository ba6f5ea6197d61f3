package disruption_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

const toleration = 30 * time.Minute

var breakDown, mend = fake.Ready(corev1.ConditionFalse), fake.Ready(corev1.ConditionTrue)

func TestUnhealthyNodeIsReplacedOnlyWithTheGateOn(t *testing.T) {
	for _, on := range []bool{true, false} {
		fake.Run(t, func(w *fake.World) {
			w.Options.NodeRepair = on
			w.Start()
			m := busyMachines(w, w.Pool(fake.Budgets(only("1"))), 1)[0]
			pod := podOf(w, m)
			fake.Edit(w, m.Node, breakDown)
			w.Pass(toleration - time.Second)
			w.Check(m.Untouched(), "the node was not given its time")
			w.Pass(20 * time.Second)
			w.Check(m.Tainted() == on && w.Removal(pod).At.IsZero(), "gate %t: tainted: %t, or evicted before the replacement is up", on, m.Tainted())
			w.Pass(5 * time.Minute)
			w.Check(m.Gone() == on, "gate %t: gone: %t", on, m.Gone())
			_, running := w.Cloud.Counts()
			w.Check(running == 1, "%d instances run", running)
		})
	}
}

func TestNodeThatRecoversStays(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Options.NodeRepair = true
		w.Start()
		m := busyMachines(w, w.Pool(), 1)[0]
		fake.Edit(w, m.Node, breakDown)
		w.Within(toleration+time.Minute, "the repair begins", m.Tainted)
		fake.Edit(w, m.Node, mend)
		w.Pass(10 * time.Minute)
		w.Check(m.Untouched(), "the node was replaced")
		w.WantInstances(2, 1)
		w.WantEvent(m.Node.Name, "DisruptionBlocked", "recovered")
	})
}

func TestNodeThatNeverCameUpIsRepaired(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Options.NodeRepair = true
		w.Cloud.Set(func(b *fake.Behaviour) { b.Boot = func(node *corev1.Node) bool { breakDown(node); return true } })
		w.Start()
		// A node that nothing waits for would be given up before its repair is due.
		claim := w.Claim(w.Pool(fake.Budgets(only("10%"))), func(claim *karpv1.NodeClaim) {
			claim.Annotations[slot.HeadroomAnnotation] = `{"version":1,"buffers":{"shop/spare":1}}`
		})
		w.Pass(toleration)
		w.Check(w.Has(claim, karpv1.ConditionRegistered), "the node has not registered, or is gone early")
		w.Within(2*time.Minute, "the claim is gone", func() bool { return fake.Now(w, claim) == nil })
	})
}

func TestBreakerHoldsAboveAFifthOfThePool(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Options.NodeRepair = true
		w.Start()
		pool := w.Pool()
		machines, elsewhere := busyMachines(w, pool, 6), w.Machine(w.Pool())
		// A fifth of six rounds up to two.
		for _, m := range []fake.Machine{machines[0], machines[1], elsewhere} {
			fake.Edit(w, m.Node, breakDown)
		}
		w.Pass(toleration - time.Minute)
		fake.Edit(w, machines[2].Node, breakDown)
		w.Pass(time.Hour)
		w.Check(fake.Count(machines, fake.Machine.Untouched) == 6 && elsewhere.Gone(), "the breaker let a node go, or held another pool's")
		w.WantEvent(pool.Name, "NodeRepairBlocked", "3 of the 6 nodes")

		fake.Edit(w, machines[2].Node, mend)
		w.Pass(5 * time.Minute)
		w.Check(machines[0].Gone() && machines[1].Gone() && fake.Count(machines, fake.Machine.Untouched) == 4, "not exactly the two unhealthy nodes went")
	})
}

func TestBreakerCountsNodesThatFailStatusChecks(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Options.NodeRepair = true
		w.Start()
		pool := w.Pool()
		machines := w.Machines(pool, 5)
		fake.Edit(w, machines[0].Node, breakDown)
		w.Cloud.Set(func(b *fake.Behaviour) {
			b.StatusChecks = []cloud.Interruption{{Kind: cloud.StatusCheckFailed, InstanceID: cloud.InstanceID(machines[1].Claim.Status.ProviderID)}}
		})
		w.Pass(2 * toleration)
		w.Check(fake.Count(machines, fake.Machine.Untouched) == 5, "a node went although two of five are broken")
		w.WantEvent(machines[0].Node.Name, "NodeRepairBlocked", "2 of the 5 nodes")

		w.Cloud.Set(func(b *fake.Behaviour) { b.StatusChecks = nil })
		w.Within(5*time.Minute, "the unhealthy node is gone", machines[0].Gone)
		w.Check(machines[1].Untouched(), "the node that has recovered was removed")
	})
}
