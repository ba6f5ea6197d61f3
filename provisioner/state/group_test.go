package state

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestMoveYetToReserveTakesNoOtherMovesSlots(t *testing.T) {
	running := make([]*corev1.Pod, 3)
	g := Group{Open: 3, forMoves: 3, moving: running}
	if got := g.Available(); got != 3 {
		t.Errorf("the successors of a drain get room for %d", got)
	}
	g.Promised = len(running)
	if got := g.Available(); got != 0 {
		t.Errorf("with the room promised, pending pods get room for %d", got)
	}
}
