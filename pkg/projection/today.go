package projection

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// Today returns the nodes as they are now, in order of name. It includes those that are starting or leaving.
func (in *Input) Today() []Node {
	byName := map[string]cluster.Node{}
	for name := range in.Managed {
		// The snapshot lacks a claim that is leaving and has lost its Node.
		byName[name] = cluster.Node{Node: &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}}
	}
	for _, info := range slices.Concat(in.Cluster.Nodes, in.Leaving) {
		byName[info.Node.Name] = cluster.Node{Node: info.Node, Pods: slices.DeleteFunc(slices.Clone(info.Pods), onlyHoldsRoom)}
	}
	nodes := make([]Node, 0, len(byName))
	for name, info := range byName {
		n := Node{Node: info, Price: in.Facts[name].Price}
		if claim := in.Managed[name].Claim; claim != nil {
			n.Pool = claim.Labels[karpv1.LabelNodePool]
		}
		nodes = append(nodes, n)
	}
	slices.SortFunc(nodes, func(a, b Node) int { return cmp.Compare(a.Node.Node.Name, b.Node.Node.Name) })
	return nodes
}

// onlyHoldsRoom reports whether a pod that a node lists only holds room there.
func onlyHoldsRoom(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" }
