package planner

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
)

// The API server bounds a pod only by its size in bytes. These bounds keep one pod from making a whole batch slow.
const (
	// Giving up preferences one at a time takes time in the cube of maxTerms.
	maxTerms = 100
	// Every offering and every node is compared by each label that any pod reads.
	maxLabelRequirements = 1000
	maxHostPorts         = 2000
	// Every vector has an amount for each resource that any pod requests. Beyond maxUncheckedResources, those
	// that nothing offers are left out, along with the pods that request them.
	maxUncheckedResources = 32
	// maxSelections bounds the pairs of a group and a counter that selects it, which take memory in the square
	// of the number of groups.
	maxSelections = 2_000_000
	// maxModelSelections is the same for BuildModel. That reads running pods, which cannot be taken a few at a time.
	maxModelSelections = 10 * maxSelections
)

// ErrTooManySelections means that the pods can be planned only some at a time.
var ErrTooManySelections = errors.New("the pods' affinities and spread constraints select one another in too many ways")

// exceededBound says which of the bounds a pod is beyond, or returns "".
func exceededBound(pod *corev1.Pod) string {
	affinities, antiAffinities := cluster.RequiredAffinity(pod)
	terms := len(affinities) + len(antiAffinities) + len(pod.Spec.TopologySpreadConstraints)
	if a := pod.Spec.Affinity; a != nil {
		if a.NodeAffinity != nil {
			terms += len(a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
		}
		if a.PodAffinity != nil {
			terms += len(a.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
		}
		if a.PodAntiAffinity != nil {
			terms += len(a.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
		}
	}
	for _, bound := range []struct {
		count, limit int
		what         string
	}{
		{terms, maxTerms, "preferences, pod affinity terms and spread constraints"},
		{len(requirement.Mentioned(pod)), maxLabelRequirements, "requirements on node labels"},
		{len(hostPorts(pod)), maxHostPorts, "host ports"},
	} {
		if bound.count > bound.limit {
			return fmt.Sprintf("the pod has %d %s, and nodes are bought for pods with up to %d", bound.count, bound.what, bound.limit)
		}
	}
	return ""
}

// markOutOfBounds leaves the group out of the plan, and forgets all that its pod asks, so that it costs no time.
func (g *groupReading) markOutOfBounds(reason string) {
	g.Pod, g.Requests = &corev1.Pod{ObjectMeta: g.Pod.ObjectMeta}, cluster.Resources{corev1.ResourcePods: 1}
	g.profileRequirements, g.profileDrivers = nil, nil
	g.restriction.MaxPods, g.restriction.Reason, g.outOfBounds = 0, reason, true
}

// dropUnofferedResources applies maxUncheckedResources: if more resources than that are requested, it marks
// the groups that request one which no instance type and no node has.
func dropUnofferedResources(in Input, groups []*groupReading) {
	requested := map[corev1.ResourceName]bool{}
	for _, g := range groups {
		for name := range g.Requests {
			requested[name] = true
		}
	}
	if len(requested) <= maxUncheckedResources {
		return
	}
	offered := corev1.ResourceList{}
	for _, p := range in.Pools {
		for i := range p.InstanceTypes {
			maps.Copy(offered, p.InstanceTypes[i].Allocatable)
		}
	}
	for _, node := range in.Cluster.Nodes {
		maps.Copy(offered, node.Node.Status.Allocatable)
	}
	for _, g := range groups {
		for _, name := range slices.Sorted(maps.Keys(g.Requests)) {
			if _, ok := offered[name]; !ok {
				g.markOutOfBounds(fmt.Sprintf("the pod needs %s, and no instance type and no node has any", name))
				break
			}
		}
	}
}
