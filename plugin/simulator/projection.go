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

// project returns a cluster that gives the pod the same PreFilter as the whole one would, and the
// nodes in it that stand for the domains of its spreads.
func (v *verification) project(pod *corev1.Pod, moves []planner.Assignment) (nodes, probes []fwk.NodeInfo) {
	targets := make([]int, len(moves))
	for n, move := range moves {
		targets[n] = move.Node
	}
	slices.Sort(targets)
	concerning := v.relations.concerning(pod, slices.Compact(targets))
	if concerning == nil {
		return nil, nil
	}

	var keys []string
	var byHost bool
	for _, c := range v.relations.movers[pod].constrained.Spec.TopologySpreadConstraints {
		if c.WhenUnsatisfiable != corev1.DoNotSchedule {
			continue
		}
		if c.TopologyKey == corev1.LabelHostname {
			byHost = true
		} else {
			keys = append(keys, c.TopologyKey)
		}
	}
	mentioned := requirement.Keys(requirement.Mentioned(pod))
	var samples []int
	if byHost || len(keys) > 0 {
		samples = v.domains(append(keys, mentioned...))
	}
	for _, n := range samples {
		if len(keys) > 0 || slices.Contains(mentioned, corev1.LabelHostname) {
			if _, listed := concerning[n]; !listed {
				concerning[n] = nil
			}
			probes = append(probes, &outline{node: v.nodes[n].Node})
		}
		if byHost {
			// A new host can always be had, so the emptiest host holds none of the pods.
			twin := &outline{node: v.emptyTwin(n)}
			nodes, probes = append(nodes, twin), append(probes, twin)
		}
	}
	for n, entries := range concerning {
		o := &outline{node: v.nodes[n].Node, pods: make([]fwk.PodInfo, len(entries))}
		for i, e := range entries {
			if o.pods[i] = v.podInfo(e.pod); len(o.pods[i].GetRequiredAntiAffinityTerms()) > 0 {
				o.guards = append(o.guards, o.pods[i])
			}
		}
		nodes = append(nodes, o)
	}
	return nodes, probes
}

// emptyTwin returns a node that differs from the nth in its name alone.
func (v *verification) emptyTwin(n int) *corev1.Node {
	if v.twins[n] == nil {
		twin := *v.nodes[n].Node
		twin.Name, twin.Labels = "imagined", maps.Clone(twin.Labels)
		metav1.SetMetaDataLabel(&twin.ObjectMeta, corev1.LabelHostname, "an empty host")
		v.twins[n] = &twin
	}
	return v.twins[n]
}

// domains returns a node for each way in which the nodes differ in these labels or in taints.
func (v *verification) domains(keys []string) []int {
	id := strings.Join(keys, ",")
	if v.relations.domains[id] == nil {
		seen := map[string]bool{}
		for n, node := range v.nodes {
			if likeness := cluster.NodeSignature(node.Node, keys); !seen[likeness] {
				seen[likeness] = true
				v.relations.domains[id] = append(v.relations.domains[id], n)
			}
		}
	}
	return v.relations.domains[id]
}

// outline is a node with only some of its pods. It has just what the PreFilter of topology spread
// and of pod affinity read; no other in-tree PreFilter looks at nodes.
type outline struct {
	fwk.NodeInfo
	node         *corev1.Node
	pods, guards []fwk.PodInfo
}

func (o *outline) Node() *corev1.Node                             { return o.node }
func (o *outline) GetPods() []fwk.PodInfo                         { return o.pods }
func (o *outline) GetPodsWithAffinity() []fwk.PodInfo             { return o.pods }
func (o *outline) GetPodsWithRequiredAntiAffinity() []fwk.PodInfo { return o.guards }

func (o *outline) GetPodsWithRequiredNonHostScopedAntiAffinity() []fwk.PodInfo {
	return slices.DeleteFunc(slices.Clone(o.guards), func(pod fwk.PodInfo) bool {
		return !slices.ContainsFunc(pod.GetRequiredAntiAffinityTerms(), func(t fwk.AffinityTerm) bool { return t.TopologyKey != corev1.LabelHostname })
	})
}
