package planner

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
)

// demand is a part of a group, read for planning.
type demand struct {
	View
	part
	index    int
	priority int32
	size     pack.Vector
	// mentioned is all that the pod, its profile and its volumes ask of node labels.
	mentioned  []karpv1.Requirement
	hasVolumes bool
	// zonalVolume is set if a volume ties the pod to some nodes.
	zonalVolume bool
	// unmade are its claims whose volumes will be made wherever their first pod goes.
	unmade []string
	// requiredDrivers are those of its volumes' drivers that must be on its node.
	requiredDrivers []string
	screening       *screening
	// replica is set if it counts for the default spread, and set if that is to keep it apart from others.
	replica   bool
	set       *replicaSet
	component int
	// refusingPools has, by name, why a pool is not to be bought from.
	refusingPools map[string]string

	// terms are its own constraints, and counted the counters that select it, whoever owns them.
	terms   []*term
	counted []*counter
	// preferences are in the order in which they are given up.
	preferences []preference

	// What earlier attempts have taught. No more than allowance pods are planned, those after
	// the first choosy without their preferences, and none on the barred sites. The first floor
	// stay on demand for their spot share even so.
	allowance, choosy, floor int
	barred                   bitset.Set
	refusal                  string
	// aside is set if the pod is beyond the planner's bounds.
	aside bool
}

// screening is the filters' verdict on each site, shared by pods that ask the same of a node.
type screening struct {
	id         int
	allowed    bitset.Set
	objections []string
	// verdict has an index into objections for each site.
	verdict []int
}

func (s *solver) readGroups() {
	asked := cluster.Resources{}
	for _, set := range s.in.Cluster.DaemonSets {
		if set.DeletionTimestamp == nil {
			pod := cluster.DaemonPod(set)
			s.daemons = append(s.daemons, &daemon{pod, cluster.Requests(pod)})
			asked.Add(cluster.Requests(pod), 1)
			s.mention(requirement.Mentioned(pod)...)
		}
	}
	for i, part := range apportion(s.in) {
		group := part.group
		d := &demand{View: s.in.Filters.View(group.Pod), part: part, index: i, allowance: len(part.names), choosy: len(part.names)}
		_, d.replica = ReplicaOf(group.Pod)
		if priority := group.Pod.Spec.Priority; priority != nil {
			d.priority = *priority
		}
		if len(group.Pod.Spec.ResourceClaims) > 0 {
			d.allowance, d.refusal = 0, "the pod has resourceClaims, and nodes are not bought for Dynamic Resource Allocation"
		}
		if reason := excess(d.Pod); reason != "" {
			d.setAside(reason)
		}
		s.demands = append(s.demands, d)
	}
	s.setAsideUnoffered()
	for _, d := range s.demands {
		d.mentioned = slices.Concat(requirement.Mentioned(d.Pod), d.Added)
		for v := range volumesOf(d.Pod, s.in.Cluster.Listers) {
			d.hasVolumes, d.zonalVolume = true, d.zonalVolume || len(v.topology) > 0
			d.mentioned = append(d.mentioned, v.topology...)
			if v.unmade && !v.own {
				d.unmade = append(d.unmade, v.claim)
			}
			if slices.Contains(d.RequiredDrivers, v.driver) {
				d.requiredDrivers = append(d.requiredDrivers, v.driver)
			}
			// Replicas that share a claim attach it once for each node, which the filters check.
			if v.driver != "" && (v.own || len(d.group.Names) == 1) {
				d.Requests[v.attachments()]++
			}
		}
		s.mention(d.mentioned...)
		if d.side != "" {
			for _, key := range spotshare.Labels {
				s.mention(anyValue(key))
			}
		}
		for name := range d.Requests {
			asked[name] = 1
		}
		s.podCount += len(d.names)
	}
	s.dims = newDimensions(asked)
	for _, d := range s.demands {
		d.size = s.dims.size(d.Requests)
	}
}

// mention records that something reads these node labels.
func (s *solver) mention(requirements ...karpv1.Requirement) {
	for _, r := range requirements {
		if id := identify(r); !s.heard[id] {
			s.heard[id] = true
			s.mentioned[r.Key] = append(s.mentioned[r.Key], r)
		}
	}
}

// identify is equal for equal requirements, whatever text their values hold.
func identify(requirements ...karpv1.Requirement) string {
	var id []byte
	for _, r := range requirements {
		id = fmt.Appendf(id, "%q%s%q", r.Key, r.Operator, r.Values)
	}
	return string(id)
}

