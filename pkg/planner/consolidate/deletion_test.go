package consolidate

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// costAt returns the deletion cost of a node that stays, or of one that is to go.
func costAt(now, born time.Time, goes bool) int32 {
	in := Input{Now: now, Managed: map[string]Managed{"a": {Claim: &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(born)}}}}}
	in.Cluster = cluster.Objects{Nodes: []cluster.Node{{Node: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}}}}}
	report := &Report{}
	if !goes {
		report.Blocked = map[string]Blocked{"a": {Cause: NoRoom}}
	}
	return DeletionCosts(in, report)["a"]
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
	// Earlier releases wrote the low 20 bits of the minute, and an upgrade keeps those values.
	if minute := int64(-1-costs[0]) >> 9 & (1<<20 - 1); minute != born.Unix()/60%(1<<20) {
		t.Errorf("the cost %d holds the minute %d, which an upgrade would rewrite", costs[0], minute)
	}
	if changes := len(slices.Compact(costs)) - 1; changes > 2 {
		t.Errorf("the cost changed %d times in two years", changes)
	}
}
