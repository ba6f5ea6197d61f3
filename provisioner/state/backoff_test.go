package state

import (
	"testing"
	"time"
)

func TestBackoffsDoubleUpToTheirCaps(t *testing.T) {
	var scaleUps, moves FailedScaleUps
	scaleUpMinutes := []float64{0, 0, 1, 2, 4, 8, 16, 30, 30, 30}
	moveMinutes := []float64{10, 20, 40, 80, 160, 320, 640, 1280, 1440, 1440}
	for i := range scaleUpMinutes {
		scaleUps, moves = scaleUps.Add(time.Now()), moves.add(time.Now(), 0, minMoveBackoff, maxMoveBackoff)
		if scaleUps.Delay.Minutes() != scaleUpMinutes[i] || moves.Delay.Minutes() != moveMinutes[i] {
			t.Errorf("failure %d delays a scale-up by %s and a move by %s", i+1, scaleUps.Delay, moves.Delay)
		}
	}
}
