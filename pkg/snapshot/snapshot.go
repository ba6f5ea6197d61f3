// Package snapshot is a copy of the cluster on which changes can be tried out: drain a node, apply a plan, hold room
// for a pod, and then ask the planner or the filters about the result. It does no I/O.
package snapshot

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// Snapshot is a planner's input that may be changed.
//
// It owns the slices Cluster.Nodes and Pools, so a field of one of their elements may be assigned to. Everything that
// those elements refer to, such as a node's list of pods, is shared with the input and with other forks. The methods
// replace such a list and never write to it.
//
// A method that takes the name of a node panics if there is no such node, unless it says otherwise.
type Snapshot struct {
	planner.Input
	// existing and added have each node's index in Cluster.Nodes, by name. Forks share existing, which is large and is
	// never written to. Each has its own added, for the planned nodes.
	existing, added map[string]int
	daemonPods      func() []*corev1.Pod
}

// New returns a snapshot of the input, with the nodes in the same order. No change to it reaches the input.
func New(in planner.Input) *Snapshot {
	in.Cluster.Nodes, in.Pools = slices.Clone(in.Cluster.Nodes), slices.Clone(in.Pools)
	s := &Snapshot{Input: in, daemonPods: sync.OnceValue(in.Cluster.DaemonPods)}
	s.reindex()
	return s
}

func (s *Snapshot) reindex() {
	s.existing, s.added = make(map[string]int, len(s.Cluster.Nodes)), map[string]int{}
	for i := range s.Cluster.Nodes {
		s.existing[s.Cluster.Nodes[i].Node.Name] = i
	}
}

// Fork returns a copy. A change to either does not show in the other. It copies the slices of nodes and pools, and no pod.
func (s *Snapshot) Fork() *Snapshot {
	fork := *s
	fork.Cluster.Nodes, fork.Pools, fork.added = slices.Clone(s.Cluster.Nodes), slices.Clone(s.Pools), maps.Clone(s.added)
	return &fork
}

// Index returns the node's index in Cluster.Nodes, by which a planner.Assignment names it, or -1 if there is no such node.
func (s *Snapshot) Index(name string) int {
	if i, found := s.existing[name]; found {
		return i
	}
	if i, found := s.added[name]; found {
		return i
	}
	return -1
}

// Node returns the snapshot's own entry for a node. The pointer is valid until a node is added or removed.
func (s *Snapshot) Node(name string) *cluster.Node { return &s.Cluster.Nodes[s.Index(name)] }

// IsOpen reports whether there is a node of this name, and it takes pods.
func (s *Snapshot) IsOpen(name string) bool {
	i := s.Index(name)
	return i >= 0 && !s.Cluster.Nodes[i].Closed
}

// CloseIf closes the nodes that the function selects. They keep their pods, and take no more.
func (s *Snapshot) CloseIf(selects func(name string) bool) {
	for i := range s.Cluster.Nodes {
		if node := &s.Cluster.Nodes[i]; !node.Closed && selects(node.Node.Name) {
			node.Closed = true
		}
	}
}

// CloseAll closes every node, so that a plan can use only new ones.
func (s *Snapshot) CloseAll() { s.CloseIf(func(string) bool { return true }) }

// Hold takes room on a node for count copies of a pod. It does not check that they fit.
func (s *Snapshot) Hold(name string, pod *corev1.Pod, count int) {
	addPods(s.Node(name), slices.Repeat([]*corev1.Pod{pod}, count))
}

// HoldDaemons lists on a node the DaemonSet pods that it still awaits. The planner allows for those by itself, but the
// filters see only the pods that are listed. The node is one from Node or from NodeFor.
func (s *Snapshot) HoldDaemons(node *cluster.Node) {
	if node.AwaitsDaemons {
		addPods(node, node.MissingDaemons(s.daemonPods()))
		node.AwaitsDaemons = false
	}
}

func addPods(node *cluster.Node, pods []*corev1.Pod) {
	node.Pods, node.Requested = append(slices.Clip(node.Pods), pods...), nil
}

// Evict takes the pods that the function selects off a node.
func (s *Snapshot) Evict(name string, selects func(*corev1.Pod) bool) {
	node := s.Node(name)
	node.Pods, node.Requested = slices.DeleteFunc(slices.Clone(node.Pods), selects), nil
}

// Drain closes a node and takes off it the pods that the function selects. The node still counts as a topology
// domain, as a cordoned one does, and against its pool's limits.
func (s *Snapshot) Drain(name string, selects func(*corev1.Pod) bool) {
	s.Evict(name, selects)
	s.Node(name).Closed = true
}

// Remove takes nodes out altogether, so that they no longer count as topology domains. It changes the indexes of the others.
func (s *Snapshot) Remove(names ...string) {
	s.Cluster.Nodes = slices.DeleteFunc(s.Cluster.Nodes, func(node cluster.Node) bool { return slices.Contains(names, node.Node.Name) })
	s.reindex()
}

// Release stops counting one node of this capacity against a pool's limits.
func (s *Snapshot) Release(pool string, capacity corev1.ResourceList) {
	planner.Charge(s.Pools, pool, capacity, -1)
}

// Apply makes a plan come true. It adds the plan's new nodes, counts them against their pools' limits and their
// reservations, and holds room for every pod that the plan places.
//
// It returns the names of the new nodes, in the plan's order. Each is the prefix and a number. Begin the prefix with a
// capital, which no real node's name has.
func (s *Snapshot) Apply(plan *planner.Plan, prefix string) (names []string) {
	hold := func(name string, shares []planner.Share) {
		for _, share := range shares {
			s.Hold(name, share.Group.Pod, len(share.Names))
		}
	}
	for _, placement := range plan.Existing {
		hold(placement.NodeName, placement.Pods)
	}
	for i := range plan.Nodes {
		planned, name := &plan.Nodes[i], s.unusedName(prefix)
		s.added[name] = len(s.Cluster.Nodes)
		s.Cluster.Nodes = append(s.Cluster.Nodes, *NodeFor(planned, name))
		planner.Charge(s.Pools, planned.Pool.Name, planned.Charge, 1)
		planner.Draw(s.Pools, planned.Offering.Stock)
		hold(name, planned.Pods)
		names = append(names, name)
	}
	return names
}

func (s *Snapshot) unusedName(prefix string) string {
	for number := len(s.added); ; number++ {
		if name := fmt.Sprintf("%s-%d", prefix, number); s.Index(name) < 0 {
			return name
		}
	}
}

// NodeFor returns a planned node as it will be once it is initialised. It has no pods, and awaits those of its DaemonSets.
func NodeFor(planned *planner.Node, name string) *cluster.Node {
	return &cluster.Node{Node: planned.Expected(name), VolumeLimits: planned.InstanceType.VolumeLimits, AwaitsDaemons: true}
}
