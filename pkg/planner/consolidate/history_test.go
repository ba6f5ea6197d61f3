package consolidate

import (
	"testing"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

func TestAMoveWhoseDrainIsStuckCountsAsEndedInTime(t *testing.T) {
	started := time.Now()
	h := history{moves: []*moveRecord{{nodes: []string{"stuck"}, destinations: []string{"new"}, started: started}}}
	c := &clusterState{byName: map[string]*node{"stuck": {}}}
	c.Cluster.Nodes = []cluster.Node{{Closed: true}}
	for _, age := range []time.Duration{maxMoveTime - time.Minute, maxMoveTime} {
		c.Now = started.Add(age)
		if h.update(c); len(h.moves) != 1 || h.movesUnderWay() != (age < maxMoveTime) {
			t.Errorf("after %s there are %d moves, and one is under way: %t", age, len(h.moves), h.movesUnderWay())
		}
	}
}
