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
	// The maxSkew of the default spread's two constraints.
	nodeSkew, zoneSkew = 3, 5
)

// scoringOf returns Kubernetes' default for a third scheduler's pod, since nothing tells us how that is set.
func (d *dispatcher) scoringOf(r *resident) cluster.ResourceScoring {
	if name := r.group.judged.Spec.SchedulerName; name == "" || name == corev1.DefaultSchedulerName {
		return d.DefaultSchedulerScoring
	}
	return cluster.ResourceScoring{}
}

// resourceScore is that of NodeResourcesFit, for a node that has room for the pod.
func (d *dispatcher) resourceScore(r *resident, h *host) float64 {
	scoring := d.scoringOf(r)
	var free, weights float64
	for dimension, name := range d.terrain.Resources {
		weight, size := float64(scoring.Weight(name)), r.group.Size[dimension]
		// An extended resource counts only for the pods that ask for it.
		if weight == 0 || size == 0 && name != corev1.ResourceCPU && name != corev1.ResourceMemory && name != corev1.ResourceEphemeralStorage {
			continue
		}
		allocatable := h.size[dimension]
		if h.name != "" {
			allocatable = cluster.Amount(name, d.view(h.node).Node.Status.Allocatable[name])
		}
		if allocatable > 0 {
			free, weights = free+weight*float64(h.room[dimension]-size)/float64(allocatable), weights+weight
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

// rehearsesSpread reports whether the pod is rehearsed with kube-scheduler's default spread, which keeps it away from its
// controller's other pods. That pulls against MostAllocated and often outvotes it. It mostly agrees with LeastAllocated,
// and there it is not worth counting every replica.
func (d *dispatcher) rehearsesSpread(r *resident) bool {
	return d.scoringOf(r).MostAllocated && len(r.Spec.TopologySpreadConstraints) == 0 &&
		slices.Contains([]string{"ReplicaSet", "StatefulSet", "ReplicationController"}, controllerOf(r.Pod).kind)
}

// replicaCounts counts each controller's pods on each node and in each zone.
type replicaCounts map[replicaDomain]int

// replicaDomain names either a node or a zone.
type replicaDomain struct {
	owner controller
	node  *host
	zone  string
}

func (c replicaCounts) add(owner controller, node *host, zone string) {
	c[replicaDomain{owner: owner, node: node}]++
	if zone != "" {
		c[replicaDomain{owner: owner, zone: zone}]++
	}
}

// stayingReplicas counts, for the controllers of a step's pods, their pods on the nodes that stay.
func (d *dispatcher) stayingReplicas(s step) replicaCounts {
	counts, moved := replicaCounts{}, map[controller]bool{}
	for _, r := range s.residents() {
		if d.rehearsesSpread(r) {
			moved[controllerOf(r.Pod)] = true
		}
	}
	if len(moved) == 0 {
		return counts
	}
	for _, h := range d.present.hosts {
		if h.gone {
			continue
		}
		for _, pod := range d.world.nodes[h.index].Pods {
			if owner := controllerOf(pod); moved[owner] && pod.DeletionTimestamp == nil {
				counts.add(owner, h, d.zoneOf(h))
			}
		}
	}
	return counts
}

// zoneOf returns "" for a new node, whose zone is not settled yet.
func (d *dispatcher) zoneOf(h *host) string {
	if h.name == "" {
		return ""
	}
	return d.view(h.node).Node.Labels[corev1.LabelTopologyZone]
}

// spreadScores are those of PodTopologySpread under its default constraints, for each of the nodes that have room for the pod.
func (d *dispatcher) spreadScores(r *resident, feasible []*host, counts replicaCounts) []float64 {
	scores, owner := make([]float64, len(feasible)), controllerOf(r.Pod)
	if !d.rehearsesSpread(r) {
		return scores
	}
	zoneOf, zones := make([]string, len(feasible)), map[string]bool{}
	for i, h := range feasible {
		zoneOf[i] = d.zoneOf(h)
		zones[zoneOf[i]] = true
	}
	perNode, perZone := math.Log(float64(len(feasible)+2)), math.Log(float64(len(zones)+2))
	for i, h := range feasible {
		onNode, inZone := counts[replicaDomain{owner: owner, node: h}], counts[replicaDomain{owner: owner, zone: zoneOf[i]}]
		scores[i] = math.Round(float64(onNode)*perNode + nodeSkew - 1 + float64(inZone)*perZone + zoneSkew - 1)
	}
	least, most := slices.Min(scores), slices.Max(scores)
	for i := range scores {
		scores[i] = (most + least - scores[i]) / most
	}
	return scores
}

// likeliestFor returns the node that the pod's scheduler would score highest, or nil if none has room.
func (d *dispatcher) likeliestFor(r *resident, hosts []*host, counts replicaCounts) (best *host) {
	var feasible []*host
	for _, h := range hosts {
		if d.present.fits(r, h) {
			feasible = append(feasible, h)
		}
	}
	if len(feasible) == 0 {
		return nil
	}
	highest := math.Inf(-1)
	for i, spread := range d.spreadScores(r, feasible, counts) {
		h := feasible[i]
		score := resourcesWeight*d.resourceScore(r, h) + spreadWeight*spread
		if h.name != "" && (d.hosts[h.index].gone || h.goesAsEmpty) {
			// It will have TaintConsolidating.
			score -= taintWeight
		}
		if score > highest {
			best, highest = h, score
		}
	}
	return best
}
