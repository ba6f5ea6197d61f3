package disruption_test

import (
	"math"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

const (
	drifted       = karpv1.DisruptionReasonDrifted
	empty         = karpv1.DisruptionReasonEmpty
	underutilized = karpv1.DisruptionReasonUnderutilized
)

var officeHours = karpv1.Budget{Nodes: "0", Schedule: "0 9 * * mon-fri", Duration: "8h"}

func only(nodes string, reasons ...karpv1.DisruptionReason) karpv1.Budget {
	return karpv1.Budget{Nodes: nodes, Reasons: reasons}
}

func TestLimit(t *testing.T) {
	type budgets = []karpv1.Budget
	const saturday, none = "2000-01-01T12:00:00Z", math.MaxInt32
	for name, c := range map[string]struct {
		budgets budgets
		nodes   int
		at      string
		want    int
		fault   string
	}{
		"no budget":                   {nil, 10, saturday, none, ""},
		"count":                       {budgets{only("3")}, 10, saturday, 3, ""},
		"count too great to hold":     {budgets{only("99999999999999999999")}, 10, saturday, none, ""},
		"exact percentage":            {budgets{only("10%")}, 30, saturday, 3, ""},
		"percentage rounds up":        {budgets{only("10%")}, 31, saturday, 4, ""},
		"percentage of one node":      {budgets{only("1%")}, 1, saturday, 1, ""},
		"no percent":                  {budgets{only("0%")}, 1000, saturday, 0, ""},
		"the least applies":           {budgets{only("50%"), only("2"), only("4", drifted)}, 10, saturday, 2, ""},
		"its own reason":              {budgets{only("5"), only("1", empty, drifted)}, 10, saturday, 1, ""},
		"another reason":              {budgets{only("0", empty)}, 10, saturday, none, ""},
		"just before office hours":    {budgets{officeHours}, 10, "2000-01-03T08:59:59Z", none, ""},
		"as they begin":               {budgets{officeHours}, 10, "2000-01-03T09:00:00Z", 0, ""},
		"their last second":           {budgets{officeHours}, 10, "2000-01-07T16:59:59Z", 0, ""},
		"as they end":                 {budgets{officeHours}, 10, "2000-01-07T17:00:00Z", none, ""},
		"weekend":                     {budgets{officeHours}, 10, saturday, none, ""},
		"ten in Tokyo is one in UTC":  {budgets{officeHours}, 10, "2000-01-03T10:00:00+09:00", none, ""},
		"five in New York is ten":     {budgets{officeHours}, 10, "2000-01-03T05:00:00-05:00", 0, ""},
		"window past midnight":        {budgets{{Nodes: "1", Schedule: "0 22 * * fri", Duration: "60h"}}, 10, "2000-01-03T09:59:00Z", 1, ""},
		"named schedule":              {budgets{{Nodes: "1", Schedule: "@daily", Duration: "10m"}}, 10, "2000-01-02T00:09:00Z", 1, ""},
		"date that never comes":       {budgets{{Nodes: "0", Schedule: "0 0 30 2 *", Duration: "1h"}}, 10, saturday, none, ""},
		"bad schedule for any reason": {budgets{only("5"), {Nodes: "5", Reasons: []karpv1.DisruptionReason{empty}, Schedule: "0 25 * * *", Duration: "1h"}}, 10, saturday, 0, "budgets[1].schedule"},
		"schedule without duration":   {budgets{{Nodes: "5", Schedule: "@daily"}}, 10, saturday, 0, "budgets[0].duration"},
		"bad count":                   {budgets{only("-1")}, 10, saturday, 0, "budgets[0].nodes"},
	} {
		t.Run(name, func(t *testing.T) {
			at, err := time.Parse(time.RFC3339, c.at)
			if err != nil {
				t.Fatal(err)
			}
			got, err := disruption.Limit(c.budgets, drifted, c.nodes, at)
			if got != c.want || (err == nil) != (c.fault == "") || err != nil && !strings.Contains(err.Error(), c.fault) {
				t.Errorf("got %d and error %v, want %d and %q", got, err, c.want, c.fault)
			}
		})
	}
}

func TestRollingDriftFillsTheBudgetAndNeverExceedsIt(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool(fake.Budgets(only("3")))
		machines := busyMachines(w, pool, 8)
		// The budget has to hold although the cache shows a move's marks late.
		w.Lag("nodeclaims", 2*time.Second)
		w.EditPool(pool, relabel)
		most := 0
		w.Within(10*time.Minute, "all nodes are replaced", func() bool {
			most = max(most, fake.Count(machines, func(m fake.Machine) bool { return m.Running() && !m.Untouched() }))
			return fake.Count(machines, fake.Machine.Gone) == len(machines)
		})
		w.Check(most == 3, "%d nodes were disrupted at once", most)
		w.WantInstances(16, 8)
		w.WantEvent(pool.Name, "DisruptionBlocked", "allow 3")
	})
}

