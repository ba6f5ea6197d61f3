package consolidate

import (
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

const (
	// One move may replace up to maxMergeSize small nodes. Any other node counts as ordinaryMergeSize of them.
	maxMergeSize, ordinaryMergeSize = 16, 4
	// replacementFactor makes a new node count for more than its price: both it and the old one are paid for while it
	// boots, and it may be sold out.
	replacementFactor = 1.03
)

// layout is an arrangement of the cluster on the planner's model: which candidates are removed, which replacements are
// bought, and where each movable pod is. A new one shows the cluster as it is. Changes are logged, so that they can be undone.
//
// This file does the bookkeeping and checks nothing. fit.go says where a pod may be put.
type layout struct {
	*clusterState
	// existing has an entry for each node of the cluster, by the node's index.
	existing []*layoutNode
	// replacements are the new nodes. Each has at least one pod.
	replacements []*layoutNode
	// at has each movable pod's node, by the pod's index. It is nil, for unplaced, only in the middle of a change.
	at []*layoutNode

	// domainCounts has the pods that topology spread constraints select.
	domainCounts model.DomainCounts
	// arrivals counts the moved pods by group, by the group's topology spread constraint, and by domain.
	arrivals [][][]int
	// zoneReplicas has each pool's replicas by zone. An unplaced one counts in the zone of its origin.
	zoneReplicas *model.ReplicaCounts

	// cost is what the layout adds to the cluster's hourly price, with the minimum savings of the removed nodes counted
	// as costs. A layout that is worth moving to has a negative one.
	cost    float64
	undoLog []change
}

// layoutNode is a node in a layout: an existing one, or a replacement whose instance type grows and shrinks with its pods.
type layoutNode struct {
	// node is nil for a replacement.
	*node
	template *model.Template
	// pods are the movable pods that the layout puts here.
	pods []*movablePod
	// ruleCounts counts the pods here for the rules that hold within one node, such as host ports and anti-affinity.
	ruleCounts pack.Counts
	// mergeSet is the one that a replacement is bought for, or that an existing node is in while it has pods on replacements.
	mergeSet *mergeSet

	// These are for an existing node.
	free    pack.Vector
	removed bool
	// podsOnReplacements counts those of its own pods that the layout puts on replacements.
	podsOnReplacements int

	// These are for a replacement. offering is the cheapest of the offering set that holds what is requested.
	requested   pack.Vector
	offeringSet *offeringSet
	offering    *model.Offering
}

// mergeSet stands for the existing nodes whose pods share replacements, and which must therefore go in one move.
// Its size is the sum of their mergeSize.
type mergeSet struct{ size int }

func (n *node) mergeSize() int {
	if n.isOneOfManySmall() {
		return 1
	}
	return ordinaryMergeSize
}

// change is an entry of the undo log. With a pod, it says that the pod was taken from the node, or was unplaced if that
// is nil. Without one, it says that the node was removed or restored.
type change struct {
	pod  *movablePod
	node *layoutNode
}

func newLayout(c *clusterState) *layout {
	l := &layout{clusterState: c, at: make([]*layoutNode, len(c.movablePods)), domainCounts: model.NewDomainCounts(c.problem.Counters)}
	if c.replicas != nil {
		l.zoneReplicas = c.replicas.Clone()
	}
	for _, g := range c.groups {
		var byTerm [][]int
		for _, t := range g.DomainTerms {
			byTerm = append(byTerm, make([]int, t.Counter.Topology.DomainCount))
		}
		l.arrivals = append(l.arrivals, byTerm)
	}
	for _, n := range c.nodes {
		l.existing = append(l.existing, newLayoutNode(n))
	}
	for _, pod := range c.movablePods {
		l.addPod(pod, l.originOf(pod))
	}
	return l
}

func newLayoutNode(n *node) *layoutNode {
	return &layoutNode{node: n, template: n.base.Template, free: slices.Clone(n.base.Room), ruleCounts: slices.Clone(n.base.Counts)}
}

// newReplacement returns a new node that joins the layout with its first pod. Without a merge set, it starts one.
func (l *layout) newReplacement(set *offeringSet, merge *mergeSet) *layoutNode {
	if merge == nil {
		merge = &mergeSet{}
	}
	return &layoutNode{template: set.Template, offeringSet: set, mergeSet: merge,
		requested: make(pack.Vector, len(l.problem.Dimensions)), ruleCounts: slices.Clone(set.Template.Counts)}
}

func (n *layoutNode) isReplacement() bool { return n.node == nil }

// receivesPods reports whether the layout sends pods of other nodes to an existing node.
func (n *layoutNode) receivesPods() bool { return len(n.pods) > len(n.ownPods) }

// isUntouched reports whether the layout keeps an existing node with just the pods that it has.
func (n *layoutNode) isUntouched() bool { return !n.removed && len(n.pods) == len(n.ownPods) }

func (l *layout) originOf(pod *movablePod) *layoutNode { return l.existing[pod.origin.index] }

func (l *layout) candidateNodes() []*layoutNode {
	nodes := make([]*layoutNode, len(l.candidates))
	for i, n := range l.candidates {
		nodes[i] = l.existing[n.index]
	}
	return nodes
}

// put moves a pod to a node, or with nil leaves it unplaced.
func (l *layout) put(pod *movablePod, to *layoutNode) {
	l.undoLog = append(l.undoLog, change{pod, l.at[pod.index]})
	l.putUnlogged(pod, to)
}

// remove takes a node out. It appends the pods that were on it to unplaced, and returns that.
func (l *layout) remove(n *layoutNode, unplaced []*movablePod) []*movablePod {
	for len(n.pods) > 0 {
		pod := n.pods[len(n.pods)-1]
		l.put(pod, nil)
		unplaced = append(unplaced, pod)
	}
	l.undoLog = append(l.undoLog, change{node: n})
	l.toggleRemoved(n)
	return unplaced
}

// restore brings a removed node back, with its own pods.
func (l *layout) restore(n *layoutNode) {
	l.undoLog = append(l.undoLog, change{node: n})
	l.toggleRemoved(n)
	for _, pod := range n.ownPods {
		l.put(pod, n)
	}
}

// mark returns a point to which undoTo can go back, until the next commit.
func (l *layout) mark() int { return len(l.undoLog) }

// undoTo takes back the changes since a mark.
func (l *layout) undoTo(mark int) {
	for _, c := range slices.Backward(l.undoLog[mark:]) {
		if c.pod == nil {
			l.toggleRemoved(c.node)
		} else {
			l.putUnlogged(c.pod, c.node)
		}
	}
	l.undoLog = l.undoLog[:mark]
}

// commit makes the changes so far final, and rollback takes back those since the last commit.
func (l *layout) commit()   { l.undoLog = l.undoLog[:0] }
func (l *layout) rollback() { l.undoTo(0) }

// checkpoint is a state of a layout that can be gone back to even across commits.
type checkpoint struct {
	at      []*layoutNode
	removed []bool
}

func (l *layout) checkpoint() checkpoint {
	saved := checkpoint{at: slices.Clone(l.at)}
	for _, n := range l.existing {
		saved.removed = append(saved.removed, n.removed)
	}
	return saved
}

func (l *layout) revertTo(saved checkpoint) {
	changed := slices.DeleteFunc(slices.Clone(l.movablePods), func(pod *movablePod) bool { return l.at[pod.index] == saved.at[pod.index] })
	for _, pod := range changed {
		l.putUnlogged(pod, nil)
	}
	for i, n := range l.existing {
		if n.removed != saved.removed[i] {
			l.toggleRemoved(n)
		}
	}
	for _, pod := range changed {
		l.putUnlogged(pod, saved.at[pod.index])
	}
	l.commit()
}

func (l *layout) toggleRemoved(n *layoutNode) {
	n.removed = !n.removed
	if n.removed {
		l.cost -= n.price - n.minSaving
	} else {
		l.cost += n.price - n.minSaving
	}
}

func (l *layout) putUnlogged(pod *movablePod, to *layoutNode) {
	if from := l.at[pod.index]; from != nil {
		l.removePod(pod, from)
	}
	if to != nil {
		l.addPod(pod, to)
	}
}

func (l *layout) addPod(pod *movablePod, n *layoutNode) {
	l.at[pod.index] = n
	n.pods = append(n.pods, pod)
	n.ruleCounts = n.ruleCounts.Add(pod.group.Rules, 1)
	l.account(pod, n, 1)
}

func (l *layout) removePod(pod *movablePod, n *layoutNode) {
	l.at[pod.index] = nil
	i, last := slices.Index(n.pods, pod), len(n.pods)-1
	n.pods[i] = n.pods[last]
	n.pods = n.pods[:last]
	// Rules cannot be subtracted, so those of the remaining pods are counted again.
	if len(pod.group.Rules) > 0 {
		if n.isReplacement() {
			n.ruleCounts = append(n.ruleCounts[:0], n.template.Counts...)
		} else {
			n.ruleCounts = append(n.ruleCounts[:0], n.base.Counts...)
		}
		for _, other := range n.pods {
			n.ruleCounts = n.ruleCounts.Add(other.group.Rules, 1)
		}
	}
	l.account(pod, n, -1)
}

// account updates the counts, the room and the cost for a pod that has come to a node (delta 1) or has left it (-1).
func (l *layout) account(pod *movablePod, n *layoutNode, delta int) {
	l.countInDomains(pod, n, delta)
	if n.node != pod.origin {
		l.countInZone(pod, n, delta)
	}
	if !n.isReplacement() {
		n.free.Add(pod.group.size, -delta)
		return
	}
	origin := l.originOf(pod)
	if origin.podsOnReplacements == 0 {
		origin.mergeSet = n.mergeSet
		n.mergeSet.size += origin.mergeSize()
	}
	if origin.podsOnReplacements += delta; origin.podsOnReplacements == 0 {
		origin.mergeSet = nil
		n.mergeSet.size -= origin.mergeSize()
	}
	n.requested.Add(pod.group.size, delta)
	l.resize(n)
}

// resize gives a replacement the cheapest offering that holds its pods. It joins the layout with its first pod, and leaves with its last.
func (l *layout) resize(replacement *layoutNode) {
	if replacement.offering == nil {
		l.replacements = append(l.replacements, replacement)
	} else {
		l.cost -= replacement.offering.Price * replacementFactor
	}
	if len(replacement.pods) == 0 {
		i := slices.Index(l.replacements, replacement)
		l.replacements = slices.Delete(l.replacements, i, i+1)
		replacement.offering = nil
		return
	}
	replacement.offering = replacement.offeringSet.cheapest(replacement.requested, nil)
	l.cost += replacement.offering.Price * replacementFactor
}
