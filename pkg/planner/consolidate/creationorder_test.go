package consolidate

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

func claimsCreatedAt(created time.Time, count int) (claims []*karpv1.NodeClaim) {
	for n := range count {
		claims = append(claims, &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("default-", n), CreationTimestamp: metav1.NewTime(created)}})
	}
	return claims
}

func TestClaimsOfOneMinuteHaveDifferentPositions(t *testing.T) {
	const count = 5000
	ordinary := time.Date(2026, time.December, 1, 0, 0, 0, 0, time.UTC)
	endOfWindow := time.Unix(60*(60<<(minuteBits-1)-1), 0)
	for _, now := range []time.Time{ordinary, endOfWindow} {
		positions := slices.Compact(slices.Sorted(maps.Values(creationOrder(claimsCreatedAt(now, count), now))))
		if lowest, highest := slices.Min(positions), slices.Max(positions); len(positions) != count || lowest < 0 || highest >= 1<<positionBits {
			t.Errorf("at %s, %d claims have %d positions, from %d to %d", now, count, len(positions), lowest, highest)
		}
	}
}

func TestClaimThatGoesMovesFewOthers(t *testing.T) {
	now := time.Date(2026, time.December, 1, 0, 0, 0, 0, time.UTC)
	claims := claimsCreatedAt(now, 500)
	before, moved := creationOrder(claims, now), 0
	for gone := range claims {
		for name, position := range creationOrder(slices.Concat(claims[:gone], claims[gone+1:]), now) {
			if position != before[name] {
				moved++
			}
		}
	}
	if mean := float64(moved) / float64(len(claims)); mean > 2 {
		t.Errorf("a claim that goes moves %.1f others on average", mean)
	}
}
