package consolidation

import (
	"context"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

func TestFailedPassIsThrottledAndLeavesNoTaint(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool())
		fake.Edit(w, m.Node, func(node *corev1.Node) { provisioner.AddTaint(node, consolidate.TaintConsolidating) })
		w.Pass(fake.Moment)
		// Without a state to give it a snapshot, the pass panics.
		c, err := New(Reader{Env: w.Env}, nil, nil, Options{})
		w.Must(err)
		ended, end := context.WithCancel(w.Process)
		end()
		defer c.Run(ended)
		_, err = c.Pass(w.Process)
		w.Check(err != nil && c.untilDue(time.Now()) >= busyPause, "the pass ended with %v, and the next follows after %s", err, c.untilDue(time.Now()))
		w.Check(!provisioner.HasTaint(fake.Now(w, m.Node), consolidate.TaintConsolidating), "the taint stays")
	})
}
