package disruption_test

import (
	"bytes"
	"sync/atomic"
	"testing"
	"time"

	clienttesting "k8s.io/client-go/testing"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

func TestAWriteInDoubtSpendsTheBudget(t *testing.T) {
	for name, c := range map[string]struct {
		lost func(clienttesting.Action) bool
		// spent is whether the write has the node go after all.
		spent bool
	}{
		"mark": {lost: func(action clienttesting.Action) bool {
			patch, ok := action.(clienttesting.PatchAction)
			return ok && bytes.Contains(patch.GetPatch(), []byte(karpv1.ConditionDisruptionReason))
		}},
		"taint":    {lost: func(action clienttesting.Action) bool { return action.Matches("patch", "nodes") }},
		"deletion": {lost: func(action clienttesting.Action) bool { return action.Matches("delete", "nodeclaims") }, spent: true},
	} {
		t.Run(name, func(t *testing.T) {
			fake.Run(t, func(w *fake.World) {
				w.Start()
				machines := w.Machines(w.Pool(fake.Budgets(only("1"))), 2)
				w.Pass(fake.Moment)
				w.Lag("nodeclaims", time.Minute)
				var lost atomic.Bool
				w.Intercept(func(action clienttesting.Action) error {
					if c.lost(action) && lost.CompareAndSwap(false, true) {
						return fake.ErrReplyLost
					}
					return nil
				})
				start := func(m fake.Machine) error {
					return w.Executor.Start(w.Process, disruption.Move{Reason: underutilized, Claims: []*karpv1.NodeClaim{m.Claim}})
				}
				_ = start(machines[0]) // It fails now or later.
				for began := time.Now(); time.Since(began) < 10*time.Second; w.Pass(10 * time.Millisecond) {
					if start(machines[1]) == nil {
						w.Check(lost.Load() && !c.spent && !w.Has(machines[0].Claim, karpv1.ConditionDisruptionReason), "two nodes are disrupted under a budget of one")
						return
					}
				}
				w.Check(c.spent && machines[0].Deleted(), "the budget was not given back")
				w.Check(machines[0].Tainted(), "a node that is going takes pods again")
			})
		})
	}
}
