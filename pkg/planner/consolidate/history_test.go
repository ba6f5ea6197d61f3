package consolidate

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

func TestAMoveWhoseDrainIsStuckCountsAsEndedInTime(t *testing.T) {
	deleted := time.Now()
	claim := &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: new(metav1.NewTime(deleted))}}
	h := history{moves: []*moveRecord{{nodes: []string{"stuck"}, destinations: []string{"new"}, started: deleted.Add(-time.Hour)}}}
	c := &clusterState{byName: map[string]*node{"stuck": {Managed: Managed{Claim: claim}}}}
	c.Cluster.Nodes = []cluster.Node{{Closed: true}}
	for _, age := range []time.Duration{maxDrainTime - time.Minute, maxDrainTime} {
		c.Now = deleted.Add(age)
		if h.update(c); len(h.moves) != 1 || h.movesUnderWay() != (age < maxDrainTime) {
			t.Errorf("after %s there are %d moves, and one is under way: %t", age, len(h.moves), h.movesUnderWay())
		}
	}
}
