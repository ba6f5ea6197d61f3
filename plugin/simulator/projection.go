package simulator

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/utils/ptr"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// project returns a small cluster that gives the pod the same PreFilter result as the whole one would.
// The probes are one node for each domain of its topology spread constraints: see refreshMinimum.
func (v *verification) project(pod *corev1.Pod, assignments []planner.Assignment) (nodes, probes []fwk.NodeInfo) {
	assigned := v.related.assigned[pod]
	affecting := v.related.affecting(pod, slices.Concat(assigned.spreads, assigned.affinities), assignments)
	if affecting == nil {
		return nil, nil
	}

	var keys []string
	var byHostname bool
	for _, c := range assigned.constrained.Spec.TopologySpreadConstraints {
		if c.WhenUnsatisfiable != corev1.DoNotSchedule {
			continue
		}
		if c.TopologyKey == corev1.LabelHostname {
			byHostname = true
		} else {
			keys = append(keys, c.TopologyKey)
		}
	}
	mentioned := requirement.Keys(requirement.Mentioned(pod))
	var samples []int
	if byHostname || len(keys) > 0 {
		samples = v.domains(append(keys, mentioned...))
	}
	if !slices.Contains(mentioned, corev1.LabelHostname) {
		samples = v.countedDomains(assigned.constrained, keys, samples)
	}
	for _, n := range samples {
		if len(keys) > 0 || slices.Contains(mentioned, corev1.LabelHostname) {
			if _, listed := affecting[n]; !listed {
				affecting[n] = nil
			}
			probes = append(probes, &partialNodeInfo{node: v.nodes[n].Node})
		}
		if byHostname {
			// A new node can always be bought, so the minimum of a spread by hostname is zero.
			empty := &partialNodeInfo{node: v.emptyCopy(n)}
			nodes, probes = append(nodes, empty), append(probes, empty)
		}
	}
	return append(nodes, v.partialNodes(affecting)...), probes
}

// partialNodes returns the nodes with only these pods.
func (v *verification) partialNodes(pods map[int][]placedPod) []fwk.NodeInfo {
	nodes := make([]fwk.NodeInfo, 0, len(pods))
	for n, placed := range pods {
		o := &partialNodeInfo{node: v.nodes[n].Node, pods: make([]fwk.PodInfo, len(placed))}
		for i, e := range placed {
			if o.pods[i] = v.podInfo(e.pod); len(o.pods[i].GetRequiredAntiAffinityTerms()) > 0 {
				o.withAntiAffinity = append(o.withAntiAffinity, o.pods[i])
			}
		}
		nodes = append(nodes, o)
	}
	return nodes
}

// countedDomains keeps one of the nodes for each way in which the pod's spread constraints can tell them apart: by
// their domains, by whether the pod selects them, and by whether it tolerates them. It keeps none that all ignore.
func (v *verification) countedDomains(pod *corev1.Pod, keys []string, nodes []int) (kept []int) {
	if len(nodes) == 0 {
		return nil
	}
	countsUnselected := slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
		return ptr.Deref(c.NodeAffinityPolicy, "") == corev1.NodeInclusionPolicyIgnore
	})
	selection, _ := (&corev1.PodSpec{ // Generated code that cannot fail.
		NodeSelector: pod.Spec.NodeSelector, Tolerations: pod.Spec.Tolerations, Affinity: &corev1.Affinity{NodeAffinity: nodeAffinityOf(&pod.Spec)},
	}).Marshal()
	id := nodeSelection{strings.Join(keys, ","), string(selection), countsUnselected}
	if kept, known := v.related.countedDomains[id]; known {
		return kept
	}
	type domain struct {
		values              string
		selected, tolerated bool
	}
	affinity, seen := nodeaffinity.GetRequiredNodeAffinity(pod), map[domain]bool{}
	for _, n := range nodes {
		node := v.nodes[n].Node
		selected, _ := affinity.Match(node) // A broken term matches nothing.
		if !selected && !countsUnselected {
			continue
		}
		d := domain{
			cluster.NodeSignature(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: node.Labels}}, keys),
			selected, cluster.Tolerates(pod, node, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute),
		}
		if !seen[d] {
			seen[d], kept = true, append(kept, n)
		}
	}
	v.related.countedDomains[id] = kept
	return kept
}

// nodeSelection is all that the result of countedDomains depends on.
type nodeSelection struct {
	keys, selection  string
	countsUnselected bool
}

// emptyCopy returns a node that differs from the nth in its name alone.
func (v *verification) emptyCopy(n int) *corev1.Node {
	if v.emptyCopies[n] == nil {
		empty := *v.nodes[n].Node
		empty.Name, empty.Labels = "imagined", maps.Clone(empty.Labels)
		metav1.SetMetaDataLabel(&empty.ObjectMeta, corev1.LabelHostname, "an empty host")
		v.emptyCopies[n] = &empty
	}
	return v.emptyCopies[n]
}

// domains returns a node for each way in which the nodes differ in these labels or in taints.
func (v *verification) domains(keys []string) []int {
	id := strings.Join(keys, ",")
	if v.related.domains[id] == nil {
		seen := map[string]bool{}
		for n, node := range v.nodes {
			if signature := cluster.NodeSignature(node.Node, keys); !seen[signature] {
				seen[signature] = true
				v.related.domains[id] = append(v.related.domains[id], n)
			}
		}
	}
	return v.related.domains[id]
}

// partialNodeInfo is a node with only some of its pods. It has just what the PreFilter of topology spread
// and of pod affinity read; no other in-tree PreFilter looks at nodes.
type partialNodeInfo struct {
	fwk.NodeInfo
	node                   *corev1.Node
	pods, withAntiAffinity []fwk.PodInfo
}

func (o *partialNodeInfo) Node() *corev1.Node                             { return o.node }
func (o *partialNodeInfo) GetPods() []fwk.PodInfo                         { return o.pods }
func (o *partialNodeInfo) GetPodsWithAffinity() []fwk.PodInfo             { return o.pods }
func (o *partialNodeInfo) GetPodsWithRequiredAntiAffinity() []fwk.PodInfo { return o.withAntiAffinity }

func (o *partialNodeInfo) GetPodsWithRequiredNonHostScopedAntiAffinity() []fwk.PodInfo {
	return slices.DeleteFunc(slices.Clone(o.withAntiAffinity), func(pod fwk.PodInfo) bool {
		return !slices.ContainsFunc(pod.GetRequiredAntiAffinityTerms(), func(t fwk.AffinityTerm) bool { return t.TopologyKey != corev1.LabelHostname })
	})
}
