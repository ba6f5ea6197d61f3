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
	groups = slices.Clone(in.Groups)
	for i := range groups {
		if domains := domainsOfPartners(in.Cluster, groups[i].Pod, nodes); len(domains) > 0 {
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