// screenDemands asks the filters which sites each group could use.
func (s *solver) screenDemands(ctx context.Context) error {
	screenings := map[string]*screening{}
	for _, d := range s.demands {
		if d.aside {
			d.screening = &screening{id: -1, allowed: bitset.New(len(s.sites))}
			continue
		}
		id := nodeWishes(d.Pod)
		if d.hasVolumes {
			id = string(d.group.Key)
		}
		if screenings[id] == nil {
			nodes, verdict := s.distinctSites(requirement.Keys(d.mentioned))
			objections, err := s.in.Filters.Screen(ctx, d.group.Pod, nodes)
			if err != nil {
				return fmt.Errorf("pod %s/%s: %w", d.Pod.Namespace, d.Pod.Name, err)
			}
			screenings[id] = &screening{id: len(screenings), objections: objections, verdict: verdict,
				allowed: s.everywhere.Where(func(at int) bool { return objections[verdict[at]] == "" })}
		}
		d.screening = screenings[id]
	}
	return nil
}

// nodeWishes is equal for pods that ask the same of a node's labels and taints.
func nodeWishes(pod *corev1.Pod) string {
	spec := corev1.PodSpec{SchedulerName: pod.Spec.SchedulerName, NodeSelector: pod.Spec.NodeSelector, Tolerations: pod.Spec.Tolerations}
	if pod.Spec.Affinity != nil && pod.Spec.Affinity.NodeAffinity != nil {
		spec.Affinity = &corev1.Affinity{NodeAffinity: pod.Spec.Affinity.NodeAffinity}
	}
	encoded, _ := spec.Marshal() // Generated code that cannot fail.
	return string(encoded)
}

type siteSample struct {
	nodes []*corev1.Node
	of    []int
}

// distinctSites returns a node for each way in which the sites differ in these labels or in taints,
// and for each site the index of its node.
func (s *solver) distinctSites(keys []string) ([]*corev1.Node, []int) {
	id := fmt.Sprintf("%q", keys) // A topology key may hold any text.
	sample, known := s.samples[id]
	if !known {
		seen := numbering{}
		for _, at := range s.sites {
			n := seen.of(cluster.NodeSignature(at.node, keys))
			if n == len(sample.nodes) {
				sample.nodes = append(sample.nodes, at.node)
			}
			sample.of = append(sample.of, n)
		}
		s.samples[id] = sample
	}
	return sample.nodes, sample.of
}

// sitesWhere returns the sites whose nodes pass a test that reads only these labels and the taints.
func (s *solver) sitesWhere(keys []string, test func(*corev1.Node) bool) bitset.Set {
	nodes, of := s.distinctSites(keys)
	passed := make([]bool, len(nodes))
	for i, node := range nodes {
		passed[i] = test(node)
	}
	return s.everywhere.Where(func(at int) bool { return passed[of[at]] })
}

// preference is something that a pod would like: a term, or else to be on some sites.
type preference struct {
	term  *term
	sites bitset.Set
	// floor is set if the sites are those on demand, for a spot share.
	floor bool
}

// readPreferences lists a pod's preferences from the weakest to the strongest: pod affinity, pod
// anti-affinity, node affinity, spreading, and keeping off PreferNoSchedule taints.
func (s *solver) readPreferences(d *demand) {
	terms := func(kind termKind) {
		for _, t := range d.terms {
			if t.counter.soft && t.counter.kind == kind {
				d.preferences = append(d.preferences, preference{term: t})
			}
		}
	}
	terms(affinity)
	terms(antiAffinity)
	if a := d.Pod.Spec.Affinity; a != nil && a.NodeAffinity != nil {
		preferred := slices.Clone(a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
		slices.SortStableFunc(preferred, func(a, b corev1.PreferredSchedulingTerm) int { return int(a.Weight - b.Weight) })
		keys := requirement.Keys(d.mentioned)
		for _, p := range preferred {
			selector := nodeaffinity.NewLazyErrorNodeSelector(&corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{p.Preference}})
			d.preferences = append(d.preferences, preference{sites: s.sitesWhere(keys, func(node *corev1.Node) bool {
				matches, _ := selector.Match(node) // A broken term matches nothing.
				return matches
			})})
		}
	}
	terms(spread)
	welcome := s.sitesWhere(nil, func(node *corev1.Node) bool {
		return cluster.Tolerates(d.Pod, node, corev1.TaintEffectPreferNoSchedule)
	})
	if !welcome.Covers(d.screening.allowed) {
		d.preferences = append(d.preferences, preference{sites: welcome})
	}
}
