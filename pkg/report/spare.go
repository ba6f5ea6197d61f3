package report

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// placeRemainingSparePods puts on the existing nodes the spare pods that no node has yet, as far as they fit.
// Karpenter stores no headroom, so the nodes that it keeps for buffers would otherwise seem empty.
func placeRemainingSparePods(ctx context.Context, in planner.Input, buffers []headroom.Buffer) (planner.Input, error) {
	remaining := slices.Clone(buffers)
	byName := headroom.ByName(remaining)
	for _, node := range in.Cluster.Nodes {
		for name, pods := range countSpare(node.Pods) {
			byName[name].Replicas -= pods
		}
	}
	withoutPools := in
	withoutPools.Pools = nil
	plan, err := headroom.Extend(ctx, withoutPools, &planner.Plan{}, remaining)
	if err != nil {
		return in, err
	}
	placed := map[string]map[string]int{}
	for _, placement := range plan.Existing {
		_, placed[placement.NodeName] = splitSpare(placement.Pods)
	}
	in.Cluster.Nodes = slices.Clone(in.Cluster.Nodes)
	for i := range in.Cluster.Nodes {
		node := &in.Cluster.Nodes[i]
		for _, b := range remaining {
			if more := placed[node.Node.Name][b.Name]; more > 0 {
				had := countSpare(node.Pods)[b.Name]
				node.Pods, node.Requested = slices.Concat(node.Pods, b.Bound(node.Node.Name, had+more)[had:]), nil
			}
		}
	}
	return in, nil
}

// countSpare counts spare pods by buffer.
func countSpare(pods []*corev1.Pod) (spare map[string]int) {
	for _, pod := range pods {
		if name, isSpare := headroom.Of(pod); isSpare {
			if spare == nil {
				spare = map[string]int{}
			}
			spare[name]++
		}
	}
	return spare
}
