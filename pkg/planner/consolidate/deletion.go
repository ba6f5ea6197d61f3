package consolidate

import (
	"cmp"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// AnnotationDeletionCost repeats the pod-deletion-cost that we wrote, so that a user's can be told from ours.
const AnnotationDeletionCost = "karpenter-scheduler/deletion-cost.v1"

// A ReplicaSet deletes the pods of the lowest cost first. Our costs are negative. From the high bits down, they are made
// of a bit that the pods to keep lack, the node's band, and the node's position in creationOrder.
const (
	bandBits = 5
	// keptBonus is added to the cost of the pods that keep a ReplicaSet on two nodes.
	keptBonus = 1 << (bandBits + positionBits)
	// Nodes that are to go have topBand. The others are ranked by what they cost for each of their pods, from
	// lowestPricePerPod up, with bandsPerDoubling. More bands would have the pods written more often.
	topBand                             = 1<<bandBits - 1
	lowestPricePerPod, bandsPerDoubling = 0.001, 2
	// underused is the share of its CPU and memory below which a node is left to empty.
	underused = 0.5
	// A node is well worth draining if its minimum saving is under wellWorthShare of its price.
	wellWorthShare = 0.5
)

// ScaleDownRank is a node's place in the order in which ReplicaSets are to give up their pods.
type ScaleDownRank struct {
	// Cost is negative, and lowest for the node that is to lose pods first. It is zero for a node that is to keep them.
	Cost int32
	Zone string
}

// HasOwnDeletionCost reports whether someone else has set the pod's deletion cost.
func HasOwnDeletionCost(pod *corev1.Pod) bool {
	cost, set := pod.Annotations[corev1.PodDeletionCost]
	return set && cost != pod.Annotations[AnnotationDeletionCost]
}

// rankForScaleDown gives all ReplicaSets one order of the nodes, so that together they empty whole ones. The nodes that
// are to go come first, then those that cost the most for each pod that is left on them, and of equal ones the newest.
// A node that loses pods thus stays ahead until it is empty, or until it is worth evicting the rest.
func (c *clusterState) rankForScaleDown(report *Report) map[string]ScaleDownRank {
	var claims []*karpv1.NodeClaim
	for _, n := range c.nodes {
		if n.pool != nil {
			claims = append(claims, n.Claim)
		}
	}
	positions := creationOrder(claims, c.Now)
	ranks := make(map[string]ScaleDownRank, len(c.nodes))
	for _, n := range c.nodes {
		rank := ScaleDownRank{Zone: c.info(n).Node.Labels[corev1.LabelTopologyZone]}
		blocked, stays := report.Blocked[n.name]
		switch {
		case n.pool == nil:
		case !stays || blocked.Cause == Leaving || blocked.Cause == AwaitsTurn:
			rank.Cost = deletionCost(topBand, positions[n.Claim.Name])
		case blocked.Cause.pins() || c.awaitsQuiet(n, blocked):
		case condition.IsTrue(n.Claim, karpv1.ConditionDrifted):
			rank.Cost = deletionCost(topBand, positions[n.Claim.Name])
		default:
			band := bandsPerDoubling * math.Log2(max(n.price/float64(max(len(n.movable), 1))/lowestPricePerPod, 1))
			rank.Cost = deletionCost(min(int32(band), topBand-1), positions[n.Claim.Name])
		}
		ranks[n.name] = rank
	}
	return ranks
}

// awaitsQuiet reports whether a node is well worth draining, and only the pods that keep coming and going stand in the
// way. Each pod that a scale-down took from it would start its consolidateAfter again.
func (c *clusterState) awaitsQuiet(n *node, blocked Blocked) bool {
	return blocked.Cause == ConsolidateAfter && n.pool.forecast.Turnover > 0 && c.isUnderused(n) &&
		n.minSavingFor(n.disruptionCost-1, c.Now) <= wellWorthShare*n.price
}

// deletionCost is lower for a higher band, and within a band for a later position in creationOrder.
func deletionCost(band, position int32) int32 {
	return -1 - (keptBonus | band<<positionBits | position)
}

// DeletionCosts returns the cost for each pod of one ReplicaSet, by UID. A pod that is to have none is left out, and
// so are all if they are on one node.
//
// Each pod has the cost of its node, but for one that is to be among the last two: the best placed pod in another zone
// than the very last, or else on another node. So no scale-down leaves the replicas in one zone or on one node.
func DeletionCosts(pods []*corev1.Pod, ranks map[string]ScaleDownRank) map[types.UID]int32 {
	pods = slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" || pod.DeletionTimestamp != nil })
	rankOf := func(pod *corev1.Pod) ScaleDownRank { return ranks[pod.Spec.NodeName] }
	slices.SortFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(rankOf(b).Cost, rankOf(a).Cost), a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.UID, b.UID))
	})
	second := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return rankOf(pod).Zone != rankOf(pods[0]).Zone })
	if second < 0 {
		second = slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName != pods[0].Spec.NodeName })
	}
	if second < 0 {
		return nil
	}
	costs := make(map[types.UID]int32, len(pods))
	for _, pod := range pods {
		if cost := rankOf(pod).Cost; cost != 0 {
			costs[pod.UID] = cost
		}
	}
	for _, kept := range []*corev1.Pod{pods[0], pods[second]} {
		if costs[kept.UID] != 0 {
			costs[kept.UID] += keptBonus
		}
	}
	// Pods without a cost would outlast the second, so those beyond the first get the highest cost that goes before it.
	for _, pod := range pods[1:second] {
		if costs[pod.UID] == 0 {
			costs[pod.UID] = -1 - keptBonus
		}
	}
	return costs
}

// isUnderused goes by the greater of the shares of a node's CPU and memory that are requested.
func (c *clusterState) isUnderused(n *node) bool {
	info := c.info(n)
	requested := info.Used()
	return !slices.ContainsFunc([]corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory}, func(name corev1.ResourceName) bool {
		return float64(requested[name]) >= underused*float64(cluster.Amount(name, info.Node.Status.Allocatable[name]))
	})
}

// emptyingNodes returns those that new pods should keep off while there is room elsewhere: the nodes that are next to
// go, and the underused ones of a pool whose pods keep coming and going, which may then become empty by themselves.
func (c *clusterState) emptyingNodes(report *Report) (names []string) {
	for _, n := range c.nodes {
		blocked := report.Blocked[n.name]
		if blocked.Cause == AwaitsTurn || n.pool != nil && n.pool.forecast.Turnover > 0 && !blocked.Cause.pins() && c.isUnderused(n) {
			names = append(names, n.name)
		}
	}
	return names
}
