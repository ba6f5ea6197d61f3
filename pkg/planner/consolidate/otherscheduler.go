package consolidate

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/snapshot"
)

// Our scheduler binds a moved pod to the node that was planned for it. Another scheduler puts it on the node that it
// scores highest, which may take the room of a later pod. So such pods are moved with a margin, only after that
// scheduler has been simulated, and with a pause to see where they went.
const (
	// otherSchedulerMargin is the part of a node's CPU and memory that the target layout does not give to such pods.
	otherSchedulerMargin = 0.04
	// otherSchedulerDelay is how long it takes to see where another scheduler has put a move's pods.
	otherSchedulerDelay = 15 * time.Second
)

// awaitsOtherScheduler reports whether another scheduler has yet to place the pods of a move. Until it has, the room
// that is held for them says little about where they will be, and no further move starts. A drain that evicts in turns
// takes longer than otherSchedulerDelay, and is waited for up to maxWait.
func (p *pass) awaitsOtherScheduler() bool {
	h := &p.search.history
	return p.Now.Sub(h.lastOtherSchedulerMove) < otherSchedulerDelay || slices.ContainsFunc(h.moves, func(move *moveRecord) bool {
		return move.otherScheduler && p.Now.Sub(move.started) < maxWait && slices.ContainsFunc(move.nodes, p.isDraining)
	})
}

// isDraining reports whether a node of a move that has started may still have pods.
func (c *clusterState) isDraining(name string) bool {
	n := c.byName[name]
	return n != nil && n.Claim != nil && !condition.IsTrue(n.Claim, karpv1.ConditionInstanceTerminating)
}

// schedulerSimulation predicts where another scheduler would put the pods of a step.
type schedulerSimulation struct {
	// layout has this pass's earlier moves made, and the step's nodes removed. The simulation leaves it as it was.
	*layout
	// afterMoves is the snapshot with those earlier moves made.
	afterMoves *snapshot.Snapshot
	// target tells which nodes go next, and so will be tainted.
	target *layout
}

// run schedules the step's pods in three orders, since they may come in any. It returns where they went in the
// likeliest, or a *Blocked if some order leaves a pod without room, or the likeliest puts one where it would soon have to move again.
func (sim *schedulerSimulation) run(s step) (placements []placement, err error) {
	size := func(pod *movablePod) float64 {
		requests, room := pod.group.size, pod.origin.base.Room
		return float64(requests[sim.cpu])/float64(max(room[sim.cpu], 1)) + float64(requests[sim.memory])/float64(max(room[sim.memory], 1))
	}
	smallestFirst := slices.SortedStableFunc(slices.Values(s.pods()), func(a, b *movablePod) int { return cmp.Compare(size(a), size(b)) })
	backward := s.pods()
	slices.Reverse(backward)

	staying := sim.stayingReplicas(s)
	for _, order := range [][]*movablePod{smallestFirst, backward, s.pods()} {
		if placements, err = sim.schedule(order, s.replacements, maps.Clone(staying)); err != nil {
			return nil, err
		}
	}
	for _, at := range placements {
		if to := sim.byName[at.node]; !at.onReplacement() && to.dueForReplacement {
			return nil, because(NoMargin, "another scheduler would put pod %s on node %s, which is due for replacement", at.pod, to.name).withPod(at.pod.Pod)
		}
	}
	return placements, nil
}

// schedule puts each pod in turn on the node that scores highest. A placement on a replacement does not say on which.
func (sim *schedulerSimulation) schedule(pods []*movablePod, replacements []*layoutNode, replicas replicaCounts) ([]placement, error) {
	defer sim.undoTo(sim.mark())
	nodes := slices.DeleteFunc(slices.Clone(sim.existing), func(n *layoutNode) bool { return sim.afterMoves.Cluster.Nodes[n.index].Closed })
	for _, n := range replacements {
		nodes = append(nodes, asLaunched(n))
	}
	var placements []placement
	for _, pod := range pods {
		to := sim.highestScoring(pod, nodes, replicas)
		if to == nil {
			return nil, noMargin(pod)
		}
		sim.put(pod, to)
		replicas.add(controllerOf(pod.Pod), to, sim.zoneLabel(to))
		placements = append(placements, placement{pod: pod, node: to.name})
	}
	return placements, nil
}

func noMargin(pod *movablePod) *Blocked {
	return because(NoMargin, "another scheduler places its pods, and in some orders would leave no room for pod %s", pod).withPod(pod.Pod)
}
