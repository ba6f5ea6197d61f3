package drain

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// KeepingZones returns the input's groups, with those that must be near pods of the nodes kept to those pods' zone, or other
// domain. It reports whether there is any such group.
//
// A plan sees the nodes as empty, so it may put such pods anywhere. But the first successor comes while the others are still
// there, and has to join them. Only a plan for the same domain lets the pods move one by one.
func KeepingZones(in planner.Input, nodes []Node) (groups []nodeless.Group, narrowed bool) {
	return narrow(in.Groups, func(pod *corev1.Pod) map[string]string { return domainsOfPartners(in.Cluster, pod, nodes) })
}

// KeepingOwnZones is KeepingZones for the nodes that are leaving already, and for the groups that must be near their own kind
// and have none on a node that stays. No node elsewhere helps those: their pods cannot bind there until the last replica has
// been evicted, which their PodDisruptionBudget may not allow until they have.
func KeepingOwnZones(in planner.Input) []nodeless.Group {
	leaving := make([]Node, len(in.Leaving))
	for i, node := range in.Leaving {
		leaving[i] = Node{Node: node.Node, Pods: node.Pods}
	}
	groups, _ := narrow(in.Groups, func(pod *corev1.Pod) map[string]string {
		domains := domainsOfPartners(in.Cluster, pod, leaving)
		if len(domains) == 0 || !needsOnlyLeavingReplicas(in.Cluster, pod) {
			return nil
		}
		return domains
	})
	return groups
}

// needsOnlyLeavingReplicas reports whether each of the pod's required affinities selects the pod itself, and no pod that runs in
// the cluster. That has no pods that are about to leave.
func needsOnlyLeavingReplicas(objects cluster.Objects, pod *corev1.Pod) bool {
	terms, _ := cluster.RequiredAffinity(pod)
	for i := range terms {
		selector := cluster.AffinitySelector(pod, &terms[i])
		stays := func(other *corev1.Pod) bool { return !isHeld(other) && objects.Selects(selector, other) }
		if !objects.Selects(selector, pod) || slices.ContainsFunc(objects.Nodes, func(node cluster.Node) bool { return slices.ContainsFunc(node.Pods, stays) }) {
			return false
		}
	}
	return true
}

// narrow returns the groups with a node selector for the domains of each, and reports whether any has some.
func narrow(all []nodeless.Group, domainsOf func(*corev1.Pod) map[string]string) (groups []nodeless.Group, narrowed bool) {
	groups = slices.Clone(all)
	for i := range groups {
		if domains := domainsOf(groups[i].Pod); len(domains) > 0 {
			pod := *groups[i].Pod
			maps.Copy(domains, pod.Spec.NodeSelector)
			pod.Spec.NodeSelector = domains
			groups[i].Pod, narrowed = &pod, true
		}
	}
	return groups, narrowed
}

// domainsOfPartners returns, by topology key, where the nodes have a pod that this one's required affinity selects.
func domainsOfPartners(objects cluster.Objects, pod *corev1.Pod, nodes []Node) map[string]string {
	domains := map[string]string{}
	terms, _ := cluster.RequiredAffinity(pod)
	for i, term := range terms {
		selector := cluster.AffinitySelector(pod, &terms[i])
		for _, node := range nodes {
			value, labelled := node.Node.Labels[term.TopologyKey]
			if labelled && term.TopologyKey != corev1.LabelHostname && slices.ContainsFunc(node.Pods, func(other *corev1.Pod) bool { return objects.Selects(selector, other) }) {
				domains[term.TopologyKey] = value
			}
		}
	}
	return domains
}
