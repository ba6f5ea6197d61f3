package state

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// KeepTurnsOfOrdinals gives a StatefulSet's replica that has a required spread and no volume yet, and is planned after
// some of higher ordinals, a preference for the zones that its turn lacks.
//
// One plan has the replicas take the zones in turn, so that those that are left after a scale-down are still spread. A replica
// whose slot was lost is planned again by itself, and the spread alone may then allow it any zone.
func (r *Request) KeepTurnsOfOrdinals() {
	zonesOf := map[workload.ID]map[int]string{}
	var fresh []int
	for i, group := range r.Groups {
		if workload.Stateful(group.Pod) && r.Cluster.MayBePinnedAgainstSpread(group.Pod) && r.Cluster.OwnVolume(group.Pod) == nil {
			fresh, zonesOf[workload.ControllerID(group.Pod)] = append(fresh, i), map[int]string{}
		}
	}
	if len(fresh) == 0 {
		return
	}
	for _, node := range r.Cluster.Nodes {
		for _, pod := range node.Pods {
			if workload.Stateful(pod) && zonesOf[workload.ControllerID(pod)] != nil {
				zonesOf[workload.ControllerID(pod)][workload.Ordinal(pod)] = node.Node.Labels[corev1.LabelTopologyZone]
			}
		}
	}
	placed := make(map[workload.ID]placedReplicas, len(zonesOf))
	for id, zoneOf := range zonesOf {
		placed[id] = newPlacedReplicas(zoneOf)
	}
	for _, i := range fresh {
		pod := r.Groups[i].Pod
		if zones := placed[workload.ControllerID(pod)].zonesForTurn(workload.Ordinal(pod)); zones.Len() > 0 {
			r.Groups[i].Pod = preferringZones(pod, zones)
		}
	}
}

// placedReplicas is where the replicas of one StatefulSet are.
type placedReplicas struct {
	// zoneOf is keyed by ordinal.
	zoneOf         map[int]string
	zones          sets.Set[string]
	highestOrdinal int
}

func newPlacedReplicas(zoneOf map[int]string) placedReplicas {
	placed := placedReplicas{zoneOf: zoneOf, zones: sets.New[string]()}
	for ordinal, zone := range zoneOf {
		placed.zones.Insert(zone)
		placed.highestOrdinal = max(placed.highestOrdinal, ordinal)
	}
	return placed
}

// zonesForTurn returns the set's zones that no replica of the ordinal's turn is in. A turn is as many ordinals as there are zones.
// It returns none if no higher ordinal has a zone, since the spread then decides as it did for the others.
func (p placedReplicas) zonesForTurn(ordinal int) sets.Set[string] {
	if p.highestOrdinal <= ordinal {
		return nil
	}
	zones, length := p.zones.Clone(), p.zones.Len()
	for i := range length {
		zones.Delete(p.zoneOf[ordinal/length*length+i])
	}
	if zones.Len() == length {
		return nil
	}
	return zones
}
