package report

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/projection"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// Concentration says how many workloads the loss of one node or zone would take down, today and in the end state.
type Concentration struct {
	Exposure
	Final Exposure `json:"final"`
}

// Exposure counts the workloads that run until they are stopped. It leaves out DaemonSets, Jobs and bare pods.
type Exposure struct {
	// Workloads have several replicas. OnOneNode of them have all on one node, and InOneZone all in one zone.
	Workloads int `json:"workloads"`
	OnOneNode int `json:"onOneNode"`
	InOneZone int `json:"inOneZone"`
	// SingleReplicas are the workloads of one pod, which go down with its node however they are placed.
	SingleReplicas int `json:"singleReplicas"`
	// WorstNode and WorstZone are the most workloads, of either kind, that one node and one zone would take down.
	WorstNode int `json:"worstNode"`
	WorstZone int `json:"worstZone"`
	// Exposed are the workloads of OnOneNode and InOneZone.
	Exposed []ExposedWorkload `json:"exposed"`
}

// ExposedWorkload has several replicas, all in one zone or on one node.
type ExposedWorkload struct {
	// Workload is namespace/kind/name.
	Workload  workload.ID `json:"workload"`
	Replicas  int         `json:"replicas"`
	Zone      string      `json:"zone,omitempty"`
	OnOneNode bool        `json:"onOneNode"`
}

func concentrationOf(pods consolidate.Pods, today, final []projection.Node) Concentration {
	return Concentration{Exposure: exposureOf(pods, today), Final: exposureOf(pods, final)}
}

// replicaLocations is where a workload's replicas run.
type replicaLocations struct {
	replicas     int
	nodes, zones sets.Set[string]
}

func locationsOf(pods consolidate.Pods, nodes []projection.Node) map[workload.ID]*replicaLocations {
	locations := map[workload.ID]*replicaLocations{}
	for _, n := range nodes {
		for _, pod := range n.Pods {
			ends := pod.Spec.RestartPolicy == corev1.RestartPolicyNever || pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure
			if ends || !workload.Movable(pod) || headroom.IsSpare(pod) || workload.ControllerID(pod) == "" {
				continue
			}
			id := pods.Workload(pod)
			if locations[id] == nil {
				locations[id] = &replicaLocations{nodes: sets.New[string](), zones: sets.New[string]()}
			}
			locations[id].replicas++
			locations[id].nodes.Insert(n.Node.Node.Name)
			locations[id].zones.Insert(n.Node.Node.Labels[corev1.LabelTopologyZone])
		}
	}
	return locations
}

func exposureOf(pods consolidate.Pods, nodes []projection.Node) Exposure {
	e, locations := Exposure{Exposed: []ExposedWorkload{}}, locationsOf(pods, nodes)
	byNode, byZone := map[string]int{}, map[string]int{}
	for _, id := range slices.Sorted(maps.Keys(locations)) {
		at := locations[id]
		node, zone := sets.List(at.nodes)[0], sets.List(at.zones)[0]
		onOneNode, inOneZone := len(at.nodes) == 1, len(at.zones) == 1 && zone != ""
		byNode[node] += oneIf(onOneNode)
		byZone[zone] += oneIf(inOneZone)
		e.WorstNode, e.WorstZone = max(e.WorstNode, byNode[node]), max(e.WorstZone, byZone[zone])
		if at.replicas == 1 {
			e.SingleReplicas++
			continue
		}
		e.Workloads, e.OnOneNode, e.InOneZone = e.Workloads+1, e.OnOneNode+oneIf(onOneNode), e.InOneZone+oneIf(inOneZone)
		if onOneNode || inOneZone {
			e.Exposed = append(e.Exposed, ExposedWorkload{Workload: id, Replicas: at.replicas, Zone: zone, OnOneNode: onOneNode})
		}
	}
	return e
}
