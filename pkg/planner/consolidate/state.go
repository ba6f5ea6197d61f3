package consolidate

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/snapshot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/trend"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// clusterState is the input of one pass, and what has been worked out from it. It always shows the cluster as the pass
// found it: changes are tried on a layout, or on a fork of the snapshot.
type clusterState struct {
	Input
	// snapshot has the nodes in order of name, as do Input and nodes.
	snapshot *snapshot.Snapshot
	nodes    []*node
	byName   map[string]*node
	pools    map[string]*pool
	// movableCount counts the pods on all nodes that would need room elsewhere, spare pods and held room included.
	movableCount int

	// findCandidates sets these. The pods and their groups are those of the candidates only.
	candidates  []*node
	movablePods []*movablePod
	groups      []*group
	// unaskedFilters caches the answers of unaskedFilter, by scheduler name.
	unaskedFilters map[string]string

	// buildModel sets the rest.
	problem      *model.Problem
	offeringSets []*offeringSet
	// cpu and memory are indexes into the model's vectors. If no pod requests one of them, it is the index of the pod count.
	cpu, memory int
	// replicas is where the replicas of the default spread are. It is nil if nothing is spread by default.
	replicas *model.ReplicaCounts
	// balancedPools are those in which the default spread lets no zone hold over half of the replicas.
	balancedPools []*pool
}

// pool is a NodePool.
type pool struct {
	planner.Pool
	// types are its instance types, by name.
	types map[string]*offering.InstanceType
	// These are sums over its nodes that are not leaving. Spare pods are not counted in pods.
	price, disruptionCost float64
	pods                  int
	// smallNodes counts those of them that are small, and are not empty.
	smallNodes int
	forecast   trend.Forecast
	// spareFor is how long its free room has not been needed.
	spareFor time.Duration
	// base is the pool in the model.
	base   *model.Pool
	spread poolSpread
}

func (p *pool) name() string { return p.NodePool.Name }

// priceOf looks a node up by its labels in the pool's catalogue, which also lists what is sold out.
func (p *pool) priceOf(nodeLabels map[string]string) (price float64, known bool) {
	sold, known := p.types[nodeLabels[corev1.LabelInstanceTypeStable]].SoldAs(nodeLabels)
	return sold.Price, known
}

// node is a node of the input.
type node struct {
	// Managed is zero, and pool nil, if it belongs to no NodePool.
	Managed
	pool *pool
	// index is its place in clusterState.nodes and in the snapshot.
	index int
	name  string
	spot  bool
	price float64
	// small is set if it has few pods and few CPUs, and is not expected to empty by itself.
	small bool
	// otherScheduler is set if most of its movable pods are another scheduler's.
	otherScheduler bool
	// turnover is its turnoverFactor just now.
	turnover float64
	// movable are its pods that would need room elsewhere. For a candidate, ownPods has the same ones.
	movable []*corev1.Pod
	ownPods []*movablePod

	// candidate is set if the target layout may remove it.
	candidate bool
	// blocked is why it cannot go now. A candidate that has one is expected to be free to go soon.
	blocked *Blocked
	// After a move of it has been rejected, a candidate is for a while either excluded from the search, or
	// may be deleted but not replaced.
	excluded, deleteOnly bool
	// openInTarget is set if the target layout may send pods to it, and openNow if a move that starts now may.
	openInTarget, openNow bool
	// goesAsEmpty is set if the disruption executor is about to remove it for being empty.
	goesAsEmpty bool
	// dueForReplacement is set if pods would soon have to leave it again: see cluster.DueForReplacement.
	dueForReplacement bool

	// disruptionCost is that of its movable pods, and 1 for the node itself.
	disruptionCost float64
	// minSaving is the least that removing it must save, and balancedMinSaving what the policy Balanced alone asks.
	minSaving, balancedMinSaving float64
	// coarseMinSaving is minSaving with the time rounded down, for the fingerprint. minSaving itself falls all the
	// time, so by it a large cluster would always have a node that has changed.
	coarseMinSaving float64

	// base is the node in the model, without ownPods.
	base *model.Node
	// allocatable has its CPU and memory, and margin the part of them that another scheduler's pod must leave free.
	allocatable, margin pack.Vector
}

