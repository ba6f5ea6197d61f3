package state

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// Group compares the pods of one group that need a node with the room that slots hold for them. The
// pods are interchangeable, so counts are enough.
type Group struct {
	Pending slot.Demand
	// Draining pods are on nodes that go for certain, and moving ones on nodes that may yet stay.
	Draining, moving []*corev1.Pod
	// Promised counts the moving pods whose reserved room is kept from pending pods.
	Promised int
	// owed counts the pods that their controller is yet to create, and that room is kept for.
	owed int

	Slots []Placement
	// Open counts the pods that the slots await, apart from those on stalled nodes. Of that room,
	// forMoves is for pods of other nodes, and InFlight is on nodes that are still starting.
	Open, forMoves, InFlight int
	// stalled counts the room on stalled nodes. StalledTwice is the part that was bought because another node had stalled.
	stalled, StalledTwice int
	// overdue counts the moving pods that go on waiting for a stalled replacement. They still run, and their move has a
	// time limit of its own. No other pod counts on that room.
	overdue int
}

// Placement is a slot and its node.
type Placement struct {
	Node *Node
	Slot *Slot
}

// Open is how many pods the slot still awaits.
func (p Placement) Open() int { return p.Node.Open(p.Slot) }

// Groups has every group that has a pod which needs a node, or a slot.
type Groups map[nodeless.Key]*Group

func (groups Groups) ensure(key nodeless.Key) *Group {
	if groups[key] == nil {
		groups[key] = &Group{}
	}
	return groups[key]
}

// Groups sorts the pending pods, the displaced pods and the slots by group.
func (l Locked) Groups(nodes []*Node, demand map[nodeless.Key]slot.Demand) Groups {
	groups := make(Groups, len(demand))
	for key, pending := range demand {
		groups.ensure(key).Pending = pending
	}
	for _, n := range nodes {
		if n.Phase.Leaving() {
			for _, displaced := range n.Displaced {
				groups.ensure(displaced.Group).addDisplaced(displaced.Pod, n)
			}
			continue
		}
		for _, held := range n.PodSlots() {
			g := groups.ensure(held.Group)
			g.Slots = append(g.Slots, Placement{Node: n, Slot: held})
		}
	}
	view := l.c.env.Workloads.View()
	for _, g := range groups {
		g.Recount()
		g.noteReplicas()
		g.countOwed(view)
		g.refreshStandIns()
	}
	return groups
}

func (g *Group) addDisplaced(pod *corev1.Pod, from *Node) {
	if from.Phase == Draining {
		g.Draining = append(g.Draining, pod)
		return
	}
	g.moving = append(g.moving, pod)
	if from.Move.withholds(pod) {
		g.Promised++
	}
}

// Recount counts the open room again. Call it after shrinking one of the group's slots.
func (g *Group) Recount() {
	g.Open, g.forMoves, g.InFlight, g.stalled, g.StalledTwice = 0, 0, 0, 0, 0
	onStalledReplacements := 0
	for _, p := range g.Slots {
		open := p.Open()
		if p.Node.Phase == Stalled {
			g.stalled += open
			if p.Node.IsReplacement() {
				onStalledReplacements += open
			}
			if g.stalledAgain(p) && (!p.Node.IsReplacement() || p.Slot.Purpose != slot.ForMove) {
				g.StalledTwice += open
			}
			continue
		}
		g.Open += open
		if p.Slot.Purpose == slot.ForMove {
			g.forMoves += open
		}
		if p.Node.Phase == Starting {
			g.InFlight += open
		}
	}
	g.overdue = min(onStalledReplacements, g.Promised)
}

// stalledAgain reports whether a slot on a stalled node was planned after another node had stalled, and
// neither node's pool or class has been edited since.
func (g *Group) stalledAgain(p Placement) bool {
	return !p.Node.Outdated && slices.ContainsFunc(g.Slots, func(other Placement) bool {
		return other.Node.Phase == Stalled && !other.Node.Outdated && p.Slot.Since.Sub(other.Slot.Since) >= StallTimeout
	})
}

// noteReplicas has the slots of a StatefulSet's group remember the names of the pods that they are for.
func (g *Group) noteReplicas() {
	example := g.Example()
	if example == nil || len(g.Slots) == 0 || !workload.Stateful(example) {
		return
	}
	names := g.replicas()
	if names == nil {
		names = sets.New[string]()
	}
	for _, pod := range slices.Concat(g.Draining, g.moving, []*corev1.Pod{example}) {
		names.Insert(pod.Name)
	}
	for _, p := range g.Slots {
		p.Slot.replicas = names
	}
}

