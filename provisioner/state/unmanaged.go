package state

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// CloseUnsafeUnmanagedNodes keeps pods that are moved by choice off the nodes of no pool on which they might not run, although the
// filters pass them. Few pods say which operating system and architecture their images are for, so only those that some pool's
// node has are taken to work. A pod that tolerates every taint would also be planned onto a node that is down.
func (r *Request) CloseUnsafeUnmanagedNodes() {
	works := map[[2]string]bool{}
	for i := range r.Cluster.Nodes {
		snapshot := &r.Cluster.Nodes[i]
		if r.Nodes[snapshot.Node.Name].Claim != nil {
			continue
		}
		snapshot.Closed = snapshot.Closed || slices.ContainsFunc(snapshot.Node.Spec.Taints, marksNodeDown)
		for _, key := range []string{corev1.LabelOSStable, corev1.LabelArchStable} {
			label := [2]string{key, snapshot.Node.Labels[key]}
			if _, known := works[label]; !known {
				works[label] = label[1] == "" || r.poolsHave(key, label[1])
			}
			snapshot.Closed = snapshot.Closed || !works[label]
		}
	}
}

// poolsHave reports whether some pool's node has the label. It is also true if the pools have no node to go by.
func (r *Request) poolsHave(key, value string) bool {
	none := true
	for _, n := range r.Nodes {
		if n.Claim != nil && n.Node != nil {
			if n.Node.Labels[key] == value {
				return true
			}
			none = false
		}
	}
	return none
}

func marksNodeDown(taint corev1.Taint) bool {
	return taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeUnreachable
}
