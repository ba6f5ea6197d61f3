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
	for _, i := range fresh {
		pod := r.Groups[i].Pod
		if zones := zonesForTurn(workload.Ordinal(pod), zonesOf[workload.ControllerID(pod)]); zones.Len() > 0 {
			r.Groups[i].Pod = preferringZones(pod, zones)
		}
	}
}

// zonesForTurn returns the set's zones that no replica of the ordinal's turn is in. A turn is as many ordinals as there are zones.
// It returns none if no higher ordinal has a zone, since the spread then decides as it did for the others.
func zonesForTurn(ordinal int, zoneOf map[int]string) sets.Set[string] {
	zones, overtaken := sets.New[string](), false
	for other, zone := range zoneOf {
		zones.Insert(zone)
		overtaken = overtaken || other > ordinal
	}
	if !overtaken {
		return nil
	}
	length := zones.Len()
	for i := range length {
		zones.Delete(zoneOf[ordinal/length*length+i])
	}
	if zones.Len() == length {
		return nil
	}
	return zones
}
