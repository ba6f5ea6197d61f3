package state

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

func TestNoPodIsMovedToAnUnmanagedNodeOnWhichItMightNotRun(t *testing.T) {
	node := func(name, os, arch string, taints ...corev1.Taint) *corev1.Node {
		return &corev1.Node{Spec: corev1.NodeSpec{Taints: taints},
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelOSStable: os, corev1.LabelArchStable: arch}}}
	}
	for name, c := range map[string]struct {
		unmanaged *corev1.Node
		closed    bool
	}{
		"like the pool's":      {node("other", "linux", "amd64"), false},
		"another architecture": {node("other", "linux", "arm64"), true},
		"Windows":              {node("other", "windows", "amd64"), true},
		"unreachable":          {node("other", "linux", "amd64", corev1.Taint{Key: corev1.TaintNodeUnreachable}), true},
	} {
		ours := node("ours", "linux", "amd64")
		r := Request{Nodes: map[string]*Node{"ours": {Node: ours, Claim: &karpv1.NodeClaim{}}, "other": {Node: c.unmanaged}}}
		r.Cluster.Nodes = []cluster.Node{{Node: ours}, {Node: c.unmanaged}}
		if r.CloseUnsafeUnmanagedNodes(); r.Cluster.Nodes[0].Closed || r.Cluster.Nodes[1].Closed != c.closed {
			t.Errorf("%s: the pool's node is closed: %t, and the other: %t", name, r.Cluster.Nodes[0].Closed, r.Cluster.Nodes[1].Closed)
		}
	}
}