// movablePod is a pod on a candidate that needs room elsewhere if its node goes.
type movablePod struct {
	*corev1.Pod
	// index is its place in clusterState.movablePods.
	index int
	// origin is the node that it runs on.
	origin *node
	group  *group
	// disruptionCost is 1 for an ordinary pod, and higher if it has been moved lately.
	disruptionCost float64
	// countsInZone is set if the default spread counts it among its pool's replicas in a zone.
	countsInZone bool
	// replicaSet is set if moving it could gather its workload on one node or in one zone.
	replicaSet *replicaSet
	// offeringSets are those that a replacement for it may come from. buildModel sets them.
	offeringSets []*offeringSet
}

func (p *movablePod) String() string { return describe(p.Pod) }

func (p *movablePod) key() podKey { return podKey{p.Namespace, p.Name} }

func (p *movablePod) hasOtherScheduler() bool { return p.group.otherScheduler }

type podKey struct{ namespace, name string }

// describe names a pod in a message.
func describe(pod *corev1.Pod) string {
	if buffer, spare := headroom.Of(pod); spare {
		return buffer + " (spare room of a CapacityBuffer)"
	}
	return pod.Namespace + "/" + pod.Name
}

// group is movable pods that the filters cannot tell apart.
type group struct {
	key  nodeless.Key
	pods []*movablePod
	// successor stands for the successor of each of the pods.
	successor *corev1.Pod
	// capacityType is set for pods with a spot share, and is the one that they must keep to. A workload that runs on
	// both types is two groups with one key.
	capacityType spotshare.CapacityType
	// otherScheduler is set if the successors are not ours to schedule.
	otherScheduler bool

	// buildModel sets the rest.

	// Constraints count the pods' preferences as requirements. Their only terms over domains larger than a node are
	// topology spreads: affinityTopologies stands in for the affinities and anti-affinities. See allowsTemplate.
	model.Constraints
	affinityTopologies []*model.Topology
	size               pack.Vector
}

func newClusterState(in Input) *clusterState {
	in.Cluster.Nodes = slices.SortedFunc(slices.Values(in.Cluster.Nodes), func(a, b cluster.Node) int { return cmp.Compare(a.Node.Name, b.Node.Name) })
	c := &clusterState{Input: in, byName: make(map[string]*node, len(in.Cluster.Nodes)), pools: map[string]*pool{}, unaskedFilters: map[string]string{}}
	for _, p := range in.Pools {
		types := make(map[string]*offering.InstanceType, len(p.InstanceTypes))
		for i := range p.InstanceTypes {
			types[p.InstanceTypes[i].Name] = &p.InstanceTypes[i]
		}
		c.pools[p.NodePool.Name] = &pool{Pool: p, types: types, forecast: in.Forecasts[p.NodePool.Name]}
	}
	for i := range in.Cluster.Nodes {
		info := &in.Cluster.Nodes[i]
		info.Node = withoutOurTaint(info.Node)
		n := &node{Managed: in.Managed[info.Node.Name], index: i, name: info.Node.Name}
		if n.Claim != nil {
			n.pool = c.pools[n.Claim.Labels[karpv1.LabelNodePool]]
		}
		n.movable = slices.DeleteFunc(slices.Clone(info.Pods), func(pod *corev1.Pod) bool { return !workload.Movable(pod) })
		c.movableCount += len(n.movable)
		c.nodes = append(c.nodes, n)
		c.byName[n.name] = n
	}
	c.snapshot = snapshot.New(in.Input)
	return c
}

// withoutOurTaint hides TaintConsolidating, so that the last target layout does not decide the next.
func withoutOurTaint(node *corev1.Node) *corev1.Node {
	ours := func(t corev1.Taint) bool { return t.MatchTaint(&TaintConsolidating) }
	if !slices.ContainsFunc(node.Spec.Taints, ours) {
		return node
	}
	without := *node
	without.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), ours)
	return &without
}

// info returns the Node object and all pods of a node.
func (c *clusterState) info(n *node) *cluster.Node { return &c.Cluster.Nodes[n.index] }

// podsOf returns the movable pods of some candidates, node by node.
func podsOf(nodes []*node) []*movablePod {
	var pods []*movablePod
	for _, n := range nodes {
		pods = append(pods, n.ownPods...)
	}
	return pods
}
