package consolidation

import (
	"testing"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

// Otherwise the node that replaces an interrupted one would be taken for a backfire of the move that had brought the pod there.
func TestRoomForAPodThatADrainHasEvictedIsStillForThatDrain(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool())
		standIn := cluster.Recreated(m.Pod("web"))
		w.Pass(fake.Moment)
		known := pods{env: w.Env}
		w.Check(!known.Draining(standIn), "the pod counts as draining on a node that stays")
		w.Delete(m.Claim)
		w.Within(5*time.Minute, "the node is gone", m.Gone)
		w.Check(known.Draining(standIn), "the pod no longer counts as draining once it is gone")
	})
}
