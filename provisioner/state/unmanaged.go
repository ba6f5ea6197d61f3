package state

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// CloseUnsafeUnmanagedNodes keeps pods that are moved by choice off the nodes of no pool on which they might not run, although the
// filters pass them. Few pods say which operating system and architecture their images are for, so only those that some pool's
// node has are taken to work. A pod that tolerates every taint would also be planned onto a node that is down.
func (r *Request) CloseUnsafeUnmanagedNodes() {
	inPools := map[string]sets.Set[string]{corev1.LabelOSStable: {}, corev1.LabelArchStable: {}}
	for _, n := range r.Nodes {
		for key, values := range inPools {
			if n.Claim != nil && n.Node != nil {
				values.Insert(n.Node.Labels[key])
			}
		}
	}
	for i := range r.Cluster.Nodes {
		snapshot := &r.Cluster.Nodes[i]
		if r.Nodes[snapshot.Node.Name].Claim != nil {
			continue
		}
		snapshot.Closed = snapshot.Closed || slices.ContainsFunc(snapshot.Node.Spec.Taints, marksNodeDown)
		for key, values := range inPools {
			value := snapshot.Node.Labels[key]
			snapshot.Closed = snapshot.Closed || value != "" && values.Len() > 0 && !values.Has(value)
		}
	}
}

func marksNodeDown(taint corev1.Taint) bool {
	return taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeUnreachable
}
