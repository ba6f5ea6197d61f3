package disruption_test

import (
	"testing"
	"time"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

func TestNodeWithSpareRoomIsNotEmpty(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Room.Spare.Store(true)
		w.Start()
		m := w.Machine(w.Pool(fake.ConsolidateAfter("0s")))
		w.Pass(10 * time.Minute)
		w.Check(m.Untouched(), "a node with spare room was taken")

		w.Room.Spare.Store(false)
		w.Within(time.Minute, "the node is chosen", func() bool { return !m.Untouched() })
		w.Room.Spare.Store(true)
		w.Pass(10 * time.Minute)
		w.Check(m.Untouched(), "a node that was given spare room before the last check was taken")

		w.Room.Spare.Store(false)
		w.Within(time.Minute, "the node is deleted", m.Deleted)
	})
}

func TestDriftedNodeWithOnlySpareRoomIsReplaced(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Room.Spare.Store(true)
		w.Start()
		pool := w.Pool()
		m := w.Machine(pool)
		fake.Edit(w, pool, func(pool *karpv1.NodePool) {
			pool.Spec.Template.Labels = map[string]string{"generation": "next"}
			pool.Generation++
		})
		w.Within(10*time.Minute, "the node is deleted", m.Deleted)
		w.Check(w.Room.Plans.Load() > 0, "no room was planned for the node's spare pods")
	})
}
