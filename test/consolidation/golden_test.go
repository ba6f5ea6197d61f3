package consolidation

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/golden"
)

// The property test's clusters have spot, weights, affinities and protected nodes, which the rise and fall lacks.
func TestGoldenMovesOfSmallClusters(t *testing.T) {
	var text strings.Builder
	for seed := range 30 {
		// A drawn cluster uses the context of its draw, so it is played inside the generator.
		fmt.Fprintf(&text, "# seed %d\n%s", seed, rapid.Custom(func(t *rapid.T) string {
			var moves strings.Builder
			s := shrunken(t)
			s.Trace = &moves
			s.run(20 * time.Minute)
			blocked := s.dryRun().Blocked
			for _, node := range slices.Sorted(maps.Keys(blocked)) {
				fmt.Fprintf(&moves, "%s stays: %s: %s\n", node, blocked[node].Cause, blocked[node].Message)
			}
			return moves.String()
		}).Example(seed))
	}
	golden.Check(t, "small", text.String())
}
