package newnodes

import (
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/assign"
)

// maxNodesTried bounds the search for another node for one pod. Nodes of one sort are next to each other in a result.
const maxNodesTried = 128

// separateReplicas breaks up each workload whose new pods are all on one node, wherever that costs
// nothing: by moving one of its pods, or by swapping it with a pod of another workload.
func (r *Result) separateReplicas() {
	if len(r.Nodes) < 2 {
		return
	}
	s := separator{result: r, workloads: map[int]*workloadCount{}}
	for _, n := range r.Nodes {
		for _, c := range n.Items {
			s.count(n, c.Item, c.Count)
		}
	}
	// Each change leaves one workload fewer on a single node, and may open the way for one that was passed over.
	for changed := true; changed; {
		changed = false
		for i, n := range r.Nodes {
			for _, c := range slices.Clone(n.Items) {
				if w := s.workloads[c.Item.Group.Workload]; w != nil && w.total > 1 && w.onNode[n] == w.total && s.moveOne(c.Item, i) {
					changed = true
				}
			}
		}
	}
}

// workloadCount is how many copies of a workload's items are on new nodes.
type workloadCount struct {
	total  int
	onNode map[*Node]int
}

// separator moves items between nodes, and keeps the workloads' counts up to date.
type separator struct {
	result *Result
	// workloads has a count for each model.Group.Workload but 0.
	workloads map[int]*workloadCount
}

func (s separator) count(n *Node, item *assign.Item, copies int) {
	if item.Group.Workload == 0 {
		return
	}
	w := s.workloads[item.Group.Workload]
	if w == nil {
		w = &workloadCount{onNode: map[*Node]int{}}
		s.workloads[item.Group.Workload] = w
	}
	w.total += copies
	w.onNode[n] += copies
}

func (s separator) put(n *Node, item *assign.Item, copies int) {
	s.result.put(n, item, copies)
	s.count(n, item, copies)
}

// moveOne gets one copy of the item off the node at start, onto another of the same tier, and reports whether it did.
func (s separator) moveOne(item *assign.Item, start int) bool {
	nodes := s.result.Nodes
	from := nodes[start]
	s.put(from, item, -1)
	for n := 1; n < min(len(nodes), maxNodesTried); n++ {
		to := nodes[(start+n)%len(nodes)]
		if to.Tier != from.Tier || !to.suits(item) {
			continue
		}
		if s.result.roomFor(to, item) > 0 {
			s.put(to, item, 1)
			return true
		}
		if s.swap(item, from, to) {
			return true
		}
	}
	s.put(from, item, 1)
	return false
}

// swap puts a copy that has been taken off one node on the other, in place of a copy that goes back the
// other way. It reports whether it found one.
func (s separator) swap(item *assign.Item, from, to *Node) bool {
	var others []*assign.Item
	for _, c := range to.Items {
		if from.room.Holds(c.Item.Size) && makesRoom(c.Item, item, to) {
			others = append(others, c.Item)
		}
	}
	for _, other := range others {
		// The swap must not leave the other workload on a single node.
		if w := s.workloads[other.Group.Workload]; w != nil && w.total > 1 && w.onNode[from] == w.total-1 || s.result.roomFor(from, other) == 0 {
			continue
		}
		s.put(to, other, -1)
		if s.result.roomFor(to, item) > 0 && s.result.roomFor(from, other) > 0 {
			s.put(to, item, 1)
			s.put(from, other, 1)
			return true
		}
		s.put(to, other, 1)
	}
	return false
}

// makesRoom reports whether the node has the resources for the arriving item once the leaving one is gone.
func makesRoom(leaving, arriving *assign.Item, n *Node) bool {
	for r, amount := range arriving.Size {
		if amount > n.room[r]+leaving.Size[r] {
			return false
		}
	}
	return true
}
