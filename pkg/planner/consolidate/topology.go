package consolidate

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// This file keeps the topology spread constraints that pods state. The spread that others get by default is in defaultspread.go.

// countInDomains updates the counts for a pod that has come to a node (delta 1) or has left it (-1).
func (l *layout) countInDomains(pod *movablePod, n *layoutNode, delta int) {
	g := pod.group
	l.domainCounts.Add(&g.Constraints, n.template.ID, delta)
	if n.node != pod.origin {
		for i, t := range g.DomainTerms {
			l.arrivals[g.Group.Index][i][t.Counter.Topology.DomainOf[n.template.ID]] += delta
		}
	}
}

// podOverMaxSkew returns a moved pod of the group whose domain has too many pods, or nil. That comes about when pods
// leave the emptiest domain after this one was placed.
func (l *layout) podOverMaxSkew(g *group) *movablePod {
	for i, t := range g.DomainTerms {
		limit := l.domainCounts.MaxInDomain(t)
		for domain, arrived := range l.arrivals[g.Group.Index][i] {
			if arrived == 0 || l.domainCounts.Selected(t.Counter, domain) <= limit {
				continue
			}
			for _, pod := range g.pods {
				if n := l.at[pod.index]; n != nil && n.node != pod.origin && t.Counter.Topology.DomainOf[n.template.ID] == domain {
					return pod
				}
			}
		}
	}
	return nil
}

// breaksPreferredSpread reports whether a move leaves a pod's new domain fuller than its old one by more than one of
// its ScheduleAnyway constraints allows. The planner gives up such a constraint if it has to, so this checks its plan.
func (mp *movePlanner) breaksPreferredSpread(at placement, move *Move) bool {
	from, to := mp.info(at.pod.origin).Node.Labels, mp.destination(at, move).Node.Labels
	for i := range at.pod.Spec.TopologySpreadConstraints {
		constraint := &at.pod.Spec.TopologySpreadConstraints[i]
		key := constraint.TopologyKey
		if constraint.WhenUnsatisfiable != corev1.ScheduleAnyway || key == corev1.LabelHostname || from[key] == to[key] {
			continue
		}
		counts := mp.countSelected(at.pod, constraint, move)
		// The skew is measured against the old domain alone, which is where the pod would otherwise be.
		if counts[to[key]]-counts[from[key]] > int(constraint.MaxSkew) {
			return true
		}
	}
	return false
}

// countSelected counts the pods that a pod's constraint selects, by domain, once the move of that pod's node is made.
func (mp *movePlanner) countSelected(pod *movablePod, constraint *corev1.TopologySpreadConstraint, move *Move) map[string]int {
	selector, counts := cluster.SpreadSelector(pod.Pod, constraint), map[string]int{}
	count := func(other *corev1.Pod, node *corev1.Node) {
		if other.DeletionTimestamp == nil && other.Namespace == pod.Namespace && selector.Labels.Matches(labels.Set(other.Labels)) {
			counts[node.Labels[constraint.TopologyKey]]++
		}
	}
	for i, info := range mp.afterMoves.Cluster.Nodes {
		if i == pod.origin.index {
			continue
		}
		for _, other := range info.Pods {
			count(other, info.Node)
		}
	}
	for _, at := range move.placements {
		count(at.pod.Pod, mp.destination(at, move).Node)
	}
	return counts
}
