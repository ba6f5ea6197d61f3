package consolidate

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// This file follows the scores of kube-scheduler's default profile that decide where a moved pod lands. Each runs
// from 0 to 1 before its weight.
const (
	resourcesWeight, spreadWeight, taintWeight = 1, 2, 3
	// The maxSkew of PodTopologySpread's two default constraints.
	nodeMaxSkew, zoneMaxSkew = 3, 5
)

// scoringOf returns Kubernetes' default for a third scheduler's pod, since nothing tells us how that is set.
func (sim *schedulerSimulation) scoringOf(pod *movablePod) cluster.ResourceScoring {
	if name := pod.group.successor.Spec.SchedulerName; name == "" || name == corev1.DefaultSchedulerName {
		return sim.DefaultSchedulerScoring
	}
	return cluster.ResourceScoring{}
}

// resourceScore is that of NodeResourcesFit, for a node that has room for the pod.
func (sim *schedulerSimulation) resourceScore(pod *movablePod, n *layoutNode) float64 {
	scoring := sim.scoringOf(pod)
	var free, weights float64
	for resource, name := range sim.problem.Dimensions {
		weight, size := float64(scoring.Weight(name)), pod.group.size[resource]
		// An extended resource counts only for the pods that ask for it.
		if weight == 0 || size == 0 && name != corev1.ResourceCPU && name != corev1.ResourceMemory && name != corev1.ResourceEphemeralStorage {
			continue
		}
		allocatable := n.allocatable[resource]
		if n.name != "" {
			allocatable = cluster.Amount(name, sim.info(n.node).Node.Status.Allocatable[name])
		}
		if allocatable > 0 {
			free, weights = free+weight*float64(n.free[resource]-size)/float64(allocatable), weights+weight
		}
	}
	switch {
	case weights == 0:
		return 0
	case scoring.MostAllocated:
		return 1 - free/weights
	default:
		return free / weights
	}
}

// controller names a pod's controller, and is zero if it has none.
type controller struct{ namespace, kind, name string }

func controllerOf(pod *corev1.Pod) controller {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		return controller{pod.Namespace, owner.Kind, owner.Name}
	}
	return controller{}
}

// scoresSpread reports whether the pod is scored with PodTopologySpread's default constraints, which keep it away from its
// controller's other pods. That often outvotes the score for resources.
func scoresSpread(pod *movablePod) bool {
	return len(pod.Spec.TopologySpreadConstraints) == 0 &&
		slices.Contains([]string{"ReplicaSet", "StatefulSet", "ReplicationController"}, controllerOf(pod.Pod).kind)
}

// replicaCounts counts each controller's pods on each node and in each zone.
type replicaCounts map[replicaDomain]int

// replicaDomain names either a node or a zone.
type replicaDomain struct {
	owner controller
	node  *layoutNode
	zone  string
}

func (c replicaCounts) add(owner controller, node *layoutNode, zone string) {
	c[replicaDomain{owner: owner, node: node}]++
	if zone != "" {
		c[replicaDomain{owner: owner, zone: zone}]++
	}
}

// stayingReplicas counts, for the controllers of a step's pods, their pods on the nodes that stay.
func (sim *schedulerSimulation) stayingReplicas(s step) replicaCounts {
	counts, moved := replicaCounts{}, map[controller]bool{}
	for _, pod := range s.pods() {
		if scoresSpread(pod) {
			moved[controllerOf(pod.Pod)] = true
		}
	}
	if len(moved) == 0 {
		return counts
	}
	for _, n := range sim.existing {
		if n.removed {
			continue
		}
		for _, pod := range sim.afterMoves.Cluster.Nodes[n.index].Pods {
			if owner := controllerOf(pod); moved[owner] && pod.DeletionTimestamp == nil {
				counts.add(owner, n, sim.zoneLabel(n))
			}
		}
	}
	return counts
}

// zoneLabel returns "" for a replacement, whose zone is not settled yet.
func (sim *schedulerSimulation) zoneLabel(n *layoutNode) string {
	if n.name == "" {
		return ""
	}
	return sim.info(n.node).Node.Labels[corev1.LabelTopologyZone]
}

// spreadScores are those of PodTopologySpread under its default constraints, for each of the nodes that have room for the pod.
func (sim *schedulerSimulation) spreadScores(pod *movablePod, feasible []*layoutNode, counts replicaCounts) []float64 {
	scores, owner := make([]float64, len(feasible)), controllerOf(pod.Pod)
	if !scoresSpread(pod) {
		return scores
	}
	zoneOf, zones := make([]string, len(feasible)), map[string]bool{}
	for i, n := range feasible {
		zoneOf[i] = sim.zoneLabel(n)
		zones[zoneOf[i]] = true
	}
	perNode, perZone := math.Log(float64(len(feasible)+2)), math.Log(float64(len(zones)+2))
	for i, n := range feasible {
		onNode, inZone := counts[replicaDomain{owner: owner, node: n}], counts[replicaDomain{owner: owner, zone: zoneOf[i]}]
		scores[i] = math.Round(float64(onNode)*perNode + nodeMaxSkew - 1 + float64(inZone)*perZone + zoneMaxSkew - 1)
	}
	lowest, highest := slices.Min(scores), slices.Max(scores)
	for i := range scores {
		scores[i] = (highest + lowest - scores[i]) / highest
	}
	return scores
}

// highestScoring returns the node that the pod's scheduler would score highest, or nil if none has room.
func (sim *schedulerSimulation) highestScoring(pod *movablePod, nodes []*layoutNode, counts replicaCounts) (best *layoutNode) {
	var feasible []*layoutNode
	for _, n := range nodes {
		if sim.fits(pod, n) {
			feasible = append(feasible, n)
		}
	}
	if len(feasible) == 0 {
		return nil
	}
	highest := math.Inf(-1)
	for i, spread := range sim.spreadScores(pod, feasible, counts) {
		n := feasible[i]
		score := resourcesWeight*sim.resourceScore(pod, n) + spreadWeight*spread
		if n.name != "" && (sim.target.existing[n.index].removed || n.goesAsEmpty) {
			// It will have TaintConsolidating.
			score -= taintWeight
		}
		if score > highest {
			best, highest = n, score
		}
	}
	return best
}
