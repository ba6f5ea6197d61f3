package disruption_test

import (
	"testing"
	"time"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/world"
)

func TestBatchIsReplacedInTurnBeforeItExpires(t *testing.T) {
	for _, life := range []time.Duration{10 * time.Minute, time.Hour} {
		world.Run(t, func(w *world.World) {
			w.Start()
			machines := w.Machines(w.Pool(world.ExpireAfter(karpv1.Duration(life.String())), world.Budgets(only("10%"))), 4)
			web := w.ReplicaSet("web", machines)
			born := machines[0].Claim.CreationTimestamp.Time
			w.Pass(time.Until(born.Add(max(life/2, life-9*time.Minute))) - time.Second)
			w.Check(world.Count(machines, world.Machine.Untouched) == 4, "a node of %s is replaced too early", life)
			w.Within(time.Until(born.Add(life)), "all are gone by their expiry", func() bool {
				leaving := world.Count(machines, func(m world.Machine) bool { return m.Running() && !m.Untouched() })
				w.Check(leaving <= 1, "%d nodes are leaving at once", leaving)
				return world.Count(machines, world.Machine.Gone) == 4
			})
			w.Check(web.FewestReady() == 3, "%d of 4 replicas were Ready at the worst", web.FewestReady())
			w.WantEvent(machines[0].Node.Name, "DisruptionTerminating", "Expired")
			w.WantEvent(machines[0].Claim.Name, "Expired", "ahead of its expireAfter")
		})
	}
}

func TestExpiryGoesBeforeABudgetCloses(t *testing.T) {
	world.Run(t, func(w *world.World) {
		w.Start()
		// The node would expire at 05:00, in the middle of the hours without disruptions.
		m := busyMachines(w, w.Pool(world.ExpireAfter("5h"), world.Budgets(karpv1.Budget{Nodes: "0", Schedule: "0 4 * * *", Duration: "2h"})), 1)[0]
		w.Pass(3*time.Hour + 50*time.Minute)
		w.Check(m.Untouched(), "the node is replaced too early")
		w.Within(9*time.Minute, "the node is replaced before the budget closes", m.Deleted)
	})
}

func TestForcedExpiryIsTheBackstopAndWaitsAStatedTimeForTheBrake(t *testing.T) {
	world.Run(t, func(w *world.World) {
		w.Start()
		machines := w.Machines(w.Pool(world.ExpireAfter("10m"), world.Budgets(only("0"))), 4)
		web := w.ReplicaSet("web", machines)
		expiry := machines[0].Claim.CreationTimestamp.Add(10 * time.Minute)
		w.Pass(time.Until(expiry) - time.Second)
		w.Check(world.Count(machines, world.Machine.Untouched) == 4, "a budget of zero was not heeded")
		w.Pass(workload.ForcedBrakeTimeout)
		w.Check(world.Count(machines, world.Machine.Deleted) == 4 && web.Ready() == 3, "%d replicas are Ready while no successor has a node", web.Ready())
		w.Within(time.Minute, "the nodes are gone", func() bool { return world.Count(machines, world.Machine.Gone) == 4 })
	})
}
