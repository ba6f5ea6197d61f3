package state

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// Preview is what provisioning would ask of the planner now.
type Preview struct {
	// Input asks for room for the pods that have neither a node nor a slot.
	planner.Input
	// Held has the nodes on which each group has a slot.
	Held map[nodeless.Key][]*Node
	// HeldForGang has the nodes on which each gang has a slot.
	HeldForGang map[cluster.GangID][]*Node
}

// Reload is for a process that only reads, and so calls it in place of Run. It reads the stored slots
// afresh, as a new leader would, and lets Snapshot and AwaitsPods answer. It writes nothing.
func (c *Cluster) Reload() Preview {
	l := c.Lock()
	defer l.Unlock()
	if !isClosed(c.synced) {
		close(c.synced)
	}
	clear(c.nodes)
	c.PendingPods.Nominations.Review()
	now := time.Now()
	nodes := l.AllNodes(now)
	forGang := map[cluster.GangID][]*Node{}
	for _, n := range nodes {
		n.CloseFinishedSlots()
		for _, held := range n.GangSlots() {
			if !slices.Contains(forGang[held.Gang], n) {
				forGang[held.Gang] = append(forGang[held.Gang], n)
			}
		}
	}
	groups := l.Groups(nodes, c.PendingPods.Demand())
	r, held := l.NewRequest(nodes), map[nodeless.Key][]*Node{}
	r.RemoveTerminating()
	r.Pools = l.Pools(nodes, now)
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		g, pending := groups[key], c.PendingPods.Wanting(key)
		g.Pending.Count = min(g.Pending.Count, len(pending))
		// No scheduler need have tried the pods, since the planner finds room for those that fit. That does
		// not go for a third scheduler, which may not be running, or may hold its pods in a queue.
		if pod := g.Pending.Pod; pod != nil && (c.PendingPods.Serves(pod.Spec.SchedulerName) || pod.Spec.SchedulerName == corev1.DefaultSchedulerName) {
			g.Pending.Stuck = true
		}
		// The oldest pods have the slots, so the newest are planned for.
		slices.SortFunc(pending, func(a, b *corev1.Pod) int {
			return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
		})
		r.AddGroup(key, g.UnservedPods(pending))
		for _, p := range g.Slots {
			held[key] = append(held[key], p.Node)
		}
	}
	r.StayNearLeavingReplicas()
	r.KeepTurnsOfOrdinals()
	return Preview{Input: r.Input, Held: held, HeldForGang: forGang}
}