// replicas returns the names that noteReplicas has remembered, or nil.
func (g *Group) replicas() sets.Set[string] {
	if i := slices.IndexFunc(g.Slots, func(p Placement) bool { return p.Slot.replicas != nil }); i >= 0 {
		return g.Slots[i].Slot.replicas
	}
	return nil
}

// countOwed keeps room for the successors that are still to be created, for up to workload.SuccessorTimeout.
func (g *Group) countOwed(view *workload.View) {
	var owed int
	if surplus := g.Open - g.Wanted(); surplus > 0 {
		owed = min(surplus, g.owedByController(view))
	}
	for _, p := range g.Slots {
		if owed == 0 {
			p.Slot.owedSince = time.Time{}
			continue
		}
		p.Slot.owedSince = cmp.Or(p.Slot.owedSince, view.Now)
		if view.Now.Sub(p.Slot.owedSince) < workload.SuccessorTimeout {
			g.owed = owed
		}
	}
}

// owedByController is how many pods the group's controller is yet to create.
func (g *Group) owedByController(view *workload.View) int {
	pod := g.Example()
	for _, p := range g.Slots {
		pod = cmp.Or(pod, p.Slot.Pod)
	}
	if pod == nil {
		// A new leader does not know the controller until it has seen one of the group's pods.
		return min(g.forMoves, view.AllUncreated())
	}
	if names := g.replicas(); names != nil && view.AllExist(pod, names) {
		// A StatefulSet's replicas differ by their volumes and revisions, so one that is missing belongs to another group.
		// Room that was kept for it here would count in its spread, and could keep a pending replica from getting a node.
		return 0
	}
	// A terminating pod of a StatefulSet is owed, and counts as draining too.
	terminating := len(slices.DeleteFunc(slices.Clone(g.Draining), func(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil }))
	return max(view.Uncreated(pod)-terminating, 0)
}

// refreshStandIns gives each slot a pod to stand in for the group. One with ephemeral volumes must be
// a pod that still waits: the volumes are named after it, and are tied to a zone once it has a node.
func (g *Group) refreshStandIns() {
	pod := g.Example()
	if pod == nil {
		return
	}
	isEphemeral := func(v corev1.Volume) bool { return v.Ephemeral != nil }
	for _, p := range g.Slots {
		if p.Slot.Pod == nil || slices.ContainsFunc(p.Slot.Pod.Spec.Volumes, isEphemeral) {
			p.Slot.setStandIn(pod)
		}
	}
}

// Example returns one of the pods that need a node, or nil.
func (g *Group) Example() *corev1.Pod {
	switch {
	case g.Pending.Pod != nil:
		return g.Pending.Pod
	case len(g.Draining) > 0:
		return g.Draining[0]
	case len(g.moving) > 0:
		return g.moving[0]
	default:
		return nil
	}
}

// Wanted is how many pods could use a slot, now or soon.
func (g *Group) Wanted() int { return g.Pending.Count + len(g.Draining) + len(g.moving) + g.owed }

// HasSurplus reports whether room is held that no pod needs. A gang's room is left to the gang's loop.
func (g *Group) HasSurplus() bool {
	isForGang := func(p Placement) bool { return p.Slot.Purpose == slot.ForGang }
	return (g.Open > g.Wanted() || g.stalled > 0 && g.Wanted() == 0) && !slices.ContainsFunc(g.Slots, isForGang)
}

// Available is the room that pending and draining pods may count on.
func (g *Group) Available() int { return g.Open - min(g.Promised-g.overdue, g.forMoves) }

// HoldsMoves reports whether there is room for all the pods that it was promised to, beside those that are drained.
func (g *Group) HoldsMoves() bool { return g.Open+g.overdue >= g.Promised+len(g.Draining) }

// unschedulable counts the pending pods that are known to need a node.
func (g *Group) unschedulable() int {
	if g.Pending.Stuck {
		return g.Pending.Count
	}
	return 0
}

// Unserved is how many pods room is yet to be found for. A pod whose node has stalled gets one more
// node. If that stalls too, the fault is not the machine's, and the pod gets no third.
func (g *Group) Unserved() int {
	return max(g.unschedulable()+len(g.Draining)-g.StalledTwice-g.Available(), 0)
}

// UnservedPods picks that many pods, from the front of the given pending pods and then from the draining ones.
func (g *Group) UnservedPods(pending []*corev1.Pod) []*corev1.Pod {
	unserved := g.Unserved()
	fromPending := min(max(g.unschedulable()-g.Available(), 0), unserved)
	return slices.Concat(pending[:fromPending], g.Draining[:unserved-fromPending])
}
