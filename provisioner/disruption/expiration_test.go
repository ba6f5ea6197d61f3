package disruption_test

import (
	"testing"
	"time"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

func TestBatchIsReplacedInTurnBeforeItExpires(t *testing.T) {
	for _, life := range []time.Duration{10 * time.Minute, time.Hour} {
		fake.Run(t, func(w *fake.World) {
			w.Start()
			machines := w.Machines(w.Pool(fake.ExpireAfter(karpv1.Duration(life.String())), fake.Budgets(only("10%"))), 4)
			web := w.ReplicaSet("web", machines)
			born := machines[0].Claim.CreationTimestamp.Time
			w.Pass(time.Until(born.Add(max(life/2, life-9*time.Minute))) - time.Second)
			w.Check(fake.Count(machines, fake.Machine.Untouched) == 4, "a node of %s is replaced too early", life)
			w.Within(time.Until(born.Add(life)), "all are gone by their expiry", func() bool {
				leaving := fake.Count(machines, func(m fake.Machine) bool { return m.Running() && !m.Untouched() })
				w.Check(leaving <= 1, "%d nodes are leaving at once", leaving)
				return fake.Count(machines, fake.Machine.Gone) == 4
			})
			w.Check(web.FewestReady() == 3, "%d of 4 replicas were Ready at the worst", web.FewestReady())
			w.WantEvent(machines[0].Node.Name, "DisruptionTerminating", "Expired")
			w.WantEvent(machines[0].Claim.Name, "Expired", "ahead of its expireAfter")
		})
	}
}

func TestExpiryGoesBeforeABudgetCloses(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		// The node would expire at 05:00, in the middle of the hours without disruptions.
		m := busyMachines(w, w.Pool(fake.ExpireAfter("5h"), fake.Budgets(karpv1.Budget{Nodes: "0", Schedule: "0 4 * * *", Duration: "2h"})), 1)[0]
		w.Pass(3*time.Hour + 50*time.Minute)
		w.Check(m.Untouched(), "the node is replaced too early")
		w.Within(9*time.Minute, "the node is replaced before the budget closes", m.Deleted)
	})
}

func TestForcedExpiryIsTheBackstopAndWaitsAStatedTimeForTheBrake(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		machines := w.Machines(w.Pool(fake.ExpireAfter("10m"), fake.Budgets(only("0"))), 4)
		web := w.ReplicaSet("web", machines)
		expiry := machines[0].Claim.CreationTimestamp.Add(10 * time.Minute)
		w.Pass(time.Until(expiry) - time.Second)
		w.Check(fake.Count(machines, fake.Machine.Untouched) == 4, "a budget of zero was not heeded")
		w.Pass(workload.ForcedBrakeTimeout)
		w.Check(fake.Count(machines, fake.Machine.Deleted) == 4 && web.Ready() == 3, "%d replicas are Ready while no successor has a node", web.Ready())
		w.Within(time.Minute, "the nodes are gone", func() bool { return fake.Count(machines, fake.Machine.Gone) == 4 })
	})
}