func TestNodesThatAreDownOrLeavingSpendTheBudget(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool(fake.Budgets(only("30%")))
		machines := w.Machines(pool, 10)
		want := func(reason karpv1.DisruptionReason, limit, left int) {
			w.Helper()
			w.Pass(fake.Moment)
			gotLimit, gotLeft := w.Executor.Budget(fake.Now(w, pool), reason)
			w.Check(gotLimit == limit && gotLeft == left, "%s: %d of %d left, want %d of %d", reason, gotLeft, gotLimit, left, limit)
		}
		w.Claim(pool) // It is not initialised, or 30% would be four.
		want(drifted, 3, 3)
		fake.Edit(w, machines[0].Node, fake.Ready(corev1.ConditionFalse))
		want(drifted, 3, 2)
		want(karpv1.DisruptionReasonUnhealthy, 3, 3)
		machines[1].Pod("job", fake.DoNotDisrupt("true"))
		w.Delete(machines[1].Claim)
		want(drifted, 3, 1)
		err := w.Executor.Check(underutilized, machines[2].Claim, machines[3].Claim)
		w.Check(isBudgetError(err), "two nodes may go together with room for one: %v", err)
		w.Must(w.Executor.Check(underutilized, machines[2].Claim))
	})
}

func TestMovesThatEndTogetherHeedABudgetThatHasShrunk(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool(fake.Budgets(only("3")))
		machines := busyMachines(w, pool, 3)
		for _, m := range machines {
			merge(w, m)
		}
		w.EditPool(pool, fake.Budgets(only("1")))
		most := 0
		w.Within(5*time.Minute, "all nodes are replaced", func() bool {
			most = max(most, fake.Count(machines, func(m fake.Machine) bool { return m.Running() && m.Deleted() }))
			return fake.Count(machines, fake.Machine.Gone) == len(machines)
		})
		w.Check(most == 1, "%d nodes were drained at once", most)
	})
}

func TestBudgetHoldsBackOnlyItsReasons(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool(fake.Budgets(only("0", drifted)))
		busy, idle := busyMachines(w, pool, 1)[0], w.Machine(pool)
		w.EditPool(pool, relabel, fake.ConsolidateAfter("0s"))
		w.Pass(10 * time.Minute)
		w.Check(idle.Gone() && busy.Untouched(), "empty node gone: %t; drifted node untouched: %t", idle.Gone(), busy.Untouched())
	})
}

func TestScheduleKeepsOfficeHoursCalm(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		monday := time.Date(2000, time.January, 3, 0, 0, 0, 0, time.UTC)
		w.Pass(time.Until(monday.Add(9*time.Hour - time.Minute)))
		w.Start()
		pool := w.Pool(fake.Budgets(officeHours, only("100%")))
		m := busyMachines(w, pool, 1)[0]
		w.Pass(time.Until(monday.Add(9*time.Hour - 10*time.Second)))
		w.EditPool(pool, relabel)
		w.Pass(fake.Moment)
		w.Check(m.Tainted(), "the move did not begin before nine")

		// Its replacement is ready only after nine.
		w.Pass(time.Until(monday.Add(17*time.Hour - time.Second)))
		w.Check(m.Untouched(), "the node was disrupted in office hours, or kept its taint")
		w.Within(15*time.Second, "the move begins again at five", m.Tainted)
		w.Within(2*time.Minute, "the node is gone", m.Gone)
	})
}

func TestOnlyNodesThatAreNotReadyOrStuckAreUnavailableForLong(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool()
		machines := busyMachines(w, pool, 4)
		fake.Edit(w, machines[0].Node, fake.Ready(corev1.ConditionFalse))
		machines[1].Pod("protected", fake.DoNotDisrupt("true"))
		machines[2].Pod("slow", func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = new(int64(300)) })
		w.Delete(machines[1].Claim)
		w.Delete(machines[2].Claim)
		w.Pass(20 * time.Second)
		w.Check(w.Executor.Unavailable(pool, underutilized) == 2, "%d nodes are unavailable", w.Executor.Unavailable(pool, underutilized))
	})
}
