package main

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

func (c *cluster) volumeZones() map[string]string {
	volumes, _ := c.Informers.Core().V1().PersistentVolumes().Lister().List(labels.Everything()) // Listers return no errors.
	zones := map[string]string{}
	for _, volume := range volumes {
		// The simulated EBS driver has made them all.
		zones[volume.Spec.ClaimRef.Name] = volume.Spec.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions[0].Values[0]
	}
	return zones
}

func (s state) volumeZoneOf(pod *corev1.Pod) string {
	for _, volume := range pod.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			return s.volumeZones[claim.ClaimName]
		}
	}
	return ""
}

// isPinned reports whether a StatefulSet's pod has its volume in a zone that has too many replicas for its required spread. Once
// such a pod loses its node, no node helps it. The default scheduler gives new replicas their zones in any order, and without
// regard to the volumes of those that are pending, so it can leave them so. Our scheduler must not.
func (s state) isPinned(pod *corev1.Pod) bool {
	return pod.Spec.SchedulerName == corev1.DefaultSchedulerName && isStateful(pod) && s.violatesSpread(pod, 0, func(*corev1.Pod) bool { return true })
}

// violatesSpread reports whether the replicas that count, with so many more in the zone of the pod's volume, are too many there for
// its required spread.
func (s state) violatesSpread(pod *corev1.Pod, more int, counts func(*corev1.Pod) bool) bool {
	replicasIn := func(zone string) int {
		return count(s.pods, func(other corev1.Pod) bool {
			return other.Labels[labelApp] == pod.Labels[labelApp] && counts(&other) && s.volumeZoneOf(&other) == zone
		})
	}
	spreads, zone := pod.Spec.TopologySpreadConstraints, s.volumeZoneOf(pod)
	return len(spreads) > 0 && zone != "" && slices.ContainsFunc(s.nodes, func(node corev1.Node) bool {
		return replicasIn(zone)+more-replicasIn(node.Labels[corev1.LabelTopologyZone]) > int(spreads[0].MaxSkew)
	})
}

// holdsPinnedReplica reports whether a node has a pod that could never run again if it were evicted, or one whose workload has
// lost a replica for good. The brake cannot tell that loss from harm that a move has done, and then lets no further replica go.
func (s state) holdsPinnedReplica(nodeName string) bool {
	return slices.ContainsFunc(s.pods, func(pod corev1.Pod) bool {
		isLost := func(other corev1.Pod) bool {
			return other.Labels[labelApp] == pod.Labels[labelApp] && s.isLostForGood(&other)
		}
		return pod.Spec.NodeName == nodeName && (s.isPinned(&pod) || slices.ContainsFunc(s.pods, isLost))
	})
}

// isKeptOutBySpread reports whether a pod is pending, and its required spread allows no more pods in the zone of its volume.
func (s state) isKeptOutBySpread(pod *corev1.Pod) bool {
	return pod.Spec.NodeName == "" && s.violatesSpread(pod, 1, func(other *corev1.Pod) bool { return other.Spec.NodeName != "" })
}

// isLostForGood reports whether a pinned pod is kept out by its spread, and lost its node through no choice of the product's.
func (s state) isLostForGood(pod *corev1.Pod) bool {
	return s.isKeptOutBySpread(pod) && s.isPinned(pod) && !s.leftByChoice(pod.Name)
}

func isStateful(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOf(pod)
	return owner != nil && owner.Kind == "StatefulSet"
}
