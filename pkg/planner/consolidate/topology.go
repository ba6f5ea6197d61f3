package consolidate

import (
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// This file keeps the topology spread constraints that pods state. The spread that others get by default is in defaultspread.go.

// maxPodsInDomain is the most pods that a constraint lets a domain have once it has taken one, given the count in each domain.
func maxPodsInDomain(spread *planner.Spread, counts []int) int {
	if len(spread.Domains) == 0 || len(spread.Domains) < spread.MinDomains {
		return spread.MaxSkew
	}
	fewest := math.MaxInt
	for _, domain := range spread.Domains {
		fewest = min(fewest, counts[domain])
	}
	return fewest + spread.MaxSkew
}

// countInDomains updates the counts for a pod that has come to a node (delta 1) or has left it (-1).
func (l *layout) countInDomains(pod *movablePod, n *layoutNode, delta int) {
	g := pod.group
	for _, counter := range g.Counted {
		if domain := l.model.Counters[counter].DomainOf[n.template]; domain >= 0 {
			l.domainCounts[counter][domain] += delta
		}
	}
	if n.node != pod.origin {
		for i, spread := range g.Spreads {
			l.arrivals[g.firstSpread+i][l.model.Counters[spread.Counter].DomainOf[n.template]] += delta
		}
	}
}

// keepsMaxSkew reports whether the group's constraints allow one more of its pods on a node of the template.
func (l *layout) keepsMaxSkew(g *group, template int) bool {
	for i := range g.Spreads {
		spread := &g.Spreads[i]
		counts, domain := l.domainCounts[spread.Counter], l.model.Counters[spread.Counter].DomainOf[template]
		if domain < 0 || counts[domain]+spread.Self > maxPodsInDomain(spread, counts) {
			return false
		}
	}
	return true
}

// podOverMaxSkew returns a moved pod of the group whose domain has too many pods, or nil. That comes about when pods
// leave the emptiest domain after this one was placed.
func (l *layout) podOverMaxSkew(g *group) *movablePod {
	for i := range g.Spreads {
		spread := &g.Spreads[i]
		counts, domainOf := l.domainCounts[spread.Counter], l.model.Counters[spread.Counter].DomainOf
		limit := maxPodsInDomain(spread, counts)
		for domain, arrived := range l.arrivals[g.firstSpread+i] {
			if arrived == 0 || counts[domain] <= limit {
				continue
			}
			for _, pod := range g.pods {
				if n := l.at[pod.index]; n != nil && n.node != pod.origin && domainOf[n.template] == domain {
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
		againstOld := &planner.Spread{}
		againstOld.MaxSkew, againstOld.Domains = int(constraint.MaxSkew), []int{0}
		if counts[to[key]] > maxPodsInDomain(againstOld, []int{counts[from[key]]}) {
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
