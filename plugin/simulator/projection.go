package simulator

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// project returns a small cluster that gives the pod the same PreFilter result as the whole one would.
// The probes are one node for each domain of its topology spread constraints: see refreshMinimum.
func (v *verification) project(pod *corev1.Pod, assignments []planner.Assignment) (nodes, probes []fwk.NodeInfo) {
	targets := make([]int, len(assignments))
	for n, assignment := range assignments {
		targets[n] = assignment.Node
	}
	slices.Sort(targets)
	affecting := v.related.affecting(pod, slices.Compact(targets))
	if affecting == nil {
		return nil, nil
	}

	var keys []string
	var byHostname bool
	for _, c := range v.related.assigned[pod].constrained.Spec.TopologySpreadConstraints {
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
	for n, placed := range affecting {
		o := &partialNodeInfo{node: v.nodes[n].Node, pods: make([]fwk.PodInfo, len(placed))}
		for i, e := range placed {
			if o.pods[i] = v.podInfo(e.pod); len(o.pods[i].GetRequiredAntiAffinityTerms()) > 0 {
				o.withAntiAffinity = append(o.withAntiAffinity, o.pods[i])
			}
		}
		nodes = append(nodes, o)
	}
	return nodes, probes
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
