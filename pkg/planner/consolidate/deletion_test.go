package consolidate

import (
	"cmp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// costAt returns the deletion cost of a node that stays, or of one that is to go.
func costAt(now, born time.Time, goes bool) int32 {
	band := int32(3)
	if goes {
		band = topBand
	}
	return deletionCost(band, creationOrder(claimsCreatedAt(born, 1), now)["default-0"])
}

func TestNewerNodesLosePodsFirstOnAnyDate(t *testing.T) {
	const day = 24 * time.Hour
	for now := time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC); now.Year() < 2060; now = now.Add(5 * day) {
		// The first is the oldest of the nodes that are to go, whose band comes before all that stay.
		costs := []int32{costAt(now, now.Add(-3650*day), true)}
		for _, age := range []time.Duration{0, time.Minute, day, 30 * day, 360 * day, 3650 * day} {
			costs = append(costs, costAt(now, now.Add(-age), false))
		}
		if !slices.IsSorted(costs) || len(slices.Compact(slices.Clone(costs))) != len(costs) || slices.Max(costs) >= 0 {
			t.Fatalf("on %s the costs are %v, which should be negative and rise", now.Format(time.DateOnly), costs)
		}
	}
}

func TestDeletionCostIsSeldomWrittenAgain(t *testing.T) {
	born := time.Date(2026, time.December, 1, 0, 0, 0, 0, time.UTC)
	var costs []int32
	for day := range 700 {
		costs = append(costs, costAt(born.AddDate(0, 0, day), born, false))
	}
	if changes := len(slices.Compact(costs)) - 1; changes > 2 {
		t.Errorf("the cost changed %d times in two years", changes)
	}
}

func TestLastTwoReplicasAreApart(t *testing.T) {
	cost := func(band int32) int32 { return deletionCost(band, 1) }
	// A node's name begins with its zone, and a pod's with its node.
	ranks := map[string]ScaleDownRank{"a0": {0, "a"}, "a1": {cost(1), "a"}, "a2": {cost(2), "a"}, "b3": {cost(3), "b"}, "c4": {cost(topBand), "c"}}
	for _, want := range [][]string{
		{"a1-1", "b3-1", "a1-2", "a2-1", "b3-2", "c4-1"},
		{"a1-1", "a2-1", "a1-2", "a2-2"},
		{"a0-1", "c4-1", "a0-2", "a1-1"},
	} {
		var pods []*corev1.Pod
		for _, name := range slices.Backward(want) {
			node, _, _ := strings.Cut(name, "-")
			pods = append(pods, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: types.UID(name)}, Spec: corev1.PodSpec{NodeName: node}})
		}
		costs := DeletionCosts(pods, ranks)
		got := slices.SortedFunc(slices.Values(want), func(a, b string) int {
			return cmp.Or(cmp.Compare(costs[types.UID(b)], costs[types.UID(a)]), cmp.Compare(a, b))
		})
		if !slices.Equal(got, want) || costs[types.UID(want[1])] == costs[types.UID(want[2])] {
			t.Errorf("from the last to go, the pods are %v, want %v; their costs are %v", got, want, costs)
		}
	}
}
